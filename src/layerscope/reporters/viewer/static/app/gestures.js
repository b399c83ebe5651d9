// Wheel, drag, fingers and keys as zooming and panning, for the timeline and the graph alike.
import { useLayoutEffect, useRef } from "preact-hooks";

const CLICK_PX = 4;
const [KEY_ZOOM, KEY_PAN_PX] = [0.7, 120];
const ZOOM_KEYS = { w: KEY_ZOOM, "+": KEY_ZOOM, "=": KEY_ZOOM, s: 1 / KEY_ZOOM, "-": 1 / KEY_ZOOM };
const SIDEWAYS_KEYS = { a: -1, arrowleft: -1, d: 1, arrowright: 1 };
const UP_AND_DOWN_KEYS = { arrowup: -1, arrowdown: 1 };
const WHEEL_UNITS_PX = [1, 32, 600]; // pixels, lines, pages

/** Hears each key that is not typed into a box, wherever the focus is. `onKey` returns whether it used it. */
export function useKeys(onKey) {
  const latest = useRef(onKey);
  latest.current = onKey;
  useLayoutEffect(() => {
    const listen = (event) => {
      const isTyped = event.target.matches?.(event.key.length === 1 ? "[type=search]" : "[type=search], select");
      if (isTyped || event.ctrlKey || event.metaKey || event.altKey) return;
      if (latest.current(event)) event.preventDefault();
    };
    addEventListener("keydown", listen);
    return () => removeEventListener("keydown", listen);
  }, []);
}

/**
 * Call this in a click, to run `action` if it turns out to be the first of a double click. The first click
 * may open a panel and move everything, so the second counts wherever it lands.
 */
export function onSecondClick(action) {
  const listen = (event) => {
    if (event.detail !== 2) return;
    event.stopPropagation();
    getSelection().removeAllRanges();
    action();
  };
  addEventListener("click", listen, { capture: true, once: true });
}

function placeOf(event) {
  const box = event.currentTarget.getBoundingClientRect();
  return { x: event.clientX - box.left, y: event.clientY - box.top };
}

const distance = (a, b) => Math.hypot(a.x - b.x, a.y - b.y);

/**
 * Returns event handlers for an element. `actions` has zoom(factor, x, y), pan(dx, dy), reset(), and
 * optionally click(x, y) and hover(x, y, event). Places count from the element's corner.
 */
export function useGestures(actions) {
  // `pressed` has the last place of each finger or mouse that is down.
  const gesture = useRef({ pressed: new Map(), pointer: null, dragged: false }).current;
  const { pressed } = gesture;
  useKeys((event) => {
    const key = event.key.toLowerCase();
    if (key in ZOOM_KEYS) actions.zoom(ZOOM_KEYS[key], gesture.pointer?.x, gesture.pointer?.y);
    else if (key in SIDEWAYS_KEYS) actions.pan(SIDEWAYS_KEYS[key] * KEY_PAN_PX, 0);
    else if (key in UP_AND_DOWN_KEYS) actions.pan(0, UP_AND_DOWN_KEYS[key] * KEY_PAN_PX);
    else if (key === "0" || key === "home") actions.reset();
    else return false;
    return true;
  });
  const release = (event) => pressed.delete(event.pointerId);
  return {
    onWheel(event) {
      event.preventDefault();
      const unit = WHEEL_UNITS_PX[event.deltaMode];
      const [dx, dy] = [event.deltaX * unit, event.deltaY * unit];
      const { x, y } = placeOf(event);
      if (event.shiftKey || Math.abs(dx) > Math.abs(dy)) actions.pan(dx || dy, 0);
      // A pinch on a touchpad arrives as small steps with Ctrl held.
      else actions.zoom(Math.exp(dy * (event.ctrlKey && Math.abs(dy) < 50 ? 0.01 : 0.002)), x, y);
    },
    onPointerDown(event) {
      if (event.isPrimary) pressed.clear();
      if (event.button === 0) pressed.set(event.pointerId, placeOf(event));
      gesture.dragged = pressed.size > 1;
    },
    onPointerMove(event) {
      const pointer = placeOf(event);
      gesture.pointer = pointer;
      const from = pressed.get(event.pointerId);
      if (!from || !event.buttons) return actions.hover?.(pointer.x, pointer.y, event);
      if (!gesture.dragged && distance(from, pointer) < CLICK_PX) return;
      gesture.dragged = true;
      event.currentTarget.setPointerCapture(event.pointerId);
      pressed.set(event.pointerId, pointer);
      const other = [...pressed.values()].find((place) => place !== pointer);
      if (other) actions.zoom(distance(from, other) / (distance(pointer, other) || 1), other.x, other.y);
      else actions.pan(from.x - pointer.x, from.y - pointer.y);
    },
    onPointerUp: release,
    onPointerCancel: release,
    onPointerLeave(event) {
      gesture.pointer = null;
      actions.hover?.(-1, -1, event);
    },
    onClick(event) {
      const { x, y } = placeOf(event);
      if (!gesture.dragged) actions.click?.(x, y);
    },
  };
}
