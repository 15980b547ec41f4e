// Calls to the port that served this page.

/** @typedef {{key: string, field: string, value: string, ts: string, expiresAt?: string}} Cell */
/** @typedef {{cells: Cell[], next?: string}} Page */

const PATIENCE_MS = 10_000;

export class Refusal extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export class Backend {
  #key;

  /** @param {string} key */
  constructor(key) {
    this.#key = key;
  }

  /** @param {string} path */
  async text(path) {
    // Relative, so that the console also works under a reverse proxy's prefix.
    const response = await fetch(`../${path}`, {
      headers: { authorization: `Bearer ${this.#key}` },
      cache: "no-store",
      signal: AbortSignal.timeout(PATIENCE_MS),
    }).catch(() => Promise.reject(new Refusal(0, "the server cannot be reached")));
    if (response.ok) return response.text();
    const reply = await response.json().catch(() => undefined);
    const message = reply?.error?.message ?? `the server answered ${response.status}`;
    throw new Refusal(response.status, message);
  }

  /** @param {string} path @param {Record<string, string>} query */
  async json(path, query = {}) {
    return JSON.parse(await this.text(`${path}?${new URLSearchParams(query)}`));
  }

  /** @type {(topic: string, query?: Record<string, string>) => Promise<Page>} */
  page = (topic, query) => this.json(`v1/topics/${encodeURIComponent(topic)}`, query);
}
