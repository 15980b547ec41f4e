// The player's client, and what every panel needs of it.

import { Client, type ClientOptions, deviceLogin, deviceSecret } from "../src/index.js";
import { byId } from "./dom.js";

export const LOBBY = "lobby";

export const setup = (await (await fetch("setup.json")).json()) as {
  server: string;
  ships: { name: string; price: number }[];
};

const transport = new URLSearchParams(location.search).get("transport") ?? "auto";

/** Each tab has its own `sessionStorage`, and so its own account. A game would use `localStorage`. */
export const client = new Client(
  setup.server,
  deviceLogin({ game: "starfall", deviceSecret: deviceSecret(sessionStorage) }),
  { transport: transport as ClientOptions["transport"], batchMs: 300, longestBackoffMs: 3000 },
);

export function me(): string {
  return client.player ?? "";
}

export function isBot(player: string): boolean {
  return player.startsWith("bot-");
}

const lookedUp = new Set<string>();

/** The first look subscribes to the player's profile, and the page is drawn again once it comes. */
export function nameOf(player: string): string {
  if (player && !lookedUp.has(player)) {
    lookedUp.add(player);
    attempt(client.subscribe(`profile:${player}`));
  }
  return client.topic(`profile:${player}`)?.value("card", "name") ?? "…";
}

/** Known of friends and teammates. */
export function shipOf(player: string): string {
  return client.topic(`player:${player}`)?.value("loadout", "ship") ?? "scout";
}

/** Calls the demo's backend, which learns from the token who is asking. */
export async function callBackend(path: string, body: object = {}): Promise<void> {
  const reply = await fetch(path, {
    method: "POST",
    headers: { authorization: `Bearer ${client.token ?? ""}`, "content-type": "application/json" },
    body: JSON.stringify(body),
  });
  if (reply.ok) return;
  throw new Error(((await reply.json()) as { error: { message: string } }).error.message);
}

let toastTimer: number | undefined;

/** Shows a failure to the player. */
export function attempt(work: Promise<unknown>): void {
  work.catch((error: unknown) => {
    const toast = byId("toast");
    toast.textContent = error instanceof Error ? error.message : String(error);
    toast.hidden = false;
    clearTimeout(toastTimer);
    toastTimer = window.setTimeout(() => (toast.hidden = true), 4000);
  });
}

const painters: (() => void)[] = [];
let isDue = false;

export function onRedraw(...added: (() => void)[]): void {
  painters.push(...added);
}

/** The panels keep no state of the game: each is drawn from the client's copies. */
export function redraw(): void {
  if (isDue) return;
  isDue = true;
  requestAnimationFrame(() => {
    isDue = false;
    for (const paint of painters) paint();
  });
}
