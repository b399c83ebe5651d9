// Wheel, drag and keys as zooming and panning, for the timeline and the graph alike.
import { useMemo, useRef } from "preact-hooks";

const CLICK_PX = 4;
const [KEY_ZOOM, KEY_PAN_PX] = [0.7, 120];
const WHEEL_UNITS_PX = [1, 32, 600]; // pixels, lines, pages

/**
 * Returns event handlers for an element. `actions` has zoom(factor, x, y), pan(dx, dy), reset(), and
 * optionally click(x, y) and hover(x, y, event). Places count from the element's corner.
 */
export function useGestures(actions) {
  const latest = useRef();
  latest.current = actions;
  return useMemo(() => handlers(() => latest.current), []);
}

function handlers(actions) {
  let drag, pointer;
  const place = (event) => {
    const box = event.currentTarget.getBoundingClientRect();
    return [event.clientX - box.left, event.clientY - box.top];
  };
  const keys = [
    [["w", "+", "="], () => actions().zoom(KEY_ZOOM, ...(pointer ?? []))],
    [["s", "-"], () => actions().zoom(1 / KEY_ZOOM, ...(pointer ?? []))],
    [["a", "arrowleft"], () => actions().pan(-KEY_PAN_PX, 0)],
    [["d", "arrowright"], () => actions().pan(KEY_PAN_PX, 0)],
    [["arrowup"], () => actions().pan(0, -KEY_PAN_PX)],
    [["arrowdown"], () => actions().pan(0, KEY_PAN_PX)],
    [["0", "home"], () => actions().reset()],
  ];
  return {
    tabIndex: 0,
    onWheel(event) {
      event.preventDefault();
      const [dx, dy] = [event.deltaX, event.deltaY].map((delta) => delta * WHEEL_UNITS_PX[event.deltaMode]);
      if (event.shiftKey || Math.abs(dx) > Math.abs(dy)) actions().pan(dx || dy, 0);
      // A pinch on a touchpad arrives as small steps with Ctrl held.
      else actions().zoom(Math.exp(dy * (event.ctrlKey && Math.abs(dy) < 50 ? 0.01 : 0.002)), ...place(event));
    },
    onPointerDown(event) {
      if (event.button === 0) drag = { from: place(event), moved: false };
    },
    onPointerMove(event) {
      pointer = place(event);
      if (!drag || !event.buttons) return actions().hover?.(...pointer, event);
      const [dx, dy] = [drag.from[0] - pointer[0], drag.from[1] - pointer[1]];
      if (!drag.moved && Math.hypot(dx, dy) < CLICK_PX) return;
      event.currentTarget.setPointerCapture(event.pointerId);
      drag = { from: pointer, moved: true };
      actions().pan(dx, dy);
    },
    onPointerUp(event) {
      if (drag && !drag.moved) actions().click?.(...place(event));
      drag = undefined;
    },
    onPointerLeave(event) {
      pointer = undefined;
      actions().hover?.(-1, -1, event);
    },
    onKeyDown(event) {
      const key = keys.find(([names]) => names.includes(event.key.toLowerCase()));
      if (!key || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      key[1]();
    },
  };
}
