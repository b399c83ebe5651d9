// Starts the viewer.
import { render } from "preact";
import { Address } from "app/address.js";
import { openModel } from "app/model.js";
import { App } from "app/shell.js";
import { openSource } from "app/source.js";
import { Empty, html } from "app/ui.js";

const root = document.getElementById("root");
try {
  const source = await openSource((lost) => (document.getElementById("offline").hidden = !lost));
  const whole = openModel(await source.ask("subject"));
  render(html`<${App} source=${source} whole=${whole} address=${new Address()} />`, root);
} catch (error) {
  render(html`<${Empty} title="The trace could not be shown">${error.message}<//>`, root);
}
