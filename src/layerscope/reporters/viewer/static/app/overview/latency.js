// Each inference's latency over the run. A long run brings the extremes of each stretch.
import { useMemo, useState } from "preact-hooks";
import { count, duration, exactDuration, percent, signed, ticks } from "app/format.js";
import { Tooltip, html, useSize } from "app/ui.js";

const MARGIN = { left: 68, right: 18, top: 16, bottom: 24 };
const REACH_PX = 24;

export const STATES = {
  steady: ["Steady state", "var(--accent)"],
  "warm-up": ["Warm-up", "var(--heat)"],
  damaged: ["Incomplete", "var(--slower)"],
};

function place(network, width, height) {
  const { id, number, duration_ns: durations, state } = network.latency;
  const steady = durations.filter((_, index) => state[index] === "steady");
  // A slow first run would flatten the rest, so it may go off the scale.
  const most = Math.min(Math.max(...durations), steady.length ? Math.max(...steady) * 1.5 : Infinity);
  const least = Math.max(Math.min(...durations), steady.length ? Math.min(...steady) / 1.5 : 0);
  const padding = Math.max((most - least) * 0.08, most * 0.005, 1);
  const [low, high] = [Math.max(least - padding, 0), most + padding];
  const x = (at) => MARGIN.left + ((at - 0.5) / network.inferences.seen) * (width - MARGIN.left - MARGIN.right);
  const y = (ns) =>
    MARGIN.top + Math.min(Math.max((high - ns) / (high - low), 0), 1) * (height - MARGIN.top - MARGIN.bottom);
  const points = durations.map((ns, index) => ({
    ...{ id: id[index], number: number[index], state: state[index], ns },
    ...{ x: x(number[index]), y: y(ns), off: ns > high ? 1 : ns < low ? -1 : 0 },
  }));
  return { points, x, y, low, high };
}

function mark({ x, y, off, state }, r) {
  if (off) return `M${x} ${y - 5 * off}l5 ${9 * off}h-10z`;
  if (state === "steady") return `M${x - r} ${y}a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`;
  return state === "damaged" ? `M${x - 3} ${y - 3}h6v6h-6z` : `M${x} ${y - 5}l5 5l-5 5l-5 -5z`;
}

/** Joins the two ends of each stretch, which alone would look like two populations. */
function ranges(points, stretch) {
  const steady = points.filter(({ state }) => state === "steady");
  const together = (a, b) => b && Math.floor(a.number / stretch) === Math.floor(b.number / stretch);
  const joined = (point, index) => (together(point, steady[index + 1]) ? `M${point.x} ${point.y}V${steady[index + 1].y}` : "");
  return steady.map(joined).join("");
}

export function LatencyChart({ app, height }) {
  const { network, selection } = app;
  const [ref, { width }] = useSize();
  const [hover, setHover] = useState();
  const { points, x, y, low, high } = useMemo(() => place(network, width, height), [network, width]);
  const marks = useMemo(() => {
    const radius = points.length > 600 ? 1.2 : points.length > 120 ? 2.4 : 3.6;
    const dots = Object.entries(STATES).map(([state, [, colour]]) => {
      const path = points.filter((point) => point.state === state).map((point) => mark(point, radius));
      return html`<path d=${path.join("")} style=${{ fill: colour }} />`;
    });
    return html`<path class="range" d=${ranges(points, network.latency.stretch)} />${dots}`;
  }, [points]);

  const nearest = (event) => {
    const box = ref.current.getBoundingClientRect();
    const distance = (point) => Math.hypot(point.x + box.left - event.clientX, point.y + box.top - event.clientY);
    const point = points.reduce((best, each) => (distance(each) < distance(best) ? each : best));
    return distance(point) < REACH_PX ? { point, x: event.clientX, y: event.clientY } : undefined;
  };
  const open = (found) => found && app.openInference(found.point.id);
  const median = network.inferences.median_ns;
  const right = width - MARGIN.right;
  const ringed = [hover?.point, points.find(({ id }) => id === selection.inference)].filter(Boolean);
  return html`
    <div class="latency" ref=${ref}>
      ${width > 0 && html`
        <svg class="chart ${hover ? "pointing" : ""}" width=${width} height=${height} role="img"
          aria-label="Latency of each inference" onPointerMove=${(event) => setHover(nearest(event))}
          onPointerLeave=${() => setHover()} onClick=${(event) => open(nearest(event))}>
          ${ticks(low, high, 6).map((ns) => html`
            <path class="grid" d="M${MARGIN.left} ${y(ns)}H${right}" />
            <text x=${MARGIN.left - 8} y=${y(ns) + 4} text-anchor="end">${exactDuration(ns, high)}</text>`)}
          ${ticks(1, network.inferences.seen, width / 90).map((at) => html`
            <text x=${x(at)} y=${height - 7} text-anchor="middle">${count(at)}</text>`)}
          <path class="axis" d="M${MARGIN.left} ${height - MARGIN.bottom}H${right}" />
          ${marks}
          ${median != null && html`<path class="median" d="M${MARGIN.left} ${y(median)}H${right}" />`}
          ${ringed.map((point) => html`<circle class="ring" cx=${point.x} cy=${point.y} r="7.5" />`)}
        </svg>`}
      ${hover && html`
        <${Tooltip} x=${hover.x} y=${hover.y} title="Inference ${count(hover.point.number)}" hint="Click to open it"
          rows=${[
            ["Latency", duration(hover.point.ns)],
            ["Against the median", median ? signed(percent, hover.point.ns / median - 1) : null],
            ["State", STATES[hover.point.state][0]],
          ]} />`}
    </div>`;
}
