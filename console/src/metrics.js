// Reading /metrics, and working out rates and quantiles between two readings.

export class Reading {
  at = performance.now();
  /** @type {{name: string, labels: string, value: number}[]} */
  #samples = [];

  /** @param {string} text */
  constructor(text) {
    for (const [, name, labels = "", value] of text.matchAll(/^(\w+)(\{.*\})? (\S+)$/gm)) {
      this.#samples.push({ name: name.replace(/^tidings_/, ""), labels, value: Number(value) });
    }
  }

  /**
   * The sum of the series whose labels hold the text `having`. NaN if there are none.
   * @param {string} name
   */
  sum(name, having = "") {
    const values = this.#series(name, having).map(({ value }) => value);
    return values.length ? values.reduce((a, b) => a + b) : NaN;
  }

  /** @param {Reading} earlier @param {string} name */
  rate(earlier, name) {
    const rise = (this.sum(name) || 0) - (earlier.sum(name) || 0);
    // A fall is a restart.
    return rise < 0 ? NaN : (rise * 1000) / (this.at - earlier.at);
  }

  /**
   * Interpolated within its bucket, as Prometheus does. NaN if nothing was timed.
   * @param {Reading} earlier @param {string} name @param {number} share
   */
  quantile(earlier, name, share, having = "") {
    const before = earlier.#buckets(name, having);
    const counts = [...this.#buckets(name, having)]
      .map(([bound, count]) => [bound, count - (before.get(bound) ?? 0)])
      .sort(([a], [b]) => a - b);
    const rank = share * (counts.at(-1)?.[1] ?? 0);
    if (rank <= 0) return NaN;
    const index = counts.findIndex(([, count]) => count >= rank);
    const [[low, below], [high, within]] = [counts[index - 1] ?? [0, 0], counts[index]];
    return high === Infinity ? low : low + ((high - low) * (rank - below)) / (within - below);
  }

  /** @param {string} name @param {string} having */
  #buckets(name, having) {
    /** @type {Map<number, number>} */
    const buckets = new Map();
    for (const { labels, value } of this.#series(`${name}_bucket`, having)) {
      const bound = Number(labels.match(/le="([^"]+)"/)?.[1].replace("+Inf", "Infinity"));
      buckets.set(bound, (buckets.get(bound) ?? 0) + value);
    }
    return buckets;
  }

  /** @param {string} name @param {string} having */
  #series(name, having) {
    return this.#samples.filter((it) => it.name === name && it.labels.includes(having));
  }
}
