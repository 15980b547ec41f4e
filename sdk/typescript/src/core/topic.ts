// One followed topic: its copy, and whether that is up to date.

import type { TidingsError } from "../errors.js";
import type { Snapshot, Update } from "../protocol.js";
import { Copy, type News, type TopicCopy } from "./copy.js";
import type { Events } from "./events.js";
import { digests } from "./patch.js";

/** Until `following`, snapshots and updates belong to an earlier subscription and are dropped. */
export type Step =
  | { is: "unsent" }
  | { is: "asked"; id: number }
  | { is: "resuming" }
  /** The server is to say whether it still follows the topic for this player. */
  | { is: "offered" }
  /** `owed` counts the frames still needed to catch up. */
  | { is: "following"; owed: number; seq?: bigint };

export class Topic {
  step: Step = { is: "unsent" };
  copy: Copy | undefined;
  /** Whether the game subscribed to it, and whether the server did. Both may have. */
  isAskedFor = false;
  isAutomatic = false;
  /** Whether this connection has a subscription to end. */
  isKnownToServer = false;
  /** What the game was last told. */
  isShownStale = false;
  #isStaleOnServer = false;
  #loading: Promise<TopicCopy> | undefined;
  #waiter: { resolve(copy: TopicCopy): void; reject(reason: TidingsError): void } | undefined;

  constructor(
    readonly name: string,
    private readonly events: Events,
  ) {}

  /** What asks the server for only the changes since the copy. */
  get resumption() {
    const request = { topic: this.name, version: this.copy?.version };
    const parts = digests(this.copy?.cells() ?? []);
    return parts.length > 0 ? { ...request, digests: parts } : request;
  }

  loaded(): Promise<TopicCopy> {
    if (this.copy) return Promise.resolve(this.copy);
    return (this.#loading ??= new Promise((resolve, reject) => {
      this.#waiter = { resolve, reject };
    }));
  }

  /** Says whether a caller was waiting for it. */
  reject(reason: TidingsError): boolean {
    this.#waiter?.reject(reason);
    return this.#waiter !== undefined;
  }

  begin(catchUp: number): void {
    this.#isStaleOnServer = false;
    this.moveTo({ is: "following", owed: this.copy ? catchUp : 1 });
  }

  takeSnapshot(snapshot: Snapshot): void {
    if (this.step.is !== "following") return;
    if (this.copy) {
      this.#report(this.copy.replace(snapshot));
    } else {
      this.copy = new Copy(snapshot);
      this.events.push("loaded", this.copy);
      this.#waiter?.resolve(this.copy);
      this.#waiter = undefined;
    }
    this.moveTo({ is: "following", owed: this.step.owed - 1, seq: snapshot.seq });
  }

  /** False if a frame before it is missing. */
  takeUpdate(update: Update): boolean {
    if (this.step.is !== "following") return true;
    const { owed, seq } = this.step;
    if (!this.copy || (seq !== undefined && update.seq !== seq + 1n)) return false;
    this.#report(this.copy.apply(update));
    this.moveTo({ is: "following", owed: owed - 1, seq: update.seq });
    return true;
  }

  setStaleOnServer(isStale: boolean): void {
    this.#isStaleOnServer = isStale;
    this.moveTo(this.step);
  }

  moveTo(step: Step): void {
    this.step = step;
    const isCaughtUp = step.is === "following" && step.owed <= 0;
    // A topic that is merely on its way is not stale, but one that was stays so until loaded.
    const isBehind = !isCaughtUp && (this.copy !== undefined || this.isShownStale);
    if (this.isShownStale !== (isBehind || this.#isStaleOnServer)) {
      this.isShownStale = !this.isShownStale;
      this.events.push(this.isShownStale ? "stale" : "fresh", { topic: this.name });
    }
  }

  #report({ changes, hole }: News): void {
    if (changes) this.events.push("changed", changes);
    if (hole) this.events.push("hole", hole);
  }
}
