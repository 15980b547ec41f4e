// Chooses a transport for each attempt.

import { endpoint } from "../address.js";
import { invalid } from "../errors.js";
import type { Peer, Transport, TransportName } from "./transport.js";
import { openWebSocket } from "./websocket.js";
import { openWebTransport } from "./webtransport.js";

/** How long WebTransport may take before WebSocket is tried. Blocked UDP shows only as silence. */
const FALLBACK_MS = 2000;

export class Dialer {
  readonly #socket: URL;
  readonly #offers: URL;
  readonly #choice: TransportName | "auto";
  /** A WebTransport opened but admitted nobody, so the next attempt leaves it out. */
  #isInDoubt = false;

  constructor(url: string, choice: TransportName | "auto") {
    this.#socket = endpoint(url, "ws", "/v1/ws");
    this.#offers = endpoint(url, "http", "/v1/transports");
    const isMissing = typeof WebTransport === "undefined";
    if (isMissing && choice === "webtransport") {
      throw invalid("transport: this runtime has no WebTransport");
    }
    this.#choice = isMissing ? "websocket" : choice;
  }

  async dial(peer: Peer): Promise<Transport> {
    if (this.#choice === "webtransport") return openWebTransport(this.#offers, peer, Infinity);
    const mayTry = this.#choice === "auto" && !this.#isInDoubt;
    const quic = mayTry
      ? await openWebTransport(this.#offers, peer, FALLBACK_MS).catch(() => undefined)
      : undefined;
    this.#isInDoubt = quic !== undefined;
    return quic ?? openWebSocket(this.#socket, peer);
  }

  admitted(): void {
    this.#isInDoubt = false;
  }
}
