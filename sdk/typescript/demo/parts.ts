// Small pieces that several panels share.

import { h, svg } from "./dom.js";
import { attempt, client, isBot, nameOf } from "./game.js";

const HUES = [172, 262, 28, 205, 335, 95, 48, 232, 300, 5, 145];

const ICONS = {
  bot: "M7 8h10a3 3 0 0 1 3 3v5a3 3 0 0 1-3 3H7a3 3 0 0 1-3-3v-5a3 3 0 0 1 3-3zM12 8V4M9 13v1M15 13v1",
  chat: "M6 5h12a2 2 0 0 1 2 2v7a2 2 0 0 1-2 2h-7l-4 4v-4H6a2 2 0 0 1-2-2V7a2 2 0 0 1 2-2z",
  invite: "M6 21V4h12l-3 4.5 3 4.5H6",
  block: "M12 4a8 8 0 1 0 0 16 8 8 0 0 0 0-16zM6.5 6.5l11 11",
  no: "M7 7l10 10M17 7L7 17",
};

/** The wings, then the hull. */
const SHIPS = new Map<string, [string, string]>([
  ["scout", ["M12 8l7 11-7-2.5L5 19z", "M12 3l3 8-1 7h-4l-1-7z"]],
  ["dart", ["M12 11l6 6v4l-6-4-6 4v-4z", "M12 1l2.2 10-.7 7h-3l-.7-7z"]],
  ["hauler", ["M3 10l2-2 2 2v1h10v-1l2-2 2 2v9h-4v-3H7v3H3z", "M10 4h4l2 3v11H8V7z"]],
  ["manta", ["M12 5l11 8-1 5-5-3-5 3-5-3-5 3-1-5z", "M12 4l2.8 6-1.3 8h-3l-1.3-8z"]],
  ["nova", ["M3 4l3 8 6-2 6 2 3-8 1 11-5 6-5-4-5 4-5-6z", "M12 2l3 9-1.5 7h-3L9 11z"]],
]);

export function ship(name: string): SVGElement | undefined {
  const shape = SHIPS.get(name);
  if (!shape) return undefined;
  return svg(
    `ship ${name}`,
    ["flame", "M10.6 18h2.8L12 23z"],
    ["wings", shape[0]],
    ["hull", shape[1]],
    ["glass", "M12 7.5l1.1 3.5h-2.2z"],
  );
}

export function avatar(player: string): HTMLElement {
  const hash = Array.from(player).reduce((sum, char) => (sum * 33 + char.charCodeAt(0)) % 9973, 0);
  const online = client.friends.presence(player)?.online;
  return h(
    "span",
    {
      class: `avatar ${online === undefined ? "" : online ? "online" : "offline"}`,
      style: { "--hue": HUES[hash % HUES.length] ?? 0 },
    },
    isBot(player) ? icon("bot") : Array.from(nameOf(player))[0]?.toUpperCase(),
  );
}

export function label(player: string): HTMLElement {
  const badge = isBot(player) && h("span", { class: "badge" }, "bot");
  return h("span", { class: "label" }, h("bdi", {}, nameOf(player)), badge);
}

export function button(text: string, act: () => Promise<unknown>, look = ""): HTMLElement {
  return h("button", { key: text, class: look, onclick: () => attempt(act()) }, text);
}

export function iconButton(name: keyof typeof ICONS, title: string, act: () => Promise<unknown>) {
  const onclick = () => attempt(act());
  return h("button", { key: title, class: "quiet", title, onclick }, icon(name));
}

function icon(name: keyof typeof ICONS): SVGElement {
  return svg(`icon ${name}`, ["", ICONS[name]]);
}
