// A clicker, and the leaderboard that its counter feeds.

import type { Standing } from "../src/index.js";
import { byId, h, show } from "./dom.js";
import { attempt, client, me, redraw } from "./game.js";
import { label } from "./parts.js";

const COUNTER = "stardust";
const SHOWN = 8;

/** Clicks show at once, though they are sent in batches. */
let expected = 0n;
let unanswered = 0;

byId("asteroid").onclick = () => {
  expected = points() + 1n;
  unanswered++;
  const settle = () => {
    if (--unanswered === 0) expected = 0n;
  };
  attempt(client.counters.add(COUNTER).finally(() => setTimeout(settle, 1000)));
  const spark = h("i", { style: { "--drift": `${Math.random() * 80 - 40}px` } }, "+1");
  spark.onanimationend = () => spark.remove();
  byId("asteroid").append(spark);
  redraw();
};

export function drawMining(): void {
  const top = client.boards.top("miners");
  const own = top.find(({ player }) => player === me());
  const level = `Level ${client.counters.get(COUNTER)?.level ?? 0}`;
  show(
    "haul",
    h("strong", {}, points().toLocaleString()),
    h("span", {}, own ? `${level} · Rank ${own.rank}` : level),
    h("small", {}, "Click the asteroid."),
  );
  const rows = own && own.rank > SHOWN ? [...top.slice(0, SHOWN - 1), own] : top.slice(0, SHOWN);
  show("board", ...rows.map((standing) => row(standing, top[0]?.score ?? 1n)));
}

function points(): bigint {
  const stored = client.counters.get(COUNTER)?.points ?? 0n;
  return stored > expected ? stored : expected;
}

function row({ rank, player, score }: Standing, best: bigint): HTMLElement {
  const style = { "--share": Number(score) / Number(best) };
  return h(
    "li",
    { key: player, class: player === me() ? "own" : "", style },
    h("span", { class: "rank" }, String(rank)),
    label(player),
    h("b", {}, score.toLocaleString()),
  );
}
