// Follows a node's log into an element.

import { ApiError, api, call } from "./api.js";
import { h } from "./dom.js";
import { clock, stamp } from "./times.js";

const MAX_LINES = 5000;
const WAIT_SECONDS = 20;
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export class Log {
  #stop = new AbortController();
  #cursor;
  #attempt;
  #reading = false;
  #again = false;

  constructor(element, run, node, subtask) {
    Object.assign(this, { element, run, node, subtask });
    element.replaceChildren();
    document.addEventListener("visibilitychange", () => this.read(), { signal: this.#stop.signal });
  }

  close() {
    this.#stop.abort();
  }

  /** Read on to the end. Call it again when the node has changed, as it may have been rerun. */
  async read() {
    this.#again = true;
    if (this.#reading) return;
    this.#reading = true;
    try {
      while (this.#again && !document.hidden) await this.#next();
    } catch (error) {
      if (error.name !== "AbortError") throw error;
    } finally {
      this.#reading = false;
    }
  }

  async #next() {
    this.#again = false;
    const query = { cursor: this.#cursor, subtask: this.subtask, wait: WAIT_SECONDS };
    try {
      const part = await call("GET", api(["runs", this.run, "nodes", this.node, "log"], query), undefined, this.#stop.signal);
      // The last part has no cursor after it, so a later read gets those lines again.
      for (const line of this.element.querySelectorAll(".last")) line.remove();
      const attempt = this.#attempt;
      this.#append(part.items, !part.next);
      if (!part.next) return void (this.#attempt = attempt);
      this.#cursor = part.next;
      await pause(100);
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      if (error.status >= 400 && error.status < 429) return this.element.replaceChildren(error.message);
      await pause(2000);
    }
    this.#again = true;
  }

  #append(lines, last) {
    const { element } = this;
    const atEnd = element.scrollHeight - element.scrollTop - element.clientHeight < 24;
    const add = (kind, ...parts) => element.append(h("div", { class: `${kind}${last ? " last" : ""}` }, ...parts));
    for (const { at, attempt, subtask, source, text } of lines.slice(-MAX_LINES)) {
      if (subtask === null && attempt !== (this.#attempt ?? 1)) add("break", `Attempt ${attempt}`);
      if (subtask === null) this.#attempt = attempt;
      const date = new Date(at);
      const from = [subtask !== null && `#${subtask}`, source !== "stdout" && source].filter(Boolean).join(" ");
      add("line", h("span", { title: stamp(date) }, clock(date)), h("span", {}, from && h("b", { "data-source": source }, `${from} `), text));
    }
    const excess = element.childElementCount - MAX_LINES;
    element.classList.toggle("cut", element.matches(".cut") || excess > 0 || lines.length > MAX_LINES);
    for (let count = 0; count < excess; count++) element.firstElementChild.remove();
    if (atEnd) element.scrollTop = element.scrollHeight;
  }
}
