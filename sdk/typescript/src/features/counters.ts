// The player's counters. Additions are summed, and sent as one increment.

import { Backoff, randomText } from "../core/random.js";
import type { Session } from "../core/session.js";
import { invalid, TidingsError, unavailable } from "../errors.js";
import type { IncrementResult } from "../protocol.js";

/** How long an increment is sent again. By default the server remembers its id twice as long. */
const PERSISTENCE_MS = 5 * 60_000;

export interface CounterState {
  points: bigint;
  level: number;
  /** What is left of a daily limit. While it is absent, all of it is. */
  allowance?: bigint;
}

interface Batch {
  amount: bigint;
  result: Promise<IncrementResult>;
}

export class Counters {
  /** Each counter's batch that still takes additions, and its latest batch. */
  readonly #open = new Map<string, Batch>();
  readonly #latest = new Map<string, Promise<unknown>>();
  readonly #sleepers = new Set<() => void>();

  constructor(private readonly session: Session) {
    session.closed.addEventListener("abort", () => this.#wake());
  }

  get(counter: string): CounterState | undefined {
    return this.list().get(counter);
  }

  /** By name. */
  list(): Map<string, CounterState> {
    const copy = this.session.own("counter");
    const states = copy?.keys().map((name) => {
      const fields = ["points", "level", "allowance"];
      const [points = 0, level = 0, left] = fields.map((field) => copy.value(name, field));
      const allowance = left === undefined ? undefined : BigInt(left);
      return [name, { points: BigInt(points), level: Number(level), allowance }] as const;
    });
    return new Map(states);
  }

  /** Gives the answer to the batch that it became part of. After five minutes it gives up. */
  add(counter: string, amount: number | bigint = 1): Promise<IncrementResult> {
    if (!(typeof amount === "bigint" || Number.isSafeInteger(amount)) || amount < 1) {
      return Promise.reject(invalid("amount: must be a whole number above zero"));
    }
    const batch = this.#open.get(counter) ?? this.#begin(counter);
    batch.amount += BigInt(amount);
    return batch.result;
  }

  /** Sends what has been added, and settles once that is answered. Await it before `close`. */
  async flush(): Promise<void> {
    this.#wake();
    await Promise.all(this.#latest.values());
  }

  /** One batch of a counter is under way at a time, so an outage piles up no calls. */
  #begin(counter: string): Batch {
    const due = Promise.allSettled([
      this.#latest.get(counter),
      this.#sleep(this.session.options.batchMs),
    ]);
    const result = due
      .then(() => {
        this.#open.delete(counter);
        return this.#send(counter, batch.amount);
      })
      .finally(() => {
        if (this.#latest.get(counter) === result) this.#latest.delete(counter);
      });
    const batch: Batch = { amount: 0n, result };
    this.#open.set(counter, batch);
    this.#latest.set(counter, result);
    return batch;
  }

  async #send(counter: string, amount: bigint): Promise<IncrementResult> {
    const value = { increments: [{ id: randomText(), counter, amount }] };
    const [backoff, until] = [new Backoff(this.session.options), Date.now() + PERSISTENCE_MS];
    for (;;) {
      try {
        const reply = await this.session.ask({ case: "increment", value }, "incremented");
        if (!reply.results[0]) throw unavailable("the server gave no result");
        return reply.results[0];
      } catch (thrown) {
        if (!(thrown instanceof TidingsError && thrown.retryable)) throw thrown;
        await this.#sleep(thrown.retryAfterMs + backoff.nextDelay());
        if (Date.now() > until || this.session.closed.aborted) throw thrown;
      }
    }
  }

  #sleep(ms: number): Promise<void> {
    return new Promise((resolve) => {
      const wake = () => {
        clearTimeout(timer);
        this.#sleepers.delete(wake);
        resolve();
      };
      const timer = setTimeout(wake, this.session.closed.aborted ? 0 : ms);
      this.#sleepers.add(wake);
    });
  }

  #wake(): void {
    for (const wake of this.#sleepers) wake();
  }
}
