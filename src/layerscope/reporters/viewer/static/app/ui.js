// Small parts that every view uses. Preact sets text as text, so no name can become markup.
import htm from "htm";
import { h } from "preact";
import { useLayoutEffect, useRef, useState } from "preact-hooks";
import { count } from "app/format.js";

export const html = htm.bind(h);

export const Empty = ({ title, children }) => html`<div class="empty"><h2>${title}</h2><p>${children}</p></div>`;

export const Card = ({ title, aside, kind = "", children }) => html`
  <section class="card ${kind}">
    <header><h2>${title}</h2>${aside}</header>
    ${children}
  </section>`;

/** One line, cut at its end. */
export const Brief = ({ text }) => html`<span class="brief" title=${text}>${text}</span>`;

/** The whole name, on as many lines as it needs. It breaks between its parts where it can. */
export function Name({ text }) {
  const parts = text.split(/(?<=[/_:;])/).map((part, index) => (index ? [h("wbr", null), part] : part));
  return html`<span class="name">${parts}</span>`;
}

export const Swatch = ({ colour }) => html`<i class="swatch" style=${{ background: colour }} />`;

export const Legend = ({ entries }) => html`
  <div class="legend">
    ${entries.map(([label, colour]) => html`<span><${Swatch} colour=${colour} /><${Brief} text=${label} /></span>`)}
  </div>`;

export const Bar = ({ share, colour }) => html`
  <span class="bar"><i style=${{ width: `${Math.min(share || 0, 1) * 100}%`, background: colour }} /></span>`;

/** `options` are pairs of a value and its label. */
export const Choice = ({ label, options, value, onChange }) => html`
  <div class="choice" role="group" aria-label=${label}>
    ${options.map(([option, text]) => html`
      <button aria-pressed=${option === value} onClick=${() => onChange(option)}>${text}</button>`)}
  </div>`;

export const Checkbox = ({ checked, onChange, children }) => html`
  <label><input type="checkbox" checked=${checked} onChange=${() => onChange(!checked)} />${children}</label>`;

export const Link = ({ onClick, children }) => html`<button class="link" onClick=${onClick}>${children}</button>`;

/** Leaves out the rows that have no value. */
export const Facts = ({ rows }) => html`
  <dl class="facts">
    ${rows.map(([label, value]) => value != null && value !== false && html`<dt>${label}</dt><dd>${value}</dd>`)}
  </dl>`;

export function Tooltip({ x, y, title, rows, hint }) {
  const [left, above] = [x > innerWidth / 2, y > innerHeight - 220];
  const gap = (left ? innerWidth - x : x) + 14;
  const style = {
    [left ? "right" : "left"]: `${gap}px`,
    [above ? "bottom" : "top"]: `${(above ? innerHeight - y : y) + 14}px`,
    maxWidth: `${Math.min(innerWidth - gap, 380)}px`,
  };
  return html`
    <div class="tooltip" role="tooltip" style=${style}>
      <strong>${title}</strong><${Facts} rows=${rows} />${hint && html`<small>${hint}</small>`}
    </div>`;
}

/** Calls `ask` whenever the dependencies change. An answer that arrives after the next change is dropped. */
export function useRequest(ask, onAnswer, onFailure, dependencies) {
  useLayoutEffect(() => {
    let wanted = true;
    ask().then((answer) => wanted && onAnswer(answer), onFailure);
    return () => {
      wanted = false;
    };
  }, dependencies);
}

/** Undefined while it waits, and null if there is no answer. */
export function useAnswer({ source, side, fail }, question, details) {
  const key = JSON.stringify([side, question, details]);
  const [state, setState] = useState({ key: null, answer: null });
  useRequest(() => source.ask(question, { side, ...details }), (answer) => setState({ key, answer }), fail, [key]);
  return state.key === key ? state.answer : undefined;
}

/** Returns a ref for an element, and that element's size. */
export function useSize() {
  const ref = useRef(null);
  const [size, setSize] = useState({ width: 0, height: 0 });
  useLayoutEffect(() => {
    const element = ref.current;
    const measure = () => setSize({ width: element.clientWidth, height: element.clientHeight });
    const observer = new ResizeObserver(measure);
    observer.observe(element);
    measure();
    return () => observer.disconnect();
  }, []);
  return { ref, ...size };
}

/** A list that starts short: returns the part to show, and a button for more. */
export function useFirst(items, step) {
  const [most, setMost] = useState(step);
  const left = items.length - most;
  const more = html`<button class="more" onClick=${() => setMost(most * 4)}>Show more (${count(left)} left)</button>`;
  return { shown: items.slice(0, most), more: left > 0 && more };
}
