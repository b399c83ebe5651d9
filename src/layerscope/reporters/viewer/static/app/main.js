// Starts the viewer.
import { render } from "preact";
import { App } from "app/shell.js";
import { openSource } from "app/source.js";
import { Empty, html } from "app/ui.js";

const root = document.getElementById("root");
try {
  const source = await openSource();
  const subject = await source.ask("subject");
  render(html`<${App} source=${source} subject=${subject} />`, root);
} catch (error) {
  render(html`<${Empty} title="The trace could not be shown">${error.message}<//>`, root);
}
