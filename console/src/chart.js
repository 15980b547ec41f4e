// A line chart of the latest readings.

import { card, html, svg } from "./dom.js";

/** The chart spans what has been read so far, within these bounds. */
const [LEAST_SPAN_MS, SPAN_MS] = [15_000, 120_000];
const [WIDTH, HEIGHT, LEFT, TOP, BOTTOM] = [400, 132, 48, 8, 112];

export class Chart {
  /** @type {{at: number, values: number[]}[]} */
  #points = [];

  /**
   * @param {string} title
   * @param {string} scope
   * @param {string[]} names One for each line.
   * @param {(value: number) => string} format
   */
  constructor(title, scope, names, format) {
    this.title = title;
    this.scope = scope;
    this.names = names;
    this.format = format;
  }

  /** NaN leaves a gap. @param {number} at @param {number[]} values */
  add(at, values) {
    this.#points = [...this.#points.filter((point) => point.at > at - SPAN_MS), { at, values }];
  }

  draw() {
    const latest = this.#points.at(-1);
    const span = Math.max(LEAST_SPAN_MS, latest ? latest.at - this.#points[0].at : 0);
    const top = roundUp(Math.max(0, ...this.#points.flatMap((it) => it.values.filter(isFinite))));
    const y = (/** @type {number} */ value) => BOTTOM - ((BOTTOM - TOP) * value) / top;
    const x = (/** @type {number} */ at) =>
      WIDTH - 2 - ((WIDTH - 2 - LEFT) * ((latest?.at ?? 0) - at)) / span;

    const grid = [0, top / 2, top].flatMap((value) => [
      svg("line", { class: "grid", x1: LEFT, x2: WIDTH, y1: y(value), y2: y(value) }),
      svg("text", { x: LEFT - 6, y: y(value) + 4, "text-anchor": "end" }, this.format(value)),
    ]);
    const traces = this.names.map((_, line) => {
      const steps = this.#points.map(({ at, values }, index) => {
        const isJoined = isFinite(this.#points[index - 1]?.values[line]);
        const place = `${x(at).toFixed(1)} ${y(values[line]).toFixed(1)}`;
        return isFinite(values[line]) ? (isJoined ? `L${place}` : `M${place}h0`) : "";
      });
      return svg("path", { class: `trace series-${line}`, d: steps.join("") });
    });
    const legend = this.names.map((name, line) => {
      const value = this.format(latest?.values[line] ?? NaN);
      return html("span", { class: `series-${line}` }, `${name} `, html("b", {}, value));
    });
    return card(
      [this.title, html("small", {}, this.scope)],
      html("div", { class: "legend" }, ...legend),
      svg(
        "svg",
        { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": this.title },
        ...grid,
        svg("text", { x: LEFT, y: HEIGHT - 3 }, `${Math.round(span / 1000)} s ago`),
        svg("text", { x: WIDTH, y: HEIGHT - 3, "text-anchor": "end" }, "now"),
        ...traces.reverse(),
      ),
    );
  }
}

/** To 1, 2 or 5 times a power of ten. @param {number} value */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value || 1));
  return power * ([1, 2, 5].find((step) => step * power >= value) ?? 10);
}
