// One connection, from asking for a token to its end: admission, heartbeats, renewal and moves.

import { explain, fromWire, type TidingsError, unavailable } from "../errors.js";
import { Connect_Mode as Mode, type Connected, type ServerFrame } from "../protocol.js";
import type { Dialer } from "../transport/dialer.js";
import type { Transport } from "../transport/transport.js";
import type { Calls } from "./calls.js";
import type { Credential } from "./credential.js";
import type { Events } from "./events.js";
import type { ClientOptions } from "./options.js";
import { Backoff } from "./random.js";
import { Timer } from "./timer.js";
import type { Topics } from "./topics.js";
import type { Command, Encoder } from "./wire.js";

/** How long posts under way may delay a move to another proxy. */
const MOVE_GRACE_MS = 2000;

/** For a server that names no heartbeat. */
const DEFAULT_HEARTBEAT_MS = 25_000;

/** A server that is killed sends nothing over UDP. A restarted one answers the next packet. */
const QUIC_PING_MS = 5000;

/** What outlives a connection. */
export interface Parts {
  options: ClientOptions;
  dialer: Dialer;
  credential: Credential;
  encoder: Encoder;
  topics: Topics;
  calls: Calls;
  events: Events;
  /** The heartbeats for which a ping may go unanswered. */
  patience: number;
}

export interface Ending {
  reason: TidingsError;
  /** No other connection could do better. */
  isFinal: boolean;
  lastedMs: number;
  wasAskedToMove: boolean;
}

export class Connection {
  readonly #hangUp = new AbortController();
  /** For admission, and later for a move. */
  readonly #deadline = new Timer();
  readonly #pulse = new Timer();
  readonly #renewal = new Timer();
  readonly #renewalBackoff: Backoff;
  #transport: Transport | undefined;
  #mode = Mode.AUTOMATIC;
  /** The token in force, and the latest command that showed one. */
  #token: string | undefined;
  #shown: { id: number; token: string } | undefined;
  #admittedAt: number | undefined;
  #heartbeatMs = DEFAULT_HEARTBEAT_MS;
  #heardAt = 0;
  #isMoving = false;

