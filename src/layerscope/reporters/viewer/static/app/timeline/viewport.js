// The stretch of time on screen. A double holds whole nanoseconds only for 104 days, so the left edge
// is a BigInt (`origin`) plus a fraction of a nanosecond (`offset`), and all else counts from there.
import { clamp } from "app/numbers.js";

const SHORTEST_NS = 8;

export class Viewport {
  origin = 0n;
  offset = 0;
  span = 1;

  constructor(length) {
    this.length = Number(length);
    this.showAll();
  }

  /** Nanoseconds from the left edge to a BigInt time. */
  to(time) {
    return Number(time - this.origin) - this.offset;
  }

  showAll() {
    this.show(0n, this.length, 0.01);
  }

  show(start, duration, margin = 0.04) {
    [this.origin, this.offset] = [start, 0];
    this.span = Math.max(duration * (1 + 2 * margin), SHORTEST_NS);
    this.#move((duration - this.span) / 2);
  }

  /** The place as a text for the address, which `restore` reads. */
  toString() {
    return `${this.origin}_${Math.round(this.span)}`;
  }

  /** Returns whether `text` gave a place. */
  restore(text) {
    const [, start, span] = text?.match(/^(-?\d{1,19})_(\d{1,19})/) ?? [];
    if (span) this.show(BigInt(start), Math.min(Number(span), this.length * 2), 0);
    return Boolean(span);
  }

  /** `share` is a part of the screen's width. */
  pan(share) {
    this.#move(share * this.span);
  }

  /** Keeps the time still that lies at `anchor`, a part of the screen's width. */
  zoom(factor, anchor = 0.5) {
    const before = this.span;
    this.span = Math.max(Math.min(before * factor, this.length * 2), SHORTEST_NS);
    this.#move((before - this.span) * anchor);
  }

  #move(ns) {
    const [earliest, latest] = [this.to(0n) - this.span * 0.9, this.to(0n) + this.length - this.span * 0.1];
    const moved = this.offset + clamp(ns, earliest, latest);
    this.origin += BigInt(Math.floor(moved));
    this.offset = moved - Math.floor(moved);
  }
}
