// The cells behind the other panels, as they change.

import type { Changes } from "../src/index.js";
import { h, show } from "./dom.js";
import { me } from "./game.js";

const LINES = 6;
let lines: { key: string; topic: string; place: string; value: string | undefined }[] = [];
let count = 0;

export function noteChanges({ topic, set, removed }: Changes): void {
  const cell = set.findLast(({ field }) => field !== "rank") ?? removed.at(-1);
  if (!cell) return;
  const short = (name: string) => name.replace(me(), "you").replace(/^(.{18}).{2,}/su, "$1…");
  const place = `${topic.startsWith("chat:") ? "" : short(cell.key)} ${cell.field}`.trim();
  const line = { key: String(++count), topic: short(topic), place, value: cell.value };
  // The board changes so often that it would push out all else.
  const others = lines.filter((old) => !(topic.startsWith("board:") && old.topic === topic));
  lines = [line, ...others].slice(0, LINES);
}

export function drawFeed(): void {
  const items = lines.map(({ key, topic, place, value }) =>
    h("li", { key }, h("b", {}, topic), ` ${place} `, h("span", {}, value ?? "(deleted)")),
  );
  show("feed", ...items);
}
