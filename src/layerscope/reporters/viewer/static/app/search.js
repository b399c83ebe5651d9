// The box for searching and filtering.
import { useRef, useState } from "preact-hooks";
import { useKeys } from "app/gestures.js";
import { html } from "app/ui.js";

/**
 * The address holds the text under `name`. `onFind(backwards)`, if given, goes to the next match and returns
 * whether there was one. The keys then belong to the picture again, where Enter goes on to the next match.
 */
export function SearchBox({ app, label, name = "search", placeholder = "Search; Enter for the next", onFind }) {
  const text = app.state[name] ?? "";
  const input = useRef(null);
  const [missed, setMissed] = useState(null);
  async function find(event) {
    if (!onFind || !text.trim()) return;
    input.current.blur();
    const found = await onFind(event.shiftKey);
    setMissed(found ? null : text);
    if (!found) input.current?.focus();
  }
  useKeys((event) => {
    if (event.key === "Enter" && !event.target.closest("button, [role=button], tr")) find(event);
    if (event.key !== "/") return false;
    input.current.focus();
    input.current.select();
    return true;
  });
  function onKeyDown(event) {
    if (event.key === "Enter") find(event);
    if (event.key !== "Escape") return;
    event.preventDefault(); // which would empty the box
    input.current.blur();
  }
  return html`
    <input type="search" ref=${input} aria-label=${label} placeholder=${placeholder} value=${text}
      onInput=${(event) => app.address.set({ [name]: event.target.value })} onKeyDown=${onKeyDown} />
    ${missed === text && html`<span class="muted" role="status">No match</span>`}`;
}
