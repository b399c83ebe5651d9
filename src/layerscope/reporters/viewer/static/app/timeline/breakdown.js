// The layers of one inference in the order that they ran, each against its usual time.
import { count, duration, matches, percent, printable, signed } from "app/format.js";
import { shownInference } from "app/landmarks.js";
import { encloses, isConstant } from "app/model.js";
import { STATES } from "app/overview/latency.js";
import { Empty, Name, html, useAnswer, useFirst } from "app/ui.js";

// A layer is marked if it ran this much over its median, and by this much of the inference.
const [OVER_ITSELF, OVER_INFERENCE] = [0.1, 0.01];

export function Breakdown({ app, colourBy, search }) {
  const inference = useAnswer(app, "inference", { id: shownInference(app) });
  if (inference === undefined) return null;
  if (inference) return html`<${Spans} ...${{ app, inference, colourBy, search }} />`;
  return html`
    <${Empty} title="This file does not hold the layers of that inference">
      It has the first, a typical and the slowest ones. To see every one, run layerscope view on the capture.
    <//>`;
}

function Spans({ app, inference, colourBy, search }) {
  const spans = inference.layers
    .map((span) => ({ ...span, layer: app.run.layers.get(span.layer) }))
    .filter(({ layer }) => layer && (search ? matches(layer.name, search) : !isConstant(layer)))
    .map((span) => ({ ...span, ns: encloses(span.layer) ? span.duration_ns : span.cost_ns }))
    .map((span) => ({ ...span, excess: span.layer.median_ns == null ? null : span.ns - span.layer.median_ns }));
  const [shown, more] = useFirst(spans, 200);
  const isOver = ({ excess, layer }) => excess > Math.max(OVER_ITSELF * layer.median_ns, OVER_INFERENCE * inference.length);
  const [worst] = spans.filter(isOver).sort((a, b) => encloses(a.layer) - encloses(b.layer) || b.excess - a.excess);
  const median = app.network.inferences.median_ns;
  const part = (ns) => `${(100 * ns) / (inference.length || 1)}%`;
  return html`
    <section class="breakdown" aria-label="Selected inference">
      <header>
        <h2>Inference ${count(inference.number)}</h2>
        <b>${duration(inference.duration_ns)}</b>
        ${inference.state !== "steady" && html`<span class="tag">${STATES[inference.state][0]}</span>`}
        ${median > 0 && inference.duration_ns != null && html`
          <span class="muted">${signed(percent, inference.duration_ns / median - 1)} against the median</span>`}
        ${worst && html`
          <button class="link name" onClick=${() => app.selectLayer(worst.layer)}>
            ${signed(duration, worst.excess)} in ${printable(worst.layer.name)}
          </button>`}
      </header>
      <div class="scroll">
        <table>
          <thead>
            <tr>
              <th class="third">Layer</th><th>When</th><th class="number">Time</th>
              <th class="number">Median</th><th class="number">Difference</th>
            </tr>
          </thead>
          <tbody>
            ${shown.map((span) => html`
              <tr aria-selected=${span.layer === app.layer} onClick=${() => app.selectLayer(span.layer)}
                onDblClick=${() => app.openInference(inference.id, span.layer.id)}>
                <td><${Name} text=${span.layer.name} /></td>
                <td><span class="bar when"><i style=${{
                  marginLeft: part(span.start),
                  width: part(span.length),
                  background: app.model.colours[colourBy].of(span.layer),
                }} /></span></td>
                <td class="number">${duration(span.ns)}</td>
                <td class="number muted">${duration(span.layer.median_ns)}</td>
                <td class="number ${isOver(span) ? "slower" : "muted"}">
                  ${isOver(span) && "▲ "}${signed(duration, span.excess)}
                </td>
              </tr>`)}
          </tbody>
        </table>
        ${more}
      </div>
    </section>`;
}
