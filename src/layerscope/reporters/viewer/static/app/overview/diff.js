// How the second file's inferences differ from the first's, and which layers explain it.
import { duration, percent, printable, signed } from "app/format.js";
import { Verdict, interval } from "app/layers/columns.js";
import { Card, Name, html } from "app/ui.js";

export function DiffSummary({ app }) {
  const { diff, model } = app;
  const notes = [...model.diff.notes, ...(diff?.notes ?? ["The other file has no network like this one."])];
  const all = diff && html`<button class="link" onClick=${() => app.show("Layers")}>Each layer's change</button>`;
  return html`
    <${Card} title="Before and after" kind="change" aside=${all}>
      ${diff && html`
        <div class="headline">
          <b>${duration(diff.before_ns)} → ${duration(diff.after_ns)}</b>
          <${Verdict} verdict=${diff.verdict} />
          <span>${signed(percent, diff.relative)} for each inference</span>
          <span class="muted">${interval(diff)}</span>
        </div>`}
      ${notes.map((note) => html`<p class="muted">${printable(note)}</p>`)}
      ${model.runs.some((run) => run !== app.run && run.problems.length) && html`
        <p class="slower">The other file has problems: <${Name} text=${model.runs[1 - app.side].problems[0].message} /></p>`}
    <//>`;
}
