/** A stream's unread bytes. They are copied only when what is taken spans several chunks. */
export class ByteQueue {
  length = 0;
  #chunks: Uint8Array[] = [];

  push(chunk: Uint8Array): void {
    this.#chunks.push(chunk);
    this.length += chunk.length;
  }

  take(count: number): Uint8Array {
    if (count > this.length) throw new Error("a stream ended too soon");
    let [whole = new Uint8Array()] = this.#chunks;
    if (this.#chunks.length > 1) {
      whole = new Uint8Array(this.length);
      let at = 0;
      for (const chunk of this.#chunks) {
        whole.set(chunk, at);
        at += chunk.length;
      }
    }
    this.length -= count;
    this.#chunks = this.length > 0 ? [whole.subarray(count)] : [];
    return whole.subarray(0, count);
  }

  takeView(count: number): DataView {
    const { buffer, byteOffset } = this.take(count);
    return new DataView(buffer, byteOffset, count);
  }
}
