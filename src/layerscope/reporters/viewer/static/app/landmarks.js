// Buttons for the inferences that are most worth a look.
import { Choice, html } from "app/ui.js";

export function Landmarks({ app }) {
  const landmarks = app.network?.landmarks ?? {};
  const labels = { first: "First", typical: "Typical", slowest: "Slowest" };
  const options = Object.entries(labels).filter(([name]) => landmarks[name] != null);
  return options.length > 0 && html`
    <${Choice} label="Open an inference" options=${options} onChange=${(name) => app.openInference(landmarks[name])} />`;
}

/** The inference whose layers are shown while the user has chosen none. */
export const shownInference = ({ selection, network }) =>
  selection.inference ?? network?.landmarks.typical ?? network?.landmarks.first;
