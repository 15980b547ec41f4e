// Health, rates and latencies. It keeps reading while other views are shown.

import { Chart } from "./chart.js";
import { drawMap, listHottest, listRouters, reportOf, standing } from "./cluster.js";
import { duration, find, html, quantity, show } from "./dom.js";
import { Reading } from "./metrics.js";

const HERE = "this process";

/** Each chart of latency: its title, its histogram, and which of that one's series. */
const LATENCIES = [
  ["Backend latency", "backend_seconds", ""],
  ["Store write latency", "store_seconds", 'call="write"'],
  ["Fan-out latency", "fanout_seconds", ""],
];

export class Overview {
  /** @type {Reading | undefined} */
  #earlier;
  #writes = new Chart("Writes a second", "whole cluster", ["stored"], quantity);
  #deliveries = new Chart("Deliveries a second", HERE, ["to clients"], quantity);
  #calls = new Chart("Calls a second", HERE, ["from backends", "errors, either port"], quantity);
  #latencies = LATENCIES.map(([title]) => new Chart(title, HERE, ["p50", "p99"], duration));

  /** @param {import("./backend.js").Backend} backend */
  async refresh(backend) {
    try {
      const now = new Reading(await backend.text("metrics"));
      // With no router to ask, this process's own figures matter all the more.
      const [asked] = await Promise.allSettled([backend.json("v1/cluster")]);
      this.#show(now, asked.status === "fulfilled" ? asked.value : undefined);
      if (asked.status === "rejected") throw asked.reason;
    } catch (error) {
      const isDenied = /** @type {{status?: number}} */ (error).status === 403;
      showHealth(isDenied ? "Health not shown to this key" : "Unreachable", isDenied ? "" : "bad");
      throw error;
    }
  }

  /** @param {Reading} now @param {import("./cluster.js").Cluster | undefined} cluster */
  #show(now, cluster) {
    const [earlier, routers] = [this.#earlier, cluster?.routers ?? []];
    this.#earlier = now;
    if (earlier) {
      const writes = routers.reduce((sum, router) => sum + (reportOf(router)?.writeRate ?? 0), 0);
      const rates = (/** @type {string[]} */ ...names) => names.map((it) => now.rate(earlier, it));
      this.#writes.add(now.at, [cluster ? writes : NaN]);
      this.#deliveries.add(now.at, rates("deliveries_total"));
      this.#calls.add(now.at, rates("backend_seconds_count", "refusals_total"));
      for (const [index, [, name, having]] of LATENCIES.entries()) {
        const quantiles = [0.5, 0.99].map((share) => now.quantile(earlier, name, share, having));
        this.#latencies[index].add(now.at, quantiles);
      }
    }
    const charts = [this.#writes, this.#deliveries, this.#calls, ...this.#latencies];
    show(find("#charts"), ...charts.map((chart) => chart.draw()));
    show(find("#tiles"), ...tiles(now));
    show(find("#map"), drawMap(routers));
    show(find("#routers"), listRouters(routers));
    show(find("#hottest"), listHottest(routers));
    find("#list-version").textContent = cluster ? `router list ${cluster.version}` : "";

    const down = routers.filter((router) => standing(router).tone === "bad").length;
    const rose = (/** @type {string} */ name) => earlier && now.rate(earlier, name) > 0;
    if (now.sum("ready") !== 1) showHealth("Not ready", "bad");
    else if (rose("store_errors_total")) showHealth("The store is failing", "bad");
    else if (down > 0) showHealth(`${down} of ${routers.length} routers down`, "bad");
    else if (rose("shed_total")) showHealth("Shedding load", "warn");
    else if (now.sum("stale_topics") > 0) showHealth("Topics are stale", "warn");
    else if (now.sum("keys_file_bad") > 0) showHealth("The keys file is bad", "warn");
    else showHealth("Healthy", "good");
  }
}

/** @param {string} text @param {string} tone */
function showHealth(text, tone) {
  Object.assign(find("#health"), { textContent: text, className: `badge ${tone}` });
}

/** @param {Reading} now */
function tiles(now) {
  const tile = (/** @type {string} */ title, /** @type {string} */ value, tone = "") =>
    html("div", { class: `card ${tone}` }, html("dt", {}, title), html("dd", {}, value));
  const [stale, memory] = [now.sum("stale_topics"), now.sum("process_resident_memory_bytes")];
  const [linked, listed] = [now.sum("routers_linked"), now.sum("routers_listed")];
  return [
    tile("Connections", quantity(now.sum("connections"))),
    tile("Subscriptions", quantity(now.sum("subscriptions"))),
    tile("Topics in memory", quantity(now.sum("replicas"))),
    tile("Stale topics", quantity(stale), stale > 0 ? "warn" : ""),
    tile("Routers linked", `${linked} of ${listed}`, linked < listed ? "bad" : ""),
    tile("Memory", `${Math.round(memory / 2 ** 20) || "–"} MiB`),
  ];
}
