// The token in hand, and when to get another.

import { explain, invalid } from "../errors.js";
import type { ClientOptions } from "./options.js";
import { within } from "./timer.js";

/** Tokens refused in a row. At it, the client fails. */
const REFUSALS = 3;

/** Keeps a source that hands out the same dying token from being asked ever faster. */
const SOONEST_RENEWAL_MS = 250;

/**
 * Asked at the start, before each token runs out, and after one is refused. When it throws, it is
 * asked again after a backoff, unless it throws a `TidingsError` that waiting cannot cure.
 */
export type TokenSource = (client: {
  url: string;
  signal: AbortSignal;
}) => string | Promise<string>;

export class Credential {
  /** The last token that the server accepted. */
  accepted: string | undefined;
  /** A token is reused until its renewal is due, so that a restart spares the login service. */
  #inHand: string | undefined;
  #renewAt = Infinity;
  #fetching: Promise<string> | undefined;
  #refusals = 0;

  constructor(
    private readonly source: string | TokenSource,
    private readonly client: { url: string; options: ClientOptions; closed: AbortSignal },
  ) {
    if (typeof source !== "function") checkToken(source);
  }

  get isRenewable(): boolean {
    return typeof this.source === "function";
  }

  async usable(): Promise<string> {
    return (performance.now() < this.#renewAt ? this.#inHand : undefined) ?? this.fetch();
  }

  /** A fetch outlives the connection that began it, and the next one shares it. */
  fetch(): Promise<string> {
    return (this.#fetching ??= this.#ask().finally(() => (this.#fetching = undefined)));
  }

  /** Gives the time until its renewal. */
  accept(token: string, expiresInMs: number): number {
    const wait = Math.max(expiresInMs * (0.6 + 0.2 * Math.random()), SOONEST_RENEWAL_MS);
    [this.accepted, this.#refusals, this.#renewAt] = [token, 0, performance.now() + wait];
    return wait;
  }

  discard(token: string | undefined): void {
    if (token === this.#inHand) this.#inHand = undefined;
  }

  /** The server closed the connection over this token. False if there is no hope of a better one. */
  replace(token: string | undefined): boolean {
    this.discard(token);
    return this.isRenewable && ++this.#refusals < REFUSALS;
  }

  async #ask(): Promise<string> {
    const [source, { url, options, closed }] = [this.source, this.client];
    if (typeof source === "string") return checkToken(source);
    try {
      const token = await within(options.connectTimeoutMs, closed, (signal) =>
        source({ url, signal }),
      );
      this.#renewAt = Infinity;
      return (this.#inHand = checkToken(token));
    } catch (thrown) {
      throw explain("the token source failed", thrown);
    }
  }
}

function checkToken(token: unknown): string {
  if (typeof token === "string") return token.trim();
  throw invalid("token: must be text, or a function that gives text");
}