  constructor(
    private readonly parts: Parts,
    private readonly onEnd: (ending: Ending) => void,
  ) {
    this.#renewalBackoff = new Backoff(parts.options);
    this.#open().catch((thrown: unknown) => {
      const reason = explain("cannot connect", thrown);
      this.#end(reason, !reason.retryable);
    });
  }

  hangUp(): void {
    this.#hangUp.abort();
    for (const timer of [this.#deadline, this.#pulse, this.#renewal]) timer.clear();
  }

  async #open(): Promise<void> {
    const [{ credential, dialer, options, topics }, { signal }] = [this.parts, this.#hangUp];
    const token = (this.#token = await credential.usable());
    signal.throwIfAborted();
    this.#deadline.set(options.connectTimeoutMs, () => {
      this.#end(unavailable("the server did not admit the client in time"));
    });
    this.#transport = await dialer.dial({
      signal,
      frameBytes: options.frameBytes,
      topicAskedIn: (id) => topics.askedIn(id),
      heard: () => (this.#heardAt = performance.now()),
      receive: (frame) => this.#receive(frame),
      lost: (reason) => this.#end(reason),
    });
    signal.throwIfAborted();
    this.#mode = options.bare ? Mode.BARE : topics.canResume ? Mode.DEFERRED : Mode.AUTOMATIC;
    const value = { token, mode: this.#mode, device: options.device };
    this.#shown = { id: this.#send({ case: "connect", value }), token };
  }

  #send(command: Command): number {
    const { id, bytes } = this.parts.encoder.encode(command);
    this.#transport?.send(bytes);
    return id;
  }

  #receive(frame: ServerFrame): void {
    if (this.#hangUp.signal.aborted) return;
    const [{ id, body }, { calls, events, topics }] = [frame, this.parts];
    if (body.case === "error" && (id === 0 || this.#admittedAt === undefined)) {
      this.#turnedAway(fromWire(body.value));
    } else if (body.case === "reconnect") {
      this.#beginMove();
    } else if (body.case === "pong") {
      this.parts.patience = 1;
      this.#watchSilence();
    } else if (id === this.#shown?.id) {
      this.#judged(this.#shown.token, frame);
    } else {
      topics.receive(frame);
      calls.receive(frame);
    }
    if (this.#isMoving && !calls.awaitsPost) this.#move();
    events.deliver();
  }

  /** The reply to `connect` or `renew`. */
  #judged(token: string, { body }: ServerFrame): void {
    const { credential } = this.parts;
    if (body.case !== "connected" && body.case !== "renewed") {
      credential.discard(token);
      this.#renewIn(this.#renewalBackoff.nextDelay());
      return;
    }
    this.#token = token;
    this.#renewalBackoff.reset();
    this.#renewIn(credential.accept(token, body.value.expiresInMs));
    if (body.case === "connected") this.#admitted(body.value);
  }

  #admitted({ player, heartbeatMs }: Connected): void {
    const [{ calls, dialer, events, topics }, transport] = [this.parts, this.#transport];
    if (!transport) return;
    this.#admittedAt = performance.now();
    this.#deadline.clear();
    this.#heartbeatMs = heartbeatMs || this.#heartbeatMs;
    this.#watchSilence();
    dialer.admitted();
    events.push("connected", { player, transport: transport.name });
    topics.open((command) => this.#send(command), this.#mode === Mode.DEFERRED);
    calls.open(({ bytes }) => transport.send(bytes));
  }

  #renewIn(ms: number): void {
    const [{ credential }, { signal }] = [this.parts, this.#hangUp];
    if (!credential.isRenewable || signal.aborted) return;
    const show = (token: string) => {
      if (signal.aborted) return;
      this.#shown = { id: this.#send({ case: "renew", value: { token } }), token };
    };
    this.#renewal.set(ms, () => {
      credential.fetch().then(show, () => this.#renewIn(this.#renewalBackoff.nextDelay()));
    });
  }

  #watchSilence(): void {
    const { patience } = this.parts;
    const heardAt = this.#heardAt;
    const longestMs = this.#transport?.name === "webtransport" ? QUIC_PING_MS : Infinity;
    const left = heardAt + Math.min(this.#heartbeatMs, longestMs) - performance.now();
    if (left > 0) {
      this.#pulse.set(left, () => this.#watchSilence());
      return;
    }
    this.#send({ case: "ping", value: {} });
    this.#pulse.set(this.#heartbeatMs * patience, () => {
      if (this.#heardAt !== heardAt) {
        this.#watchSilence();
        return;
      }
      // A WebSocket shows nothing of a message until it is whole. The silence may be a large
      // snapshot on a slow network, which would never arrive if each try were as short.
      this.parts.patience = Math.min(patience * 2, 16);
      this.#end(unavailable("the server stopped answering"));
    });
  }

  #turnedAway(reason: TidingsError): void {
    const isOfToken = ["TOKEN_EXPIRED", "UNAUTHENTICATED", "PERMISSION_DENIED"].includes(
      reason.code,
    );
    // Such as a token too large to be read.
    const isOfConnect = this.#admittedAt === undefined && !reason.retryable;
    this.#end(reason, (isOfToken || isOfConnect) && !this.parts.credential.replace(this.#token));
  }

  #beginMove(): void {
    if (this.#isMoving) return;
    this.#isMoving = true;
    this.parts.calls.pause();
    this.#deadline.set(MOVE_GRACE_MS, () => this.#move());
  }

  #move(): void {
    this.#end(unavailable("the server asked the client to move"));
  }

  #end(reason: TidingsError, isFinal = false): void {
    if (this.#hangUp.signal.aborted) return;
    this.hangUp();
    const lastedMs = this.#admittedAt === undefined ? 0 : performance.now() - this.#admittedAt;
    this.onEnd({ reason, isFinal, lastedMs, wasAskedToMove: this.#isMoving });
  }
}
