// A client's copy of one topic. The server has done the merging, so cells apply as given.

import { type Cell, Scope, type Snapshot, type Update } from "../protocol.js";
import { kept } from "./patch.js";

/** A topic's live cells, or its window's. It changes in place as updates come. */
export interface TopicCopy {
  readonly topic: string;
  /** Set when there are keys below the window: those that sort before this. */
  readonly windowStart: string | undefined;
  value(key: string, field: string): string | undefined;
  cell(key: string, field: string): Cell | undefined;
  /** In the server's order. */
  keys(): readonly string[];
  /** One key's cells, in field order. */
  fields(key: string): Cell[];
  /** In (key, field) order. */
  cells(): Cell[];
}

/** Changes that were applied together. To mirror them, take the lists in this order. */
export interface Changes {
  topic: string;
  /**
   * Deletions that concern only pages read from below the window. Each covers a field, a key or
   * the topic, as its `scope` says, and only cells whose `ts` is not greater than its own.
   */
  deletedBelow: Cell[];
  /** Cells that were deleted or expired. */
  removed: Cell[];
  /** New cells and new values. */
  set: Cell[];
  /** Keys that left the window. They still exist on the server. */
  slidOut: string[];
  /** Whether there are now keys below the window. */
  more: boolean;
}

/** Keys that the client was never sent may lie between `after` and `before`. */
export interface Hole {
  topic: string;
  /** The greatest key that the copy held, if it held any. */
  after: string | undefined;
  /** Where the window now starts. */
  before: string;
}

/** Each is left out if there is nothing to tell. */
export interface News {
  changes?: Changes;
  hole?: Hole;
}

/** The server's order, which is that of UTF-8 bytes. JavaScript's `<` differs above U+D7FF. */
export function compareKeys(a: string, b: string): number {
  let at = 0;
  while (at < a.length && a.charCodeAt(at) === b.charCodeAt(at)) at++;
  return (a.codePointAt(at) ?? -1) - (b.codePointAt(at) ?? -1);
}

export class Copy implements TopicCopy {
  readonly topic: string;
  version: string;
  windowStart: string | undefined;
  #keys = new Map<string, Map<string, Cell>>();
  /** Made when asked for, and dropped when a key comes or goes. */
  #sorted: string[] | undefined;

  constructor(snapshot: Snapshot) {
    ({ topic: this.topic, version: this.version, windowStart: this.windowStart } = snapshot);
    for (const cell of snapshot.cells) this.#insert(cell);
  }

  value(key: string, field: string): string | undefined {
    return this.cell(key, field)?.value;
  }

  cell(key: string, field: string): Cell | undefined {
    return this.#keys.get(key)?.get(field);
  }

  keys(): readonly string[] {
    return (this.#sorted ??= [...this.#keys.keys()].sort(compareKeys));
  }

  fields(key: string): Cell[] {
    return [...(this.#keys.get(key)?.values() ?? [])].sort((a, b) => compareKeys(a.field, b.field));
  }

  cells(): Cell[] {
    return this.keys().flatMap((key) => this.fields(key));
  }

  apply(update: Update): News {
    const [hole, changes] = [this.#holeBefore(update.windowStart), noChanges(update)];
    for (const cell of update.cells) {
      if (!cell.delete) {
        this.#insert(cell);
        changes.set.push(cell);
      } else {
        const wasHeld = cell.scope === Scope.FIELD && this.#remove(cell);
        (wasHeld ? changes.removed : changes.deletedBelow).push(cell);
      }
    }
    changes.slidOut = this.#keysBefore(update.windowStart);
    for (const key of changes.slidOut) this.#removeKey(key);
    return this.#conclude(update, changes, hole);
  }

  /** As `apply`, for the difference that the snapshot makes. */
  replace(snapshot: Snapshot): News {
    const [hole, changes] = [this.#holeBefore(snapshot.windowStart), noChanges(snapshot)];
    const next = new Copy(snapshot);
    for (const cell of snapshot.patch ? kept(this.cells(), snapshot.patch) : []) next.#insert(cell);
    changes.slidOut = this.#keysBefore(snapshot.windowStart);
    changes.removed = this.keys()
      .slice(changes.slidOut.length)
      .flatMap((key) => this.fields(key))
      .filter(({ key, field }) => !next.cell(key, field))
      .map((cell) => ({ ...cell, value: undefined, expiresAt: undefined, delete: true }));
    changes.set = snapshot.cells.filter((cell) => !isSame(cell, this.cell(cell.key, cell.field)));
    [this.#keys, this.#sorted] = [next.#keys, undefined];
    return this.#conclude(snapshot, changes, hole);
  }

  #conclude(frame: Snapshot | Update, changes: Changes, hole: Hole | undefined): News {
    const { deletedBelow, removed, set, slidOut, more } = changes;
    const count = deletedBelow.length + removed.length + set.length + slidOut.length;
    const hadMore = this.windowStart !== undefined;
    ({ version: this.version, windowStart: this.windowStart } = frame);
    return { changes: count > 0 || more !== hadMore ? changes : undefined, hole };
  }

  #holeBefore(before: string | undefined): Hole | undefined {
    if (before === undefined) return undefined;
    const after = this.keys().at(-1);
    const isApart = compareKeys(after ?? this.windowStart ?? "", before) < 0;
    return isApart ? { topic: this.topic, after, before } : undefined;
  }

  #keysBefore(start: string | undefined): string[] {
    return start === undefined ? [] : this.keys().filter((key) => compareKeys(key, start) < 0);
  }

  #insert(cell: Cell): void {
    const fields = this.#keys.get(cell.key) ?? new Map<string, Cell>();
    if (fields.size === 0) this.#sorted = undefined;
    this.#keys.set(cell.key, fields.set(cell.field, cell));
  }

  #remove({ key, field }: Cell): boolean {
    const fields = this.#keys.get(key);
    const wasHeld = fields?.delete(field) ?? false;
    if (fields?.size === 0) this.#removeKey(key);
    return wasHeld;
  }

  #removeKey(key: string): void {
    this.#keys.delete(key);
    this.#sorted = undefined;
  }
}

function noChanges({ topic, windowStart }: Snapshot | Update): Changes {
  const more = windowStart !== undefined;
  return { topic, deletedBelow: [], removed: [], set: [], slidOut: [], more };
}

function isSame(a: Cell, b: Cell | undefined): boolean {
  return a.ts === b?.ts && a.value === b.value && a.expiresAt === b.expiresAt;
}
