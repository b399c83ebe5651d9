// The frame around the views.
import { useEffect, useLayoutEffect, useReducer, useState } from "preact-hooks";
import { groupIn, selection } from "app/app.js";
import { useKeys } from "app/gestures.js";
import { Graph } from "app/graph/view.js";
import { Inspector } from "app/layers/inspector.js";
import { Layers } from "app/layers/view.js";
import { openModel } from "app/model.js";
import { Overview } from "app/overview/view.js";
import { useTheme } from "app/theme.js";
import { Timeline } from "app/timeline/view.js";
import { Brief, Choice, html, useRequest } from "app/ui.js";

const VIEWS = [
  { name: "overview", title: "Overview", View: Overview },
  { name: "timeline", title: "Timeline", View: Timeline },
  { name: "graph", title: "Graph", View: Graph },
  { name: "layers", title: "Layers", View: Layers },
];

export function App({ source, whole, address }) {
  const [, redraw] = useReducer((times) => times + 1, 0);
  const { theme, switchTheme } = useTheme();
  const [failure, fail] = useState(null);
  // The address may name a group of inferences. Until the model of that group arrives, the last one stays.
  const group = groupIn(address.state, whole);
  const [model, setModel] = useState(whole);
  const modelOfGroup = async () => (group == null ? whole : openModel(await source.ask("subject", { group }), whole));
  useRequest(modelOfGroup, setModel, fail, [group]);
  const app = { ...selection(address, model), source, theme, fail };
  const { run, side, network } = app;
  const { name, title, View } = VIEWS.find((each) => each.name === app.state.view) ?? VIEWS[0];

  useLayoutEffect(() => {
    address.onChange = () => {
      fail(null);
      redraw(null);
    };
  }, []);
  // Indexing a long run takes a moment, which is better spent while the overview is being read.
  useEffect(() => {
    setTimeout(() => source.ask("tracks", { side }).catch(fail), 200);
  }, []);
  useKeys(({ key }) => key === "Escape" && app.selectLayer(null));

  return html`
    <header class="top">
      <span class="brand"><${Logo} /><span class="wide-only">layerscope</span></span>
      <nav role="tablist">
        ${VIEWS.map((each) => html`
          <button role="tab" aria-selected=${each.name === name} onClick=${() => app.show(each.name)}>
            ${each.title}
          </button>`)}
      </nav>
      <span class="title"><${Brief} text=${model.title} /></span>
      ${model.diff && html`
        <${Choice} label="File" options=${[[0, "Before"], [1, "After"]]} value=${side} onChange=${app.showSide} />`}
      ${run.networks.length > 1 && html`
        <select aria-label="Network" value=${network.id}
          onChange=${(event) => app.showNetwork(Number(event.target.value))}>
          ${run.networks.map(({ id, label }) => html`<option value=${id}>${label}</option>`)}
        </select>`}
      ${network?.groups.length > 1 && html`
        <select aria-label="Group" value=${model.groups.indexOf(network.groups.find((each) => each === model.group))}
          onChange=${(event) => app.showNetwork(network.id, side, model.groups[event.target.value] ?? null)}>
          <option value="-1">All inferences</option>
          ${model.groups.map((each, index) => network.groups.includes(each) && html`
            <option value=${index}>${each}</option>`)}
        </select>`}
      <button class="icon" aria-label="Switch between light and dark" onClick=${switchTheme}><${HalfMoon} /></button>
    </header>
    ${failure && html`<p class="banner bad" role="alert">${failure.message}</p>`}
    ${run.notes.length > 0 && html`<p class="banner" role="note">${run.notes.join(" ")}</p>`}
    ${run.problems.length > 0 && name !== "overview" && html`
      <button class="banner bad" onClick=${() => app.show("overview")}>
        <b>${run.problems.length > 1 ? `Problem 1 of ${run.problems.length}` : "Problem"}</b>
        <${Brief} text=${run.problems[0].message} />
      </button>`}
    <div class="body">
      <main role="tabpanel" aria-label=${title}><${View} key="${side} ${model.group}" app=${app} /></main>
      ${app.layer && html`<${Inspector} app=${app} view=${name} />`}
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
