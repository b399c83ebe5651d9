// Where answers come from: the server that sent the page, or the data inside a single file.
import { findInTiles, openTile } from "app/timeline/tiles.js";

const address = (question, details = {}) => `${question}?${new URLSearchParams(details)}`;

class Server {
  served = true;
  #answers = new Map();

  /** The caller keeps the answer; `ask` remembers it. */
  async fetch(question, details) {
    const response = await fetch(address(question, details)).catch(() => {
      throw new Error("The server does not answer. Run layerscope view again.");
    });
    if (!response.ok) throw new Error(await response.text());
    return response.json();
  }

  ask(question, details) {
    const key = address(question, details);
    if (!this.#answers.has(key)) this.#answers.set(key, this.fetch(question, details));
    return this.#answers.get(key);
  }

  tiles() {
    return [];
  }

  find(side, text, after, backwards) {
    return this.fetch("find", { side, text, start: after.start, track: after.track, backwards: +backwards });
  }
}

class SingleFile {
  served = false;

  constructor({ answers, tiles }) {
    this.answers = answers;
    this.tilesBySide = tiles.map((ofSide) => ofSide.map(openTile));
  }

  /** Gives null for what the file does not hold. */
  async ask(question, details) {
    return this.answers[address(question, details)] ?? null;
  }

  /** The whole run comes first, and then the stretches that are kept in full. */
  tiles(side) {
    return this.tilesBySide[side];
  }

  async find(side, text, after, backwards) {
    return findInTiles(this.tiles(side), text, after, backwards);
  }
}

export async function openSource() {
  const packed = document.getElementById("data").textContent;
  if (!packed) return new Server();
  const text = atob(packed);
  const bytes = new Uint8Array(text.length).map((_, index) => text.charCodeAt(index));
  const json = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new SingleFile(await new Response(json).json());
}
