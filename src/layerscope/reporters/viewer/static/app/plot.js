// A chart of points that can be hovered over and clicked.
import { useMemo, useState } from "preact-hooks";
import { clamp, greatest, least, ticks } from "app/numbers.js";
import { Tooltip, html, useSize } from "app/ui.js";

const MARGIN = { left: 68, right: 18, top: 16, bottom: 24 };
const REACH_PX = 24;

/** An axis gives the `part` of its length at which a value lies, and at most about `most` ticks. */
export const linearAxis = (low, high, format) => ({
  format,
  part: (value) => (value - low) / (high - low),
  ticks: (most) => ticks(low, high, most),
});

/** Reaches from one power of ten to another. */
export function logAxis(values, format) {
  const [first, last] = [Math.floor(Math.log10(least(values) / 1.2)), Math.ceil(Math.log10(greatest(values) * 1.2))];
  const powers = Array.from({ length: last - first + 1 }, (_, index) => 10 ** (first + index));
  const finer = powers.flatMap((power) => [power, 2 * power, 5 * power]).slice(0, -2);
  const every = (most) => Math.ceil(powers.length / Math.max(most, 2));
  return {
    format,
    low: powers[0],
    high: powers.at(-1),
    part: (value) => (Math.log10(value) - first) / (last - first),
    ticks: (most) => (finer.length <= most + 1 ? finer : powers.filter((_, index) => index % every(most) === 0)),
  };
}

const SHAPES = {
  circle: (x, y, r) => `M${x - r} ${y}a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`,
  square: (x, y) => `M${x - 3} ${y - 3}h6v6h-6z`,
  diamond: (x, y) => `M${x} ${y - 5}l5 5l-5 5l-5 -5z`,
  cross: (x, y) => `M${x - 5} ${y - 3}l2 -2l3 3l3 -3l2 2l-3 3l3 3l-2 2l-3 -3l-3 3l-2 -2l3 -3z`,
  above: (x, y) => `M${x} ${y - 5}l5 9h-10z`,
  below: (x, y) => `M${x} ${y + 5}l5 -9h-10z`,
};

/**
 * `chart` has the axes `across` and `up`, the `points`, and optionally `lines(x, y)` to draw under them.
 * A point has `x`, `y` and `colour`, and optionally `shape` and `radius`. One off the scale is a triangle.
 */
export function Plot({ label, height, chart, describe, hint, isChosen, onChoose }) {
  const { ref, width } = useSize();
  const [hover, setHover] = useState(null);
  const { across, up, points, lines } = chart;
  const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
  const x = (value) => MARGIN.left + across.part(value) * (right - MARGIN.left);
  const y = (value) => bottom - clamp(up.part(value), 0, 1) * (bottom - MARGIN.top);
  const marks = useMemo(() => {
    const usualRadius = points.length > 600 ? 1.2 : points.length > 120 ? 2.4 : 3.6;
    const paths = new Map();
    for (const point of points) {
      const shape = up.part(point.y) > 1 ? "above" : up.part(point.y) < 0 ? "below" : (point.shape ?? "circle");
      const path = SHAPES[shape](x(point.x), y(point.y), point.radius ?? usualRadius);
      paths.set(point.colour, (paths.get(point.colour) ?? "") + path);
    }
    return html`
      ${lines?.(x, y)}
      ${[...paths].map(([fill, path]) => html`<path class="points" d=${path} style=${{ fill }} />`)}`;
  }, [chart, width]);

  function nearest({ clientX, clientY }) {
    const box = ref.current.getBoundingClientRect();
    const distance = (point) => Math.hypot(x(point.x) + box.left - clientX, y(point.y) + box.top - clientY);
    const point = points.reduce((best, each) => (distance(each) < distance(best) ? each : best));
    return distance(point) < REACH_PX ? { point, x: clientX, y: clientY } : null;
  }
  function choose(event) {
    const found = nearest(event);
    setHover(null);
    if (found) onChoose(found.point);
  }
  const ringed = [hover?.point, points.find(isChosen)].filter(Boolean);
  return html`
    <div class="plot" ref=${ref}>
      ${width > 0 && html`
        <svg class="chart ${hover ? "pointing" : ""}" width=${width} height=${height} role="img" aria-label=${label}
          onPointerMove=${(event) => setHover(nearest(event))} onPointerLeave=${() => setHover(null)} onClick=${choose}>
          ${up.ticks(6).map((value) => html`
            <path class="grid" d="M${MARGIN.left} ${y(value)}H${right}" />
            <text x=${MARGIN.left - 8} y=${y(value) + 4} text-anchor="end">${up.format(value)}</text>`)}
          ${across.ticks(width / 90).map((value) => html`
            <text x=${x(value)} y=${height - 7} text-anchor="middle">${across.format(value)}</text>`)}
          <path class="axis" d="M${MARGIN.left} ${bottom}H${right}" />
          ${marks}
          ${ringed.map((point) => html`
            <circle class="ring" cx=${x(point.x)} cy=${y(point.y)} r=${(point.radius ?? 4) + 3.5} />`)}
        </svg>`}
      ${hover && html`<${Tooltip} x=${hover.x} y=${hover.y} hint=${hint} ...${describe(hover.point)} />`}
    </div>`;
}
