// Renewing many subscriptions in one command, after a reconnection.

import type { Resumed } from "../protocol.js";
import { compareKeys } from "./copy.js";
import { Fnv } from "./fnv.js";
import type { Topic } from "./topic.js";
import type { Command } from "./wire.js";

/** Fewer copies save too little to be worth a second round trip for those that have changed. */
const FEWEST_COPIES = 4;

const utf8 = new TextEncoder();

export interface Held {
  name: string;
  version: string;
  isAskedFor: boolean;
}

/** The copies to name in `resume`, in its order. None if they are too few. */
export function worthResuming(topics: Iterable<Topic>): Held[] {
  const held = [...topics].flatMap(({ name, copy, isAskedFor }) =>
    copy ? { name, version: copy.version, isAskedFor } : [],
  );
  if (held.length < FEWEST_COPIES) return [];
  return held.sort(
    (a, b) => Number(b.isAskedFor) - Number(a.isAskedFor) || compareKeys(a.name, b.name),
  );
}

export function pack(held: Held[]): Command {
  const [steps, endings] = [[] as number[], [] as number[]];
  let last = new Uint8Array();
  for (const { name } of held) {
    const bytes = utf8.encode(name);
    if (bytes.length !== last.length) steps.push(-bytes.length);
    let shared = 0;
    while (shared < bytes.length && bytes[shared] === last[shared]) shared++;
    steps.push(shared);
    endings.push(...bytes.subarray(shared));
    last = bytes;
  }
  const checks = held.map(({ version }) => version.slice(0, 2).padEnd(2, ".")).join("");
  const automatic = held.filter(({ isAskedFor }) => !isAskedFor).length;
  return { case: "resume", value: { steps, endings: Uint8Array.from(endings), checks, automatic } };
}

/** Those that are subscribed and up to date. None if a check matched only by chance. */
export function confirmed(held: Held[], reply: Resumed): Held[] {
  const left = new Set(reply.left);
  const resumed = held.filter((_, place) => !left.has(place));
  const digest = new Fnv().addText(resumed.map(({ version }) => version).join("")).value;
  return digest === reply.digest ? resumed : [];
}
