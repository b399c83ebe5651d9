// Which part of the graph is on screen.
import { useLayoutEffect, useState } from "preact-hooks";
import { NODE } from "app/graph/layout.js";
import { clamp } from "app/numbers.js";

const MARGIN = 24;
const [READABLE_SCALE, CLOSE_SCALE, LARGEST_SCALE] = [0.55, 0.85, 2.5];

/** Moves the middle of the screen from `at` as far as needed to leave no empty room past the layout's edge. */
function filling(at, layoutSize, screenSize) {
  const half = Math.min((screenSize / 2 - MARGIN) / CLOSE_SCALE, layoutSize / 2);
  return clamp(at, half, layoutSize - half);
}

/** The camera is the point of the layout that is in the middle of the screen, and a scale. */
export function useCamera({ address }, placed, centre, selected, { width, height }) {
  const [camera, setCamera] = useState({ x: 0, y: 0, scale: CLOSE_SCALE });
  const placeOf = (wanted) => placed.nodes.find(({ node }) => node === wanted);
  const fitScale = Math.min((width - 2 * MARGIN) / placed.width, (height - 2 * MARGIN) / placed.height, 1.1);
  const whole = { x: placed.width / 2, y: placed.height / 2, scale: Math.max(fitScale, 0.001) };
  function recorded() {
    const [x, y, scale] = (address.state.camera ?? "").split("_").map(Number);
    return scale > 0 && scale <= LARGEST_SCALE && Number.isFinite(x + y) ? { x, y, scale } : null;
  }
  // The address also holds the layer that was selected when the camera last moved.
  const isSettled = () => address.state.camera?.split("_")[3] === address.state.layer;
  function move({ x, y, scale }) {
    address.note({ camera: `${x.toFixed(1)}_${y.toFixed(1)}_${scale.toPrecision(4)}_${address.state.layer ?? ""}` });
    setCamera({ x, y, scale });
  }
  const fits = fitScale >= READABLE_SCALE;
  useLayoutEffect(() => {
    const { x, y } = placeOf(centre);
    const close = { x: filling(x, placed.width, width), y: filling(y, placed.height, height), scale: CLOSE_SCALE };
    setCamera(recorded() ?? (fits ? whole : close));
  }, [placed, address.visit, fits && fitScale, width > 0]);
  // The selected layer comes into view, also when the panel that describes it takes part of the room.
  useLayoutEffect(() => {
    const node = placeOf(selected);
    if (!node || !width || isSettled() || (fits && !recorded())) return;
    const { x, y, scale } = recorded() ?? camera;
    const isSeen =
      Math.abs(node.x - x) + NODE.width / 2 < width / 2 / scale &&
      Math.abs(node.y - y) + node.height / 2 < height / 2 / scale;
    if (!isSeen) move({ x: node.x, y: node.y, scale: Math.max(scale, CLOSE_SCALE) });
  }, [selected, width, height]);
  return {
    camera,
    reset: () => move(whole),
    pan(dx, dy) {
      const { x, y, scale } = recorded() ?? camera;
      move({ x: x + dx / scale, y: y + dy / scale, scale });
    },
    zoom(factor, atX = width / 2, atY = height / 2) {
      const old = recorded() ?? camera;
      const scale = clamp(old.scale / factor, Math.min(whole.scale, 0.3), LARGEST_SCALE);
      const shift = 1 / old.scale - 1 / scale;
      move({ x: old.x + (atX - width / 2) * shift, y: old.y + (atY - height / 2) * shift, scale });
    },
  };
}
