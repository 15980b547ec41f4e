// All that concerns one player.

import { badge, card, html, link, moment, note, pager, table } from "./dom.js";

/**
 * @typedef {import("./backend.js").Page} Page
 * @typedef {{seq: string, id?: string, reason?: string, at: string, balances: Record<string, string>,
 *   changes: {currency: string, amount: string}[]}} Entry
 */

const PAGE = { limit: "200" };
const HISTORY_PAGE = { limit: "25", descending: "true" };

/** @type {import("./main.js").View} */
export async function viewPlayer(backend, id, cursor) {
  const wallet = `v1/wallets/${encodeURIComponent(id)}`;
  const topic = (/** @type {string} */ namespace) => `${namespace}:${id}`;
  // The key just before `status`, which the player's own keys could otherwise push off the page.
  const status = { limit: "1", startAfter: "statur\u{10ffff}" };
  const [history, connections, balances, friends, groups] = await Promise.all([
    part(
      "Wallet history",
      backend.json(`${wallet}/history`, { ...HISTORY_PAGE, cursor }),
      (page) => [listHistory(page.entries), pager("player", id, cursor, page.next)],
    ),
    part("Connections", backend.page(topic("player"), status), listConnections),
    part("Balances", backend.json(wallet), ({ balances }) => [
      table(["Currency", "Balance"], Object.entries(balances), "The wallet is empty."),
    ]),
    part("Friends", backend.page(topic("friends"), PAGE), (page) => listFriends(page, id)),
    part("Rooms and teams", backend.page(topic("account"), PAGE), listGroups),
  ]);
  const stack = (/** @type {Node[]} */ ...cards) => html("div", { class: "stack" }, ...cards);
  const columns = [stack(connections, history), stack(balances, friends, groups)];
  return [html("div", { class: "columns" }, ...columns)];
}

/**
 * A key may cover some parts and not others.
 * @type {<T>(title: string, call: Promise<T>, draw: (reply: T) => Node[]) => Promise<Node>}
 */
const part = (title, call, draw) =>
  call.then(
    (reply) => card([title], ...draw(reply)),
    (error) => card([title], html("p", { class: "fault" }, error.message)),
  );

/** @param {Page} page */
function listConnections({ cells }) {
  const status = new Map(
    cells.filter((it) => it.key === "status").map((it) => [it.field, it.value]),
  );
  const rows = [...status]
    .filter(([field]) => field.startsWith("game:"))
    .flatMap(([field, devices]) => devices.split(",").map((it) => [field.slice(5), it]));
  if (rows.length > 0) {
    return [
      table(
        ["Game", "Device", ""],
        rows.map((row) => [...row, badge("online", "good")]),
        "",
      ),
    ];
  }
  const lastSeen = status.get("lastSeen");
  const since = lastSeen ? [" since ", moment(lastSeen)] : [" This player has never connected."];
  return [html("div", {}, badge("offline"), ...since)];
}

/** @param {Page} page @param {string} id */
function listFriends({ cells, next }, id) {
  /** @type {Record<string, string>} */
  const tones = { friend: "good", blocked: "bad" };
  const rows = cells
    .filter(({ field }) => field === "state")
    .map(({ key, value }) => [link("player", key), badge(value, tones[value])]);
  const more = html("p", { class: "note" }, "More in ", link("topic", `friends:${id}`));
  return [table(["Player", "State"], rows, "No friends or requests."), ...(next ? [more] : [])];
}

/** @param {Page} page */
function listGroups({ cells }) {
  const topics = new Set(cells.map(({ key }) => key).filter((key) => /^(chat|team):/.test(key)));
  const links = [...topics].map((topic) => html("div", {}, link("topic", topic)));
  return links.length ? links : [note("In no room or team.")];
}

/** @param {Entry[]} entries */
function listHistory(entries) {
  const rows = entries.map(({ seq, id = "", reason = "", at, changes, balances }) => {
    const amounts = changes.map(({ currency, amount }) => {
      const [tone, sign] = amount.startsWith("-") ? ["bad", ""] : ["good", "+"];
      return html("div", { class: `amount ${tone}` }, `${sign}${amount} ${currency}`);
    });
    const after = Object.entries(balances).map(([name, it]) => html("div", {}, `${it} ${name}`));
    return [seq, moment(at), id, reason, html("div", {}, ...amounts), html("div", {}, ...after)];
  });
  return table(["#", "Time", "Operation", "Reason", "Change", "Balance"], rows, "No operations.");
}
