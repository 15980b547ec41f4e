import type { TidingsError } from "../errors.js";
import type { TransportName } from "../transport/transport.js";
import type { Changes, Hole, TopicCopy } from "./copy.js";

/** What a client tells the game. */
export interface ClientEvents {
  connected: { player: string; transport: TransportName };
  /** The connection ended, or an attempt at one failed. Another attempt follows. */
  disconnected: { reason: TidingsError };
  /** A topic's first state. */
  loaded: TopicCopy;
  /** One update, or the difference that a later snapshot made. */
  changed: Changes;
  /** Follows a `changed` that moved a window past everything that it held. */
  hole: Hole;
  /** The copy may be missing changes until `fresh`. */
  stale: { topic: string };
  fresh: { topic: string };
  /** The server ended a subscription, and its copy is gone. */
  ended: { topic: string; reason: TidingsError };
  /** The client has given up, because it has no token that the server accepts. The last event. */
  failed: { reason: TidingsError };
}

/** Holds events until `deliver`, so that a listener never meets the client halfway through a step. */
export class Events {
  readonly #listeners = new Map<keyof ClientEvents, Set<(event: never) => void>>();
  readonly #queue: [keyof ClientEvents, unknown][] = [];
  #isDelivering = false;

  on<K extends keyof ClientEvents>(name: K, listener: (event: ClientEvents[K]) => void) {
    const listeners = this.#listeners.get(name) ?? new Set();
    this.#listeners.set(name, listeners.add(listener));
    return () => void listeners.delete(listener);
  }

  push<K extends keyof ClientEvents>(name: K, event: ClientEvents[K]): void {
    this.#queue.push([name, event]);
  }

  deliver(): void {
    if (this.#isDelivering) return;
    this.#isDelivering = true;
    for (const [name, event] of this.#queue) {
      for (const listener of [...(this.#listeners.get(name) ?? [])]) {
        try {
          listener(event as never);
        } catch (thrown) {
          // Reported as uncaught, without costing the other listeners their event.
          queueMicrotask(() => {
            throw thrown;
          });
        }
      }
    }
    this.#queue.length = 0;
    this.#isDelivering = false;
  }
}
