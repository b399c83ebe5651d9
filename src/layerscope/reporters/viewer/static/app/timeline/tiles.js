// A tile holds a stretch of time at one resolution. An entry with a `count` above 1 stands for several.
import { matches } from "app/format.js";

export const openTile = (tile) => ({ ...tile, origin: BigInt(tile.origin) });

export const trackOf = (tile, number) => tile.tracks[number - tile.first_track];

/** A track holds a list for each property of its entries. This gathers the properties of one. */
export const entryOf = (entries, index) =>
  Object.fromEntries(Object.entries(entries).map(([property, values]) => [property, values[index]]));

/** The first index in [low, high) that passes a test which all later ones pass too, or else `high`. */
export function bisect(low, high, passes) {
  while (low < high) {
    const middle = (low + high) >> 1;
    if (passes(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}

/** What the server's `find` does, for the tiles of a single file. */
export function findInTiles(tiles, text, after, backwards) {
  const direction = backwards ? -1 : 1;
  const isPast = (a, b) => Math.sign(Number(a.start - b.start) || a.track - b.track) === direction;
  let best = null;
  for (const tile of tiles) {
    const matching = tile.names.map((name) => matches(name, text));
    tile.tracks.forEach((entries, track) =>
      entries.name?.forEach((name, index) => {
        if (!matching[name] || entries.count[index] > 1) return;
        const place = { start: tile.origin + BigInt(entries.start[index]), track };
        if (isPast(place, after) && (!best || isPast(best, place))) {
          best = { ...entryOf(entries, index), ...place };
        }
      }),
    );
  }
  return best;
}

/** Keeps a tile around the window, asking the server for one at a time. */
export class TileCache {
  #busy = false;

  constructor(app, onArrival) {
    this.app = app;
    this.onArrival = onArrival;
    this.tiles = app.source.tiles(app.side);
  }

  /** Returns whether the tiles at hand already show the window at its resolution. */
  prepare(view, width, [firstTrack, stopTrack]) {
    if (!this.app.source.served) return true;
    const tile = this.tiles.at(-1);
    const start = tile && view.to(tile.origin);
    const suits =
      tile &&
      start <= 0 &&
      start + tile.length >= view.span &&
      (tile.exact || tile.length / tile.columns <= (1.5 * view.span) / width) &&
      tile.first_track <= firstTrack &&
      tile.first_track + tile.tracks.length >= stopTrack;
    if (!suits && !this.#busy) this.#fetch(view, width, Math.max(firstTrack - 10, 0), stopTrack + 10);
    return Boolean(suits);
  }

  async #fetch(view, width, first, stop) {
    this.#busy = true;
    const margin = BigInt(Math.ceil(view.span / 2) + 1);
    const window = { start: view.origin - margin, end: view.origin + 3n * margin, columns: 2 * Math.ceil(width) };
    try {
      const tile = openTile(await this.app.source.fetch("window", { side: this.app.side, ...window, first, stop }));
      tile.exact = tile.tracks.every((entries) => entries.count.every((count) => count === 1));
      // The widest tile so far stays underneath, to fill the screen until the next one arrives.
      this.tiles = this.tiles[0]?.length > tile.length ? [this.tiles[0], tile] : [tile];
      this.onArrival();
    } catch (error) {
      this.app.fail(error);
    } finally {
      this.#busy = false;
    }
  }
}
