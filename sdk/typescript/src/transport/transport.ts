// What a connection and its transport need of each other.

import type { TidingsError } from "../errors.js";
import type { ServerFrame } from "../protocol.js";

export type TransportName = "websocket" | "webtransport";

export interface Transport {
  name: TransportName;
  send(frame: Uint8Array<ArrayBuffer>): void;
}

export interface Peer {
  /** Closes the transport, or the attempt at one. */
  signal: AbortSignal;
  frameBytes: number;
  /** The topic of the `subscribe` with this id. */
  topicAskedIn(id: number): string | undefined;
  /** Some bytes came. */
  heard(): void;
  receive(frame: ServerFrame): void;
  /** Only once the transport is open. */
  lost(reason: TidingsError): void;
}
