/** A longer timeout would fire at once. */
const LONGEST_MS = 2 ** 31 - 1;

/** One timeout, which a later `set` replaces. */
export class Timer {
  #handle: ReturnType<typeof setTimeout> | undefined;

  get isSet(): boolean {
    return this.#handle !== undefined;
  }

  set(ms: number, action: () => void): void {
    this.clear();
    this.#handle = setTimeout(
      () => {
        this.#handle = undefined;
        action();
      },
      Math.min(ms, LONGEST_MS),
    );
  }

  clear(): void {
    clearTimeout(this.#handle);
    this.#handle = undefined;
  }
}

/** Runs `work` with a signal that aborts with `outer`, or after a time. Either rejects at once. */
export async function within<T>(
  ms: number,
  outer: AbortSignal,
  work: (signal: AbortSignal) => T | Promise<T>,
): Promise<T> {
  outer.throwIfAborted();
  const [inner, timer] = [new AbortController(), new Timer()];
  const abort = () => inner.abort();
  timer.set(ms, abort);
  outer.addEventListener("abort", abort);
  try {
    return await new Promise<T>((resolve, reject) => {
      inner.signal.onabort = () => reject(new Error("no answer came in time"));
      Promise.resolve(work(inner.signal)).then(resolve, reject);
    });
  } finally {
    timer.clear();
    outer.removeEventListener("abort", abort);
  }
}
