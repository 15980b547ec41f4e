// One page of a topic, with what has just changed marked.

import { card, find, html, moment, pager, table } from "./dom.js";

const PAGE_KEYS = "100";

/** Longer values are cut, so that a page stays readable. */
const VALUE_CHARACTERS = 2000;

/** Which page was last read, and its cells. */
let last = { page: "", cells: new Set() };

/** @type {import("./main.js").View} */
export async function viewTopic(backend, name, cursor) {
  const descending = `${find("#descending").checked}`;
  const { cells, next } = await backend.page(name, { limit: PAGE_KEYS, descending, cursor });
  const [before, texts] = [last, cells.map((cell) => JSON.stringify(cell))];
  last = { page: JSON.stringify([name, cursor, descending]), cells: new Set(texts) };

  const rows = cells.map(({ key, field, value, ts, expiresAt }, index) => {
    const isChanged = before.page === last.page && !before.cells.has(texts[index]);
    const shown = value.length > VALUE_CHARACTERS ? `${value.slice(0, VALUE_CHARACTERS)}…` : value;
    const code = html("code", isChanged ? { class: "changed" } : {}, shown);
    return [key, field, code, moment(ts), expiresAt ? moment(expiresAt) : ""];
  });
  return [
    card(
      [name, html("small", {}, "read every second")],
      table(["Key", "Field", "Value", "Written", "Expires"], rows, "This topic is empty."),
      pager("topic", name, cursor, next),
    ),
  ];
}
