// Signing in, choosing the view, and refreshing it every second.

import { Backend, Refusal } from "./backend.js";
import { address, find, show } from "./dom.js";
import { Overview } from "./overview.js";
import { viewPlayer } from "./player.js";
import { viewTopic } from "./topic.js";

/** @typedef {(backend: Backend, name: string, cursor: string) => Promise<Element[]>} View */

const REFRESH_MS = 1000;

/** @type {Map<string, View>} */
const VIEWS = new Map([
  ["topic", viewTopic],
  ["player", viewPlayer],
]);

const overview = new Overview();

/** Ends the wait for the next refresh. */
let hurry = () => {};

find("#sign-in").addEventListener("submit", async (event) => {
  event.preventDefault();
  const backend = new Backend(find("#key").value.trim());
  try {
    await overview.refresh(backend);
  } catch (error) {
    // A key that may not monitor may still read, and a server with no router may be looked at.
    if (!(error instanceof Refusal && [403, 503].includes(error.status))) return turnAway(error);
  }
  if (find("#sign-in").hidden) return;
  find("#key").value = "";
  [find("#sign-in").hidden, find("#console").hidden] = [true, false];
  navigate();
  await keepFresh(backend);
});

find("#sign-out").addEventListener("click", () => location.reload());
find("#descending").addEventListener("change", () => {
  if (place().name) location.hash = address("topic", place().name);
  hurry();
});
addEventListener("hashchange", navigate);
for (const view of VIEWS.keys()) {
  find(`#${view} form`).addEventListener("submit", (event) => {
    event.preventDefault();
    location.hash = address(view, find(`#${view} input`).value);
  });
}

/** Returns when the key is no longer good. @param {Backend} backend */
async function keepFresh(backend) {
  for (;;) {
    const pause = new Promise((resolve) => {
      hurry = () => resolve(undefined);
      setTimeout(hurry, REFRESH_MS);
    });
    const [health, view] = await Promise.allSettled([overview.refresh(backend), draw(backend)]);
    if (health.status === "rejected" && health.reason.status === 401)
      return turnAway(health.reason);
    const shown = place().view === "overview" ? health : view;
    find("#fault").textContent = shown.status === "rejected" ? shown.reason.message : "";
    await pause;
  }
}

/** @param {Backend} backend */
async function draw(backend) {
  const [hash, { view, name, cursor }] = [location.hash, place()];
  const cards = name ? await VIEWS.get(view)?.(backend, name, cursor) : undefined;
  if (cards && hash === location.hash) show(find(`#${view} .result`), ...cards);
}

function navigate() {
  const { view, name } = place();
  for (const other of ["overview", ...VIEWS.keys()]) {
    find(`#${other}`).hidden = other !== view;
    find(`nav a[href="#${other}"]`).ariaCurrent = other === view ? "page" : null;
  }
  if (VIEWS.has(view)) {
    find(`#${view} input`).value = name;
    show(find(`#${view} .result`));
  }
  hurry();
}

function place() {
  const [, view, query] = location.hash.match(/^#(\w+)\??(.*)/) ?? [];
  const { name = "", cursor = "" } = Object.fromEntries(new URLSearchParams(query));
  return { view: VIEWS.has(view) ? view : "overview", name, cursor };
}

/** @param {unknown} error */
function turnAway(error) {
  [find("#sign-in").hidden, find("#console").hidden] = [false, true];
  find("#refusal").textContent = error instanceof Error ? error.message : `${error}`;
}
