// The 64-bit FNV-1a hash, in two halves, since a BigInt for each byte is slow.

const utf8 = new TextEncoder();

export class Fnv {
  #high = 0xcbf2_9ce4;
  low = 0x8422_2325;

  get value(): bigint {
    return (BigInt(this.#high) << 32n) | BigInt(this.low);
  }

  addText(text: string): this {
    let at = 0;
    // Encoding a short text costs more than hashing it, and most are ASCII.
    while (text.charCodeAt(at) < 0x80) this.addByte(text.charCodeAt(at++));
    if (at < text.length) for (const byte of utf8.encode(text.slice(at))) this.addByte(byte);
    return this;
  }

  /** The prime is 2^40 + 0x1b3. */
  addByte(byte: number): this {
    const low = (this.low ^ byte) >>> 0;
    const carry = Math.floor((low * 0x1b3) / 2 ** 32);
    this.#high = (Math.imul(this.#high, 0x1b3) + (low << 8) + carry) >>> 0;
    this.low = Math.imul(low, 0x1b3) >>> 0;
    return this;
  }
}
