// Puts snapshots that came on their own streams back in their topics' order.

import type { ServerFrame } from "../protocol.js";
import type { Peer } from "./transport.js";

interface Held {
  frame: ServerFrame;
  bytes: number;
}

export class Asides {
  heldBytes = 0;
  /** Each begins with the `aside` whose snapshot is awaited. */
  readonly #queues = new Map<string, Held[]>();
  /** Snapshots that came before their turn, by number. */
  readonly #early = new Map<bigint, Held>();

  constructor(private readonly peer: Pick<Peer, "receive" | "topicAskedIn">) {}

  /** A frame of the main stream. */
  inTurn(frame: ServerFrame, bytes: number): void {
    const topic = this.#topicOf(frame);
    const queue = topic === undefined ? undefined : this.#queues.get(topic);
    if (queue) {
      queue.push(this.#hold(frame, bytes));
    } else if (frame.body.case === "aside") {
      this.#release(frame.body.value.topic, [this.#hold(frame, bytes)]);
    } else {
      this.peer.receive(frame);
    }
  }

  /** A frame that came on its own stream. */
  arrived(number: bigint, frame: ServerFrame, bytes: number): void {
    this.#early.set(number, this.#hold(frame, bytes));
    const topic = this.#topicOf(frame) ?? "";
    this.#release(topic, this.#queues.get(topic) ?? []);
  }

  #release(topic: string, queue: Held[]): void {
    this.#queues.delete(topic);
    for (const [index, held] of queue.entries()) {
      let { frame } = held;
      if (frame.body.case === "aside") {
        const snapshot = this.#early.get(frame.body.value.number);
        if (!snapshot) {
          this.#queues.set(topic, queue.slice(index));
          return;
        }
        this.#early.delete(frame.body.value.number);
        this.heldBytes -= snapshot.bytes;
        ({ frame } = snapshot);
      }
      this.heldBytes -= held.bytes;
      this.peer.receive(frame);
    }
  }

  #hold(frame: ServerFrame, bytes: number): Held {
    this.heldBytes += bytes;
    return { frame, bytes };
  }

  #topicOf({ id, body: { value } }: ServerFrame): string | undefined {
    return value && "topic" in value ? value.topic : this.peer.topicAskedIn(id);
  }
}
