// The timeline, with its tools and the layers of the selected inference.
import { useEffect, useRef, useState } from "preact-hooks";
import { Landmarks, shownInference } from "app/landmarks.js";
import { Breakdown } from "app/timeline/breakdown.js";
import { TimelineCanvas } from "app/timeline/canvas.js";
import { Viewport } from "app/timeline/viewport.js";
import { Choice, Empty, Legend, html, useAnswer } from "app/ui.js";

// The whole run is a poor place to start if an inference is a smaller part of it than this.
const READABLE_PART = 1 / 100;

export function Timeline({ app }) {
  const layout = useAnswer(app, "tracks");
  if (layout === undefined) return html`<${Empty} title="Sorting the timeline…" />`;
  if (!layout?.tracks.length) {
    return html`<${Empty} title="Nothing on the timeline">The trace has no spans, events or counter samples.<//>`;
  }
  const key = `timeline ${app.side}`;
  if (!app.memory.has(key)) {
    const long = app.network?.inferences.median_ns > 0 && app.network.inferences.median_ns < READABLE_PART * layout.length;
    const start = long ? { inference: shownInference(app) } : undefined;
    app.memory.set(key, { view: new Viewport(BigInt(layout.length)), start });
  }
  return html`<${Tracks} app=${app} layout=${layout} kept=${app.memory.get(key)} />`;
}

function Tracks({ app, layout, kept }) {
  const { view } = kept;
  const layers = [...app.run.layers.values()];
  const [colourBy, setColourBy] = useState(layers.some(({ operator }) => operator) ? "operator" : "backend");
  const [search, setSearch] = useState("");
  const [missed, setMissed] = useState(false);
  const [reveal, setReveal] = useState();
  const found = useRef();

  const focus = app.selection.focus ?? kept.start;
  useEffect(() => {
    if (!focus || focus === kept.focused) return;
    kept.focused = focus;
    app.source.ask("place", { side: app.side, id: focus.inference }).then(async (place) => {
      if (!place || focus !== kept.focused) return;
      const detail = focus.layer != null && (await app.source.ask("inference", { side: app.side, id: focus.inference }));
      const span = detail?.layers?.find(({ layer }) => layer === focus.layer);
      if (span) view.show(BigInt(place.start) + BigInt(span.start), span.length, 1);
      else view.show(BigInt(place.start), place.length);
      setReveal({ track: place.track });
    }, app.fail);
  }, [focus]);

  async function findNext(event) {
    if (event.key !== "Enter" || !search) return;
    const backwards = event.shiftKey;
    const onScreen = found.current && view.to(found.current.start) >= 0 && view.to(found.current.start) <= view.span;
    const from = onScreen ? found.current : { start: view.origin, track: -1 };
    const around = { start: backwards ? BigInt(layout.length) + 1n : -1n, track: -1 };
    const next = (after) => app.source.find(app.side, search, after, backwards).catch(app.fail);
    const hit = (await next(from)) ?? (await next(around));
    setMissed(!hit);
    if (!hit) return;
    found.current = { start: BigInt(hit.start), track: hit.track };
    view.show(found.current.start, hit.duration, 1);
    const layer = app.run.layers.get(hit.layer);
    app.select({ layer: layer?.id, ...(layer && { network: layer.network, inference: hit.inference }) });
    setReveal({ track: hit.track });
  }
  const type = (event) => (setSearch(event.target.value), setMissed(false), (found.current = undefined));
  const move = (change) => () => (change(), setReveal({}));

  return html`
    <div class="toolbar">
      <input type="search" aria-label="Search the timeline" placeholder="Search; Enter for the next"
        value=${search} onInput=${type} onKeyDown=${findNext} />
      ${missed && html`<span class="muted" role="status">No match</span>`}
      <${Landmarks} app=${app} />
      <div class="choice">
        <button aria-label="Zoom out" onClick=${move(() => view.zoom(2))}>−</button>
        <button aria-label="Zoom in" onClick=${move(() => view.zoom(0.5))}>+</button>
        <button onClick=${move(() => view.showAll())}>Whole run</button>
      </div>
      <span class="spring" />
      <${Choice} label="Colour by" value=${colourBy} onChange=${setColourBy}
        options=${[["operator", "Operator"], ["backend", "Backend"]]} />
    </div>
    <${TimelineCanvas} ...${{ app, layout, view, reveal, search, colourBy }} />
    <div class="toolbar thin">
      <${Legend} entries=${app.model.colours[colourBy].legend(layers)} />
      <span class="spring" />
      <small><kbd>W</kbd><kbd>S</kbd> or wheel to zoom, <kbd>A</kbd><kbd>D</kbd> or drag to pan</small>
    </div>
    ${shownInference(app) != null && html`<${Breakdown} app=${app} colourBy=${colourBy} search=${search} />`}`;
}
