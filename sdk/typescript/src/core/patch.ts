// Patches: snapshots that leave out the parts of a topic that the copy already has.

import type { Cell, Patch } from "../protocol.js";
import { Fnv } from "./fnv.js";

const CELL_OVERHEAD_BYTES = 64;
const PART_BYTES = 1024;
/** A smaller copy is cheap to send whole. */
const FEWEST_PARTS = 8;
const MOST_PARTS = 4096;
const END_OF_TEXT = 0xff;

/** What goes with the version of a copy. A small copy has none. */
export function digests(cells: Cell[]): bigint[] {
  const weigh = ({ key, field, value = "" }: Cell) =>
    CELL_OVERHEAD_BYTES + key.length + field.length + value.length;
  const bytes = cells.reduce((sum, cell) => sum + weigh(cell), 0);
  const parts = Math.min(Math.floor(bytes / PART_BYTES), MOST_PARTS);
  if (parts < FEWEST_PARTS) return [];
  const sums = new BigUint64Array(parts);
  for (const { key, field, ts, expiresAt = 0n, value = "" } of cells) {
    const hash = hashTexts(new Fnv(), key, field);
    const part = hash.low % parts;
    sums[part] =
      (sums[part] ?? 0n) + hashTexts(hash, String(ts), String(expiresAt), value).value ** 2n;
  }
  return [...sums];
}

/** The cells of a copy that the patch does not replace. */
export function kept(cells: Cell[], { parts, changed }: Patch): Cell[] {
  const replaced = new Set(changed);
  return cells.filter(
    ({ key, field }) => !replaced.has(hashTexts(new Fnv(), key, field).low % parts),
  );
}

function hashTexts(hash: Fnv, ...texts: string[]): Fnv {
  for (const text of texts) hash.addText(text).addByte(END_OF_TEXT);
  return hash;
}
