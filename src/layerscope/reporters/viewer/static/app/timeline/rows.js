// Stacks the tracks under headings for their process and thread.
const KINDS = {
  phase: ["Phases", 24],
  inference: ["Inferences", 26],
  layer: ["Layers", 32],
  kernel: ["Kernels", 24],
  gpu: ["GPU kernels", 24],
  instant: ["Events", 20],
  counter: ["", 38],
};
const [HEADING_HEIGHT, NESTED_HEIGHT] = [24, 24];

/** The runs of a sweep have one name, so each also gets that of its network. */
function processLabel({ processes, networks, sweep }, process) {
  const { name, pid, source } = processes[process] ?? {};
  const setting = sweep && networks.find((network) => network.process === process)?.name;
  return [name || source || "Process", setting, pid != null && `pid ${pid}`].filter(Boolean).join(" · ");
}

function groupLabel({ kind, thread, tid }) {
  if (kind === "counter") return "Counters";
  return thread == null ? null : tid == null ? "Thread" : `Thread ${tid}`;
}

/** Each row has `top`, `height` and `label`, and either `heading` or `track` and its `number`. */
export function stackRows(tracks, run) {
  const rows = [];
  const bottom = () => (rows.length ? rows.at(-1).top + rows.at(-1).height : 0);
  const add = (label, height, row) => rows.push({ top: bottom(), height, label, ...row });
  tracks.forEach((track, number) => {
    const above = tracks[number - 1];
    const sameProcess = above?.process === track.process;
    const sameGroup = sameProcess && above.thread === track.thread;
    if (!sameProcess) add(processLabel(run, track.process), HEADING_HEIGHT + 2, { heading: "process" });
    if (!sameGroup && groupLabel(track)) add(groupLabel(track), HEADING_HEIGHT, { heading: "group" });
    const [label, height] = KINDS[track.kind];
    if (track.kind === "counter") add(track.name, height, { track, number });
    else if (sameGroup && above.kind === track.kind) add("", Math.min(height, NESTED_HEIGHT), { track, number });
    else add(label, height, { track, number });
  });
  return { rows, height: bottom() + 8 };
}
