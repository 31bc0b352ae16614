// Keeps a page up to date. An element with an id and data-live is drawn again when the namespace
// changes. data-live="5" does that every five seconds too, and data-live="manual" only on refresh().

import { ApiError, load, url } from "./api.js";
import { morph, paced } from "./dom.js";
import { localize } from "./times.js";

const RETRY_MS = [250, 1000, 2000, 5000];
/** The server sends something every 10 s, so a longer silence is a dead connection. */
const SILENCE_MS = 25_000;

/** Follow a stream of the server's while the page is in view, and show when it is broken. */
export function follow(href, onMessage) {
  const banner = document.getElementById("connection");
  let source, timer;
  let failures = 0;

  function later(action, delay) {
    clearTimeout(timer);
    timer = setTimeout(action, delay);
  }

  function heard() {
    failures = 0;
    banner.hidden = true;
    later(broken, SILENCE_MS);
  }

  function broken() {
    source.close();
    banner.hidden = failures === 0; // The server ends each stream now and then.
    if (failures) refresh(); // If the session has ended, this leads to the login page.
    later(connect, RETRY_MS[Math.min(failures++, RETRY_MS.length - 1)]);
  }

  function connect() {
    source?.close();
    clearTimeout(timer);
    // A browser has six connections to a server, for all of its tabs.
    if (document.hidden) return;
    source = new EventSource(href);
    source.onerror = broken;
    source.addEventListener("alive", heard);
    source.onmessage = (event) => {
      heard();
      onMessage(JSON.parse(event.data));
    };
    later(broken, SILENCE_MS);
  }

  banner.querySelector("button").onclick = connect;
  document.addEventListener("visibilitychange", connect);
  connect();
}

/** Make an element like the one that the server has rendered. */
export function update(element, fresh) {
  localize(fresh);
  morph(element, fresh);
}

/** Draw the live parts of this page again. */
export const refresh = paced(async () => {
  let page;
  try {
    page = await load(location.href);
  } catch (error) {
    if (error instanceof ApiError) return; // The stream shows it, and tries again.
    throw error;
  }
  for (const element of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(element.id);
    if (fresh) update(element, fresh);
  }
  document.title = page.title;
  document.dispatchEvent(new Event("refreshed"));
}, 100);

export function startLive() {
  const kinds = [...document.querySelectorAll("[data-live]")].map((each) => each.dataset.live);
  if (kinds.some((kind) => kind !== "manual")) follow(url(["console", "pulse"]), refresh);
  const seconds = Math.min(...kinds.map(Number).filter(Boolean));
  if (seconds < Infinity) setInterval(() => document.hidden || refresh(), seconds * 1000);
}
