// Where answers come from: the server that sent the page, or the data inside a single file.
import { printable } from "app/format.js";
import { findInTiles, openTile } from "app/timeline/tiles.js";

const [FIRST_WAIT_MS, LONGEST_WAIT_MS, PATIENCE_MS] = [100, 2000, 10_000];
const GATEWAY_ERRORS = [502, 503, 504];

const requestFor = (question, details = {}) => `${question}?${new URLSearchParams(details)}`;

/** Makes every text of an answer printable as it arrives, so that no view has to. */
function cleaned(value) {
  if (typeof value === "string") return printable(value);
  if (value === null || typeof value !== "object" || (Array.isArray(value) && typeof value[0] === "number"))
    return value;
  for (const key of Object.keys(value)) value[key] = cleaned(value[key]);
  return value;
}

/** Gives null if the request was lost. */
async function tryFetch(request, patienceMs) {
  try {
    const response = await fetch(request, { signal: AbortSignal.timeout(patienceMs) });
    return GATEWAY_ERRORS.includes(response.status) ? null : { ok: response.ok, text: await response.text() };
  } catch {
    return null;
  }
}

class Server {
  served = true;
  #answers = new Map();
  #repeated = new Set();

  /** `onLoss` is told whether any request is being repeated. */
  constructor(onLoss) {
    this.onLoss = onLoss;
  }

  /** Repeats a lost request until it is answered. The caller keeps the answer; `ask` remembers it. */
  async fetch(question, details) {
    const request = requestFor(question, details);
    let reply = await tryFetch(request, PATIENCE_MS);
    const thisCall = Symbol();
    for (let attempt = 0; !reply; attempt++) {
      // One lost request is not worth a message.
      if (attempt === 1) this.#repeated.add(thisCall);
      this.onLoss(this.#repeated.size > 0);
      await new Promise((resolve) => setTimeout(resolve, Math.min(FIRST_WAIT_MS * 2 ** attempt, LONGEST_WAIT_MS)));
      reply = await tryFetch(request, PATIENCE_MS * (attempt + 2));
    }
    if (this.#repeated.delete(thisCall)) this.onLoss(this.#repeated.size > 0);
    if (!reply.ok) throw new Error(printable(reply.text));
    return cleaned(JSON.parse(reply.text));
  }

  ask(question, details) {
    const key = requestFor(question, details);
    if (!this.#answers.has(key)) {
      const answer = this.fetch(question, details);
      answer.catch(() => this.#answers.delete(key));
      this.#answers.set(key, answer);
    }
    return this.#answers.get(key);
  }

  tiles() {
    return [];
  }

  find(side, text, after, backwards) {
    return this.fetch("find", { side, text, start: after.start, track: after.track, backwards: Number(backwards) });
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
    return this.answers[requestFor(question, details)] ?? null;
  }

  /** The whole run comes first, and then the stretches that are kept in full. */
  tiles(side) {
    return this.tilesBySide[side];
  }

  async find(side, text, after, backwards) {
    return findInTiles(this.tiles(side), text, after, backwards);
  }
}

export async function openSource(onLoss) {
  const packed = document.getElementById("data").textContent;
  if (!packed) return new Server(onLoss);
  const text = atob(packed);
  const bytes = new Uint8Array(text.length).map((_, index) => text.charCodeAt(index));
  const json = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new SingleFile(cleaned(await new Response(json).json()));
}
