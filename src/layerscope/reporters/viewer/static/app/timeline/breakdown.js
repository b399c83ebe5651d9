// The layers of one inference in the order in which they ran, each against its usual time.
import { count, duration, percent, signed } from "app/format.js";
import { shownInference } from "app/landmarks.js";
import { NAME } from "app/layers/columns.js";
import { encloses, isConstant, isUntimed, layerMatches } from "app/model.js";
import { STATES } from "app/palette.js";
import { Table, numberColumn } from "app/table.js";
import { Empty, Link, html, useAnswer } from "app/ui.js";

// A layer is marked if it ran this much over its median, and by this much of the inference.
const [OVER_ITSELF, OVER_INFERENCE] = [0.1, 0.01];

export function Breakdown({ app, colourBy }) {
  const inference = useAnswer(app, "inference", { id: shownInference(app) });
  if (inference === undefined) return null;
  if (inference) return html`<${Spans} ...${{ app, inference, colourBy }} />`;
  return html`
    <${Empty} title="This file does not hold the layers of that inference">
      It has the first, a typical and the slowest ones. To see every one, run layerscope view on the capture.
    <//>`;
}

/** Each layer's own time in the inference, and its `excess` over the median of the inferences like it. */
const compared = ({ layers }, inference) =>
  inference.layers
    .filter((span) => layers.has(span.layer))
    .map((span) => ({
      ...span,
      layer: layers.get(span.layer),
      note: isUntimed(layers.get(span.layer)) && "only the time to queue its work",
      excess: span.median_ns == null ? null : span.cost_ns - span.median_ns,
    }));

/** The layer that lost the most time. A wait for a GPU only repeats the loss of the kernels that it waits for. */
function worstOf(spans, hasKernels) {
  const suspects = spans.filter(({ excess, layer }) => excess > 0 && !(hasKernels && layer.role === "wait"));
  return suspects.sort((a, b) => b.excess - a.excess)[0];
}

function Spans({ app, inference, colourBy }) {
  const spans = compared(app.run, inference);
  const median = inference.median_ns;
  const isOver = (span) => span.excess > Math.max(OVER_ITSELF * span.median_ns, OVER_INFERENCE * inference.length);
  const isSlow = median != null && inference.duration_ns > median && inference.id !== app.network.landmarks.typical;
  const hasKernels = spans.some(({ layer }) => layer.timing === "kernels");
  const worst = worstOf(isSlow ? spans : spans.filter(isOver), hasKernels);
  const isSelected = ({ layer }) => layer.id === app.layer?.id;
  const rows = spans.filter(
    (span) => isSelected(span) || (app.search ? layerMatches(span.layer, app.search) : !isConstant(span.layer)),
  );

  const part = (ns) => `${(100 * ns) / (inference.length || 1)}%`;
  const when = ({ layer, start, length }) => html`
    <span class="bar when">
      <i style=${{ marginLeft: part(start), width: part(length), background: app.colours[colourBy].of(layer) }} />
    </span>`;
  const difference = (span) =>
    span === worst || isOver(span)
      ? html`<span class="slower">▲ ${signed(duration, span.excess)}</span>`
      : html`<span class="muted">${signed(duration, span.excess)}</span>`;
  const againstMedians = [
    numberColumn("Median", (span) => span.median_ns, duration, 1),
    { title: "Difference", kind: "number", width: 110, cell: difference },
  ];
  const columns = [
    NAME,
    { title: "When", width: Math.round(innerWidth / 4), spare: 2, cell: when },
    numberColumn(spans.some(({ layer }) => encloses(layer)) ? "Own time" : "Time", (span) => span.cost_ns, duration),
    ...(spans.some(({ excess }) => excess != null) ? againstMedians : []),
  ];
  return html`
    <section class="breakdown" aria-label="Selected inference">
      <header>
        <h2>Inference ${count(inference.number)}</h2>
        <b>${duration(inference.duration_ns)}</b>
        ${inference.state !== "steady" && html`<span class="tag">${STATES[inference.state].title}</span>`}
        ${inference.inputs && html`<span class="tag">${inference.inputs}</span>`}
        ${median > 0 && inference.whole && html`
          <span class="muted">${signed(percent, inference.duration_ns / median - 1)} against the median</span>`}
        ${worst && html`
          <${Link} onClick=${() => app.selectLayer(worst.layer)}>
            ${signed(duration, worst.excess)} in ${worst.layer.label}
          <//>`}
        ${isSlow && inference.extra_outside_ns > (worst?.excess ?? 0) && html`
          <span>${signed(duration, inference.extra_outside_ns)} outside any layer</span>`}
      </header>
      ${!inference.layers.length && html`
        <p class="footnote">The input does not say which layers ran in this inference.</p>`}
      <div class="scroll">
        <${Table} ...${{ columns, rows, isSelected }} follow=${app.layer && `${app.layer.id} ${inference.id}`}
          onChoose=${({ layer }) => app.selectLayer(layer)}
          onOpen=${({ layer }) => app.openInference(inference.id, layer.network, layer)} />
      </div>
    </section>`;
}
