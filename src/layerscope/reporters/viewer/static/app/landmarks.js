// Buttons for the inferences that are most worth a look.
import { Choice, html } from "app/ui.js";

const LABELS = { first: "First", typical: "Typical", slowest: "Slowest" };

export function Landmarks({ app }) {
  const landmarks = app.network?.landmarks ?? {};
  const options = Object.entries(LABELS).filter(([name]) => landmarks[name] != null);
  if (!options.length) return null;
  return html`
    <${Choice} label="Open an inference" options=${options} onChange=${(name) => app.openInference(landmarks[name])} />`;
}

/** The inference whose layers are shown. Until the user chooses one, it is a typical one. */
export const shownInference = ({ inference, network }) =>
  inference ?? network?.landmarks.typical ?? network?.landmarks.first;
