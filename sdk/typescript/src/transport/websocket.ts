// The WebSocket transport: one protobuf frame a message.

import { fromBinary } from "@bufbuild/protobuf";
import { explain, unavailable } from "../errors.js";
import { ServerFrameSchema } from "../protocol.js";
import type { Peer, Transport } from "./transport.js";

export async function openWebSocket(url: URL, peer: Peer): Promise<Transport> {
  const socket = await makeSocket(url, peer);
  socket.binaryType = "arraybuffer";
  peer.signal.addEventListener("abort", () => {
    // In Node, `close` would keep the process alive until a silent server had answered.
    if ("terminate" in socket) (socket.terminate as () => void)();
    else socket.close();
  });
  socket.onmessage = ({ data }: MessageEvent<ArrayBuffer>) => {
    peer.heard();
    try {
      peer.receive(fromBinary(ServerFrameSchema, new Uint8Array(data)));
    } catch (thrown) {
      peer.lost(explain("cannot read the server's frame", thrown));
    }
  };
  await new Promise((resolve, reject) => {
    socket.onopen = resolve;
    // Browsers keep the cause to themselves.
    socket.onerror = (event) => {
      const cause = "message" in event && event.message ? `: ${event.message as string}` : "";
      reject(unavailable(`cannot connect to ${url.host}${cause}`));
    };
  });
  socket.onclose = ({ code, reason }) => {
    peer.lost(unavailable(`the connection ended: ${reason || `close code ${code}`}`));
  };
  return { name: "websocket", send: (frame) => socket.send(frame) };
}

async function makeSocket(url: URL, { signal, frameBytes }: Peer): Promise<WebSocket> {
  // Node has had its own only since version 22.
  const library = typeof WebSocket === "undefined" ? await import("ws") : undefined;
  signal.throwIfAborted();
  if (!library) return new WebSocket(url);
  return new library.WebSocket(url, { maxPayload: frameBytes }) as unknown as WebSocket;
}
