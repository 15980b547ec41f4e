import { invalid } from "../errors.js";
import type { TransportName } from "../transport/transport.js";

/** A client's settings, and its limits with what happens past each. */
export interface ClientOptions {
  /** `auto` tries WebTransport where the runtime and the server have it, then WebSocket. */
  transport: TransportName | "auto";
  /** For tools and servers: the player is not shown as online, and nothing is followed unasked. */
  bare: boolean;
  /** Shown to friends, such as `phone`. */
  device: string;
  /** The ceiling of the first delay before reconnecting. It doubles with each failure. */
  firstBackoffMs: number;
  /** The ceiling doubles no further than this. */
  longestBackoffMs: number;
  /** For a token, a socket and admission. Past it, the attempt fails and another follows. */
  connectTimeoutMs: number;
  /** A call, the wait for a connection included. Past it, the call fails. */
  callTimeoutMs: number;
  /** How long a counter adds up before it is sent. */
  batchMs: number;
  /** Calls under way. Past it, a new one is refused. */
  calls: number;
  /** One command as sent. Past it, the call is refused; the server would close the connection. */
  postBytes: number;
  /** What is held of frames that have not come whole or in turn. Past it, the client reconnects. */
  frameBytes: number;
}

const DEFAULTS: ClientOptions = {
  transport: "auto",
  bare: false,
  device: "",
  firstBackoffMs: 500,
  longestBackoffMs: 15_000,
  connectTimeoutMs: 30_000,
  callTimeoutMs: 30_000,
  batchMs: 1000,
  calls: 1024,
  postBytes: 4 << 20,
  frameBytes: 256 << 20,
};

export function withDefaults(given: Partial<ClientOptions>): ClientOptions {
  const entries = Object.entries<unknown>(given).filter(([, value]) => value !== undefined);
  for (const [name, value] of entries) {
    if (!Object.hasOwn(DEFAULTS, name)) throw invalid(`${name}: is not an option`);
    const type = typeof DEFAULTS[name as keyof ClientOptions];
    if (typeof value !== type) throw invalid(`${name}: must be a ${type}`);
    if (typeof value === "number" && !(value > 0)) throw invalid(`${name}: must be above zero`);
  }
  const options = { ...DEFAULTS, ...Object.fromEntries(entries) };
  if (!["auto", "websocket", "webtransport"].includes(options.transport)) {
    throw invalid("transport: must be auto, websocket or webtransport");
  }
  return options;
}
