// The values of a counter, with their unit.
import { byteSize, duration, measured, quantity } from "app/format.js";

const SCALED = new Map([
  ["bytes", byteSize],
  ["ns", duration],
  ["Hz", (hertz) => quantity(hertz, "Hz")],
]);

export const counterValue = ({ units }, value) => SCALED.get(units)?.(value) ?? `${measured(value)} ${units}`.trimEnd();

export const counterRange = (track) =>
  track.low === track.high ? "always 0" : `${measured(track.low)} to ${counterValue(track, track.high)}`;
