// HTTP requests to the backend port: the key, timeouts, errors and retries.

import http, { type IncomingMessage } from "node:http";
import https from "node:https";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { fromJsonString, type JsonValue } from "@bufbuild/protobuf";
import { Backoff } from "../core/random.js";
import { fromWire, invalid, messageOf, TidingsError, unavailable } from "../errors.js";
import { ErrorReplySchema } from "../protocol.js";
import type { BackendOptions } from "./options.js";
import type { HttpRequest } from "./route.js";

/** Node fires a longer timer at once. */
const LONGEST_TIMER_MS = 2 ** 31 - 1;

export interface SendOptions {
  signal?: AbortSignal;
  retryForMs?: number;
  /** How long the server was asked to hold the request. */
  waitMs: number;
}

export class Port {
  readonly #base: string;
  readonly #authorization: string;

  constructor(
    url: string,
    apiKey: string,
    private readonly options: BackendOptions,
  ) {
    // Neither is quoted, since each may hold a secret.
    if (!/^https?:\/\/[^@?#]+$/.test(url) || !URL.canParse(url)) {
      throw invalid("url: must look like http://HOST:PORT or https://HOST");
    }
    if (typeof apiKey !== "string" || !/^[ -~]+$/.test(apiKey.trim())) {
      throw invalid("api key: is empty, or holds a character that a header cannot");
    }
    this.#base = url.replace(/\/$/, "");
    this.#authorization = `Bearer ${apiKey.trim()}`;
  }

  /** Every attempt has the same bytes, and so the same ids. */
  async send(request: HttpRequest, options: SendOptions): Promise<JsonValue> {
    const { signal, retryForMs = this.options.retryForMs } = options;
    const deadline = performance.now() + retryForMs;
    const backoff = new Backoff(this.options);
    for (;;) {
      try {
        return await this.#attempt(request, options);
      } catch (error) {
        signal?.throwIfAborted();
        if (!(error instanceof TidingsError && error.retryable)) throw error;
        const delay = error.retryAfterMs + backoff.nextDelay();
        if (!(performance.now() + delay <= deadline)) throw error;
        this.options.onRetry(error);
        await sleep(delay, undefined, { signal }).catch(() => signal?.throwIfAborted());
      }
    }
  }

  async #attempt(request: HttpRequest, { signal, waitMs }: SendOptions): Promise<JsonValue> {
    signal?.throwIfAborted();
    // `AbortSignal.any` would leak into a signal that lasts, as a follower's does.
    const stop = new AbortController();
    const abort = () => stop.abort(new Error("no reply came in time"));
    const timer = setTimeout(abort, Math.min(this.options.attemptMs + waitMs, LONGEST_TIMER_MS));
    signal?.addEventListener("abort", abort);
    try {
      const reply = await this.#exchange(request, stop.signal);
      return readReply(reply, await text(reply));
    } catch (thrown) {
      if (thrown instanceof TidingsError) throw thrown;
      const cause: unknown = stop.signal.aborted ? stop.signal.reason : thrown;
      throw unavailable(`cannot reach ${this.#base}: ${messageOf(cause)}`);
    } finally {
      clearTimeout(timer);
      signal?.removeEventListener("abort", abort);
    }
  }

  /** Not by `fetch`, which takes longer for a small call than the server does. */
  #exchange({ verb, path, body }: HttpRequest, signal: AbortSignal): Promise<IncomingMessage> {
    const { request } = this.#base.startsWith("https:") ? https : http;
    const headers = { authorization: this.#authorization, "content-type": "application/json" };
    return new Promise((resolve, reject) => {
      request(this.#base + path, { method: verb, headers, signal }, resolve)
        .on("error", reject)
        .end(body);
    });
  }
}

function readReply({ statusCode: status = 0, headers }: IncomingMessage, text: string): JsonValue {
  try {
    if (status >= 200 && status < 300) return JSON.parse(text) as JsonValue;
    const { error } = fromJsonString(ErrorReplySchema, text, { ignoreUnknownFields: true });
    if (error) throw fromWire(error);
  } catch (thrown) {
    if (thrown instanceof TidingsError) throw thrown;
  }
  // A load balancer answered, or some other server. The text is left out: it may echo the key.
  const message = `the answer, HTTP ${status}, is not from the backend port`;
  if (status < 500 && status !== 408 && status !== 429) throw invalid(`url: ${message}`);
  const seconds = Number(headers["retry-after"]);
  throw new TidingsError("UNAVAILABLE", message, seconds > 0 ? Math.min(seconds, 3600) * 1000 : 0);
}
