// Frames as bytes.

import { create, type MessageInitShape, toBinary } from "@bufbuild/protobuf";
import { ClientFrameSchema, type ServerFrame } from "../protocol.js";

export type Command = NonNullable<MessageInitShape<typeof ClientFrameSchema>["command"]>;
export type Body = ServerFrame["body"];
export type Reply<K extends Body["case"]> = Extract<Body, { case: K }>["value"];

export interface Frame {
  id: number;
  bytes: Uint8Array<ArrayBuffer>;
}

/** Numbers commands for a client's whole life, so that a frame can be sent again as it is. */
export class Encoder {
  #lastId = 0;

  encode(command: Command): Frame {
    const id = (this.#lastId = (this.#lastId % 0xffff_ffff) + 1);
    return { id, bytes: toBinary(ClientFrameSchema, create(ClientFrameSchema, { id, command })) };
  }
}
