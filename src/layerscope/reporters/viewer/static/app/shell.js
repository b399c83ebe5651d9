// The frame around the views, and the selection that they share.
import { useEffect, useMemo, useState } from "preact-hooks";
import { shortened, printable } from "app/format.js";
import { Graph } from "app/graph/view.js";
import { Inspector } from "app/layers/inspector.js";
import { Layers } from "app/layers/view.js";
import { networkDiff, openModel } from "app/model.js";
import { Overview } from "app/overview/view.js";
import { useTheme } from "app/theme.js";
import { Timeline } from "app/timeline/view.js";
import { Choice, Name, html } from "app/ui.js";

const VIEWS = { Overview, Timeline, Graph, Layers };
const viewInAddress = () => Object.keys(VIEWS).find((name) => location.hash === `#${name.toLowerCase()}`);

function useView() {
  const [view, setView] = useState(viewInAddress() ?? "Overview");
  useEffect(() => addEventListener("hashchange", () => setView(viewInAddress() ?? "Overview")), []);
  const show = (name) => {
    setView(name);
    if (location.protocol !== "about:") location.hash = name.toLowerCase(); // a notebook's frame has no address
  };
  return [view, show];
}

export function App({ source, subject }) {
  const model = useMemo(() => openModel(subject), []);
  const memory = useMemo(() => new Map(), []); // what views keep while they are closed
  const [view, show] = useView();
  const [theme, switchTheme] = useTheme();
  const [failure, fail] = useState();
  // `focus` is what the timeline should bring into view: a new object for each request.
  const [selection, setSelection] = useState({ side: model.runs.length - 1 });
  const select = (change) => setSelection((old) => ({ ...old, ...change }));

  const { side } = selection;
  const run = model.runs[side];
  const network = run.networks.find(({ id }) => id === selection.network) ?? run.networks[0];
  const layer = run.layers.get(selection.layer);
  const diff = networkDiff(model, side, network);
  const app = {
    ...{ source, model, memory, theme, fail, show, select, selection, side, run, network, layer, diff },
    selectLayer(chosen, onSide = side) {
      const moved = chosen && (onSide !== side || chosen.network !== network.id);
      select({ ...(moved && { side: onSide, network: chosen.network, inference: null }), layer: chosen?.id });
    },
    openInference(inference, layerId) {
      select({ inference, focus: { inference, layer: layerId } });
      show("Timeline");
    },
  };
  const switchSide = (to) =>
    to !== side && setSelection({ side: to, network: diff?.ids[to], layer: layer?.change?.ids[to] });

  useEffect(() => {
    addEventListener("keydown", (event) => {
      const search = document.querySelector("input[type=search]");
      if (event.target === search) return;
      if (event.key === "Escape") select({ layer: null });
      if (event.key === "/" && search) (event.preventDefault(), search.select());
    });
    // Indexing a long run takes a moment, which is better spent while the overview is being read.
    setTimeout(() => source.ask("tracks", { side }).catch(fail), 200);
  }, []);

  const View = VIEWS[view];
  return html`
    <header class="top">
      <span class="brand"><${Logo} />layerscope</span>
      <nav role="tablist">
        ${Object.keys(VIEWS).map((name) => html`
          <button role="tab" aria-selected=${name === view} onClick=${() => show(name)}>${name}</button>`)}
      </nav>
      <span class="title"><${Name} text=${model.title} /></span>
      ${model.diff && html`
        <${Choice} label="File" options=${[[0, "Before"], [1, "After"]]} value=${side} onChange=${switchSide} />`}
      ${run.networks.length > 1 && html`
        <select aria-label="Network" value=${run.networks.indexOf(network)}
          onChange=${(event) => setSelection({ side, network: run.networks[event.target.value].id })}>
          ${run.networks.map(({ name }, index) => html`<option value=${index}>${shortened(printable(name), 48)}</option>`)}
        </select>`}
      <button class="icon" aria-label="Switch between light and dark" onClick=${switchTheme}><${HalfMoon} /></button>
    </header>
    ${failure && html`<p class="banner bad" role="alert">${failure.message}</p>`}
    ${run.notes.length > 0 && html`<p class="banner" role="note">${run.notes.join(" ")}</p>`}
    ${run.problems.length > 0 && view !== "Overview" && html`
      <button class="banner bad" onClick=${() => show("Overview")}>
        <b>${run.problems.length > 1 ? `Problem 1 of ${run.problems.length}` : "Problem"}</b>
        <${Name} text=${run.problems[0].message} />
      </button>`}
    <div class="body">
      <main role="tabpanel" aria-label=${view}><${View} key=${side} app=${app} /></main>
      ${layer && html`<${Inspector} app=${app} view=${view} />`}
    </div>`;
}

const Logo = () => html`
  <svg viewBox="0 0 20 20" aria-hidden="true">
    <rect x="1" y="2" width="18" height="4.4" rx="1.2" fill="#2f83c4" />
    <rect x="1" y="7.8" width="11" height="4.4" rx="1.2" fill="#56b4e9" />
    <rect x="12" y="13.6" width="7" height="4.4" rx="1.2" fill="#e69f00" />
  </svg>`;

const HalfMoon = () => html`
  <svg viewBox="0 0 20 20" aria-hidden="true">
    <circle cx="10" cy="10" r="7" fill="none" stroke="currentColor" stroke-width="1.6" />
    <path d="M10 3a7 7 0 0 1 0 14z" fill="currentColor" />
  </svg>`;
