// The timeline, with its tools and the layers of the selected inference.
import { useMemo, useRef, useState } from "preact-hooks";
import { Landmarks, shownInference } from "app/landmarks.js";
import { SearchBox } from "app/search.js";
import { Breakdown } from "app/timeline/breakdown.js";
import { TimelineCanvas } from "app/timeline/canvas.js";
import { Viewport } from "app/timeline/viewport.js";
import { Choice, Empty, Legend, html, useAnswer, useRequest } from "app/ui.js";

// The whole run is a poor place to start if an inference is a smaller part of it than this.
const READABLE_PART = 1 / 100;
const COLOURINGS = [
  ["operator", "Operator"],
  ["backend", "Backend"],
];

export function Timeline({ app }) {
  const layout = useAnswer(app, "tracks");
  if (layout === undefined) return html`<${Empty} title="Sorting the timeline…" />`;
  if (layout?.tracks.length) return html`<${Tracks} app=${app} layout=${layout} />`;
  return html`
    <${Empty} title="No timeline">
      This input does not say when anything ran. It may hold only averages, or only a model.
    <//>`;
}

/**
 * Moves the view to the place that the address gives: a stretch of time, or else the selected inference.
 * `time=layer` asks for the selected layer in that inference. Returns where the tracks should scroll to.
 */
async function findPlace(app, view) {
  const { state, source, side } = app;
  if (view.restore(state.time)) return { scroll: Number(state.time.split("_")[2]) || 0 };
  const id = shownInference(app);
  const isChosen = ["inference", "network", "group"].some((name) => name in state);
  const isLongRun = (app.network?.inferences.median_ns ?? Infinity) < READABLE_PART * view.length;
  const place = id != null && (isChosen || isLongRun) && (await source.ask("place", { side, id }));
  if (!place) {
    view.showAll();
    return {};
  }
  const inference = state.time === "layer" && (await source.ask("inference", { side, id }));
  const span = inference?.layers?.find(({ layer }) => layer === app.layer?.id);
  if (span) view.show(BigInt(place.start) + BigInt(span.start), span.length, 1);
  else view.show(BigInt(place.start), place.length);
  return { track: place.track };
}

function Tracks({ app, layout }) {
  const { state, address, search } = app;
  const view = useMemo(() => new Viewport(BigInt(layout.length)), []);
  const layers = useMemo(() => [...app.run.layers.values()], []);
  const colourBy = state.colour === "backend" || !layers.some(({ operator }) => operator) ? "backend" : "operator";
  const [reveal, setReveal] = useState(null);
  const found = useRef(null);

  async function ask() {
    setReveal(null);
    // A late answer must not move the view away from a newer place, so it goes to a copy first.
    const copy = new Viewport(view.length);
    return { copy, scrolling: await findPlace(app, copy) };
  }
  function arrive({ copy, scrolling }) {
    if (app.isWaiting) return;
    Object.assign(view, copy);
    setReveal(scrolling);
  }
  useRequest(ask, arrive, app.fail, [address.visit]);

  async function findNext(backwards) {
    const last = found.current;
    const onScreen = last?.search === search && view.to(last.start) >= 0 && view.to(last.start) <= view.span;
    const from = onScreen ? last : { start: view.origin, track: -1 };
    const around = { start: backwards ? BigInt(layout.length) + 1n : -1n, track: -1 };
    const next = (after) => app.source.find(app.side, search, after, backwards).catch(app.fail);
    const hit = (await next(from)) ?? (await next(around));
    if (!hit) return false;
    found.current = { search, start: BigInt(hit.start), track: hit.track };
    view.show(found.current.start, hit.duration, 1);
    const layer = app.run.layers.get(hit.layer);
    app.selectLayer(layer);
    if (layer) app.selectInference(layer.network, hit.inference);
    setReveal({ track: hit.track });
    return true;
  }
  const move = (change) => () => {
    change();
    setReveal({});
  };

  return html`
    <div class="toolbar">
      <${SearchBox} app=${app} label="Search the timeline" onFind=${findNext} />
      <${Landmarks} app=${app} />
      <div class="choice">
        <button aria-label="Zoom out" onClick=${move(() => view.zoom(2))}>−</button>
        <button aria-label="Zoom in" onClick=${move(() => view.zoom(0.5))}>+</button>
        <button onClick=${move(() => view.showAll())}>Whole run</button>
      </div>
      <span class="spring" />
      <span class="wide-only">
        <${Choice} label="Colour by" value=${colourBy} options=${COLOURINGS}
          onChange=${(colour) => address.set({ colour })} />
      </span>
    </div>
    <${TimelineCanvas} ...${{ app, layout, view, reveal, colourBy }} />
    <div class="toolbar thin wide-only">
      <${Legend} entries=${app.colours[colourBy].legend(layers)} />
      <span class="spring" />
      <small><kbd>W</kbd><kbd>S</kbd> or wheel to zoom, <kbd>A</kbd><kbd>D</kbd> or drag to pan</small>
    </div>
    ${shownInference(app) != null && html`<${Breakdown} app=${app} colourBy=${colourBy} />`}`;
}
