// The cluster's routers: as a map, as a table, and their hottest topics.

import { badge, html, link, quantity, svg, table } from "./dom.js";

/**
 * @typedef {{topic: string, writeRate?: number}} HotTopic
 * @typedef {{release: string, links: number, topics: number, writeRate: number,
 *   hottest: HotTopic[]}} Report
 * @typedef {{name: string, state: string, leaseMs: number, report?: Report}} Router
 * @typedef {{version: string, routers: Router[]}} Cluster
 */

const [WIDTH, NODE_WIDTH, NODE_HEIGHT, ROW] = [820, 200, 48, 60];
const HOTTEST = 10;

/** A dead router's last report says nothing of the present. @param {Router} router */
export const reportOf = (router) => (router.leaseMs > 0 ? router.report : undefined);

/** @param {Router} router */
export function standing({ state, leaseMs }) {
  if (leaseMs === 0 || state === "LAPSED") return { text: "down", tone: "bad" };
  return { text: state.toLowerCase(), tone: state === "ACTIVE" ? "good" : "warn" };
}

/** @param {Router[]} routers */
export function drawMap(routers) {
  const middle = (Math.max(routers.length, 1) * ROW) / 2;
  const [left, centre, right] = [1, (WIDTH - NODE_WIDTH) / 2, WIDTH - NODE_WIDTH - 1];
  const links = Math.max(0, ...routers.map((router) => reportOf(router)?.links ?? 0));
  const isEmbedded = routers[0]?.name === "embedded";
  return svg(
    "svg",
    { viewBox: `0 0 ${WIDTH} ${2 * middle}`, role: "img", "aria-label": "Cluster map" },
    ...routers.flatMap((router, index) => {
      const [y, { text, tone }] = [(index + 0.5) * ROW, standing(router)];
      const load = `${text} · ${quantity(reportOf(router)?.writeRate ?? NaN)} writes/s`;
      return [
        edge(left + NODE_WIDTH, middle, centre, y, tone),
        edge(centre + NODE_WIDTH, y, right, middle, tone),
        node(centre, y, isEmbedded ? "Router" : router.name, load, tone),
      ];
    }),
    node(left, middle, "Proxies and API servers", `${links} linked`),
    node(right, middle, "Store", isEmbedded ? "embedded" : "CQL database"),
  );
}

/** @param {Router[]} routers */
export function listRouters(routers) {
  const rows = routers.map((router) => {
    const [report, { text, tone }] = [reportOf(router), standing(router)];
    const counts = [report?.links, report?.topics, report?.writeRate];
    const lease = `${(router.leaseMs / 1000).toFixed(1)} s`;
    const about = [router.name, badge(text, tone), lease, router.report?.release ?? "–"];
    return [...about, ...counts.map((count) => quantity(count ?? NaN))];
  });
  const heads = ["Router", "State", "Lease", "Release", "Links", "Followed topics", "Writes/s"];
  return table(heads, rows, "No router is listed.");
}

/** @param {Router[]} routers */
export function listHottest(routers) {
  /** @type {Map<string, number>} */
  const rates = new Map();
  for (const { topic, writeRate = 0 } of routers.flatMap((it) => reportOf(it)?.hottest ?? [])) {
    rates.set(topic, (rates.get(topic) ?? 0) + writeRate);
  }
  const ranked = [...rates].sort(([, a], [, b]) => b - a).slice(0, HOTTEST);
  const rows = ranked.map(([topic, rate]) => [
    link("topic", topic),
    html("progress", { value: rate, max: ranked[0][1] }),
    quantity(rate),
  ]);
  return table(["Topic", "", "Rate"], rows, "Nothing was written in the last few seconds.");
}

/** @type {(x: number, y: number, name: string, detail: string, tone?: string) => SVGElement} */
const node = (x, y, name, detail, tone = "") =>
  svg(
    "g",
    { class: `node ${tone}`, transform: `translate(${x} ${y - NODE_HEIGHT / 2})` },
    svg("rect", { width: NODE_WIDTH, height: NODE_HEIGHT, rx: 9 }),
    svg("text", { class: "name", x: NODE_WIDTH / 2, y: 21 }, name),
    svg("text", { x: NODE_WIDTH / 2, y: 37 }, detail),
  );

/** @type {(x1: number, y1: number, x2: number, y2: number, tone: string) => SVGElement} */
function edge(x1, y1, x2, y2, tone) {
  const bend = (x1 + x2) / 2;
  const d = `M${x1} ${y1}C${bend} ${y1} ${bend} ${y2} ${x2} ${y2}`;
  return svg("path", { class: `edge ${tone}`, d });
}
