// A distribution of durations: with an axis, or small enough for a table's cell.
import { duration, exactDuration, counted } from "app/format.js";
import { ticks } from "app/numbers.js";
import { html, useSize } from "app/ui.js";

function bars({ counts }, width, height) {
  const [step, most] = [width / counts.length, Math.max(...counts)];
  const bar = (number, index) => {
    const size = Math.max((number / most) * height, 1.5);
    return `M${index * step} ${height}v${-size}h${step - Math.min(1, step / 4)}v${size}z`;
  };
  return counts.map((number, index) => (number ? bar(number, index) : "")).join("");
}

export const Sparkline = ({ histogram }) => histogram && html`
  <svg class="sparkline" viewBox="0 0 96 18" role="img">
    <title>${duration(histogram.low)} to ${duration(histogram.high)}</title>
    <path class="axis" d="M0 17.5H96" /><path class="mass" d=${bars(histogram, 96, 18)} />
  </svg>`;

export function Histogram({ histogram, height }) {
  const { ref, width } = useSize();
  const { low, high, median, beyond } = histogram;
  const [top, side] = [18, 12];
  const [across, tall] = [width - 2 * side, height - top - 24];
  const x = (ns) => ((ns - low) / (high - low)) * across;
  const inside = (ns) => x(ns) > 16 && x(ns) < across - 16;
  return html`
    <div class="histogram" ref=${ref}>
      ${width > 0 && html`
        <svg class="chart" width=${width} height=${height} role="img" aria-label="Histogram">
          <g transform="translate(${side} ${top})">
            <path class="mass" d=${bars(histogram, across, tall)} />
            <path class="axis" d="M0 ${tall}H${across}" />
            ${ticks(low, high, across / 64).filter(inside).map((ns) => html`
              <path class="axis" d="M${x(ns)} ${tall}v4" />
              <text x=${x(ns)} y=${tall + 17} text-anchor="middle">${exactDuration(ns, high)}</text>`)}
            <path class="median" d="M${x(median)} -3V${tall}" />
            <text x=${Math.max(x(median), 12)} y="-7" text-anchor="middle">median</text>
          </g>
        </svg>`}
      ${beyond > 0 && html`
        <small>${counted(beyond, "slower run")} off the scale, up to ${duration(histogram.max)}</small>`}
    </div>`;
}
