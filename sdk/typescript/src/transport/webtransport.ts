// The WebTransport transport: frames on one stream, and each large snapshot on its own.

import { fromBinary } from "@bufbuild/protobuf";
import { base64Decode } from "@bufbuild/protobuf/wire";
import { within } from "../core/timer.js";
import { explain, unavailable } from "../errors.js";
import { ServerFrameSchema } from "../protocol.js";
import { Asides } from "./asides.js";
import { ByteQueue } from "./bytes.js";
import type { Peer, Transport } from "./transport.js";

type Bytes = ReadableStream<Uint8Array>;

interface Offers {
  webTransport?: { port: number; certificateHash?: string };
}

export async function openWebTransport(offers: URL, peer: Peer, ms: number): Promise<Transport> {
  const [session, stream] = await within(ms, peer.signal, (signal) => open(offers, signal));
  const [writer, reader] = [stream.writable.getWriter(), new Reader(peer)];
  peer.signal.addEventListener("abort", () => session.close());
  if (peer.signal.aborted) session.close();
  reader.watch(reader.readFrames(stream.readable as Bytes));
  // If the session ends, the main stream tells why, after any last frames.
  void reader.acceptAsides(session.incomingUnidirectionalStreams as ReadableStream<Bytes>);
  const send = (frame: Uint8Array) => {
    const bytes = new Uint8Array(4 + frame.length);
    new DataView(bytes.buffer).setUint32(0, frame.length);
    bytes.set(frame, 4);
    writer.write(bytes).catch(ignore);
  };
  return { name: "webtransport", send };
}

/** The offer is asked for each time, since a generated certificate changes with the server. */
async function open(offers: URL, signal: AbortSignal) {
  const reply = await fetch(offers, { signal, cache: "no-store" });
  const { webTransport: offer } = (await reply.json()) as Offers;
  if (!offer) throw unavailable("the server offers no WebTransport");
  const hashes = offer.certificateHash ? [new Uint8Array(base64Decode(offer.certificateHash))] : [];
  const session = new WebTransport(`https://${offers.hostname}:${offer.port}/v1/wt`, {
    serverCertificateHashes: hashes.map((value) => ({ algorithm: "sha-256", value })),
  });
  session.closed.catch(ignore);
  signal.addEventListener("abort", () => session.close());
  await session.ready;
  return [session, await session.createBidirectionalStream()] as const;
}

class Reader {
  readonly #asides: Asides;
  /** Of the snapshots that are still arriving. */
  #partialBytes = 0;

  constructor(private readonly peer: Peer) {
    this.#asides = new Asides(peer);
  }

  watch(work: Promise<void>): void {
    work.catch((thrown: unknown) => this.peer.lost(explain("the connection ended", thrown)));
  }

  async readFrames(stream: Bytes): Promise<void> {
    const queue = new ByteQueue();
    let length: number | undefined;
    await each(stream, (chunk) => {
      this.#take(queue, chunk);
      while (queue.length >= (length ?? 4)) {
        if (length === undefined) {
          length = queue.takeView(4).getUint32(0);
        } else {
          this.#asides.inTurn(fromBinary(ServerFrameSchema, queue.take(length)), length);
          length = undefined;
        }
      }
    });
    throw unavailable("the connection ended: the server closed it");
  }

  async acceptAsides(streams: ReadableStream<Bytes>): Promise<void> {
    await each(streams, (stream) => this.watch(this.#readAside(stream))).catch(ignore);
  }

  async #readAside(stream: Bytes): Promise<void> {
    const queue = new ByteQueue();
    await each(stream, (chunk) => {
      this.#take(queue, chunk);
      this.#partialBytes += chunk.length;
    });
    const { length } = queue;
    this.#partialBytes -= length;
    const number = queue.takeView(8).getBigUint64(0);
    this.#asides.arrived(number, fromBinary(ServerFrameSchema, queue.take(length - 8)), length);
  }

  #take(queue: ByteQueue, chunk: Uint8Array): void {
    this.peer.heard();
    queue.push(chunk);
    const held = Math.max(queue.length, this.#partialBytes) + this.#asides.heldBytes;
    if (held > this.peer.frameBytes) throw unavailable("the server's frames passed frameBytes");
  }
}

/** Not every browser can iterate over a stream. */
async function each<T>(stream: ReadableStream<T>, take: (chunk: T) => void): Promise<void> {
  const reader = stream.getReader();
  for (let next = await reader.read(); !next.done; next = await reader.read()) take(next.value);
}

function ignore(): void {}
