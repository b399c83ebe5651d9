// What the page shows is kept in its address, so that a reload, Back or a shared link gives the same view.

// Browsers refuse more than about ten changes of the address a second.
const NOTE_INTERVAL_MS = 150;
const hasAddress = location.protocol !== "about:"; // a notebook's frame has none

function read() {
  const [, view, query] = location.hash.match(/^#?([^?]*)\??(.*)/);
  return { ...Object.fromEntries(new URLSearchParams(query)), view: view || "overview" };
}

/** `state` maps names to texts, as in `#layers?network=2&sort=-Median`. A change to null removes a name. */
export class Address {
  /** @type {Record<string, string>} */
  state = read();
  /** Counts the steps through the history. After each, the views move to the place that `state` gives. */
  visit = 0;
  onChange = () => {};
  #timer = null;

  constructor() {
    addEventListener("popstate", () => {
      this.state = read();
      this.visit++;
      this.onChange();
    });
  }

  /** Takes a step that Back undoes. */
  go(change) {
    this.#write("replaceState");
    this.#merge(change);
    this.#write("pushState");
    this.visit++;
    this.onChange();
  }

  /** Changes the present step. */
  set(change) {
    this.#merge(change);
    this.#write("replaceState");
    this.onChange();
  }

  /** Records what a view has already drawn. It may be called in every frame. */
  note(change) {
    this.#merge(change);
    if (this.#timer) return;
    this.#write("replaceState");
    this.#timer = setTimeout(() => {
      this.#timer = null;
      this.#write("replaceState");
    }, NOTE_INTERVAL_MS);
  }

  #merge(change) {
    const kept = Object.entries({ ...this.state, ...change }).filter(([, value]) => value != null && value !== "");
    this.state = Object.fromEntries(kept.map(([name, value]) => [name, String(value)]));
  }

  #write(method) {
    const { view, ...rest } = this.state;
    const query = String(new URLSearchParams(rest));
    const hash = query ? `#${view}?${query}` : `#${view}`;
    if (!hasAddress || hash === location.hash) return;
    try {
      history[method](null, "", hash);
    } catch (error) {
      if (error.name !== "SecurityError") throw error; // too many changes: the next one catches up
    }
  }
}
