// Draws figures over time as SVG.

/**
 * @typedef {number | null | undefined} Figure
 * @typedef {{ time: number, [series: string]: Figure }} Point
 * @typedef {{ key: string, label: string, style: string, filled?: boolean }} Series
 * @typedef {(value: Figure) => string} Format
 * @typedef {(values: number[]) => { ticks: number[], place: (value: number) => number }} Scale
 */

export const SPAN_MS = 5 * 60_000;
const MIN_SPAN_MS = 60_000;
const HEIGHT = 136;
const MARGIN = { top: 8, right: 4, bottom: 20, left: 48 };

// A scale takes the values on show, and returns its ticks and each value's place from 0 to 1.

/** @type {Scale} */
export const fractionScale = () => ({ ticks: [0, 0.5, 1], place: (value) => value });

/** @type {Scale} */
export function linearScale(values) {
  const largest = Math.max(1, ...values);
  const magnitude = 10 ** Math.floor(Math.log10(largest));
  const top = magnitude * ([1, 2, 3, 4, 6, 8].find((step) => step * magnitude >= largest) ?? 10);
  return { ticks: [0, top / 2, top], place: (value) => value / top };
}

/** @type {Scale} */
export function logScale(values) {
  const powers = values.filter((value) => value > 0).map(Math.log10);
  const low = Math.floor(Math.min(-4, ...powers));
  const high = Math.ceil(Math.max(-2, ...powers));
  const ticks = [];
  for (let power = high; power >= low; power -= high - low > 4 ? 2 : 1) ticks.push(10 ** power);
  return { ticks, place: (value) => Math.max(0, (Math.log10(value) - low) / (high - low)) };
}

/**
 * @param {string} name
 * @param {Record<string, string | number>} attributes
 */
function shape(name, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, String(value));
  node.textContent = text;
  return node;
}

/**
 * Splits points into stretches that have a value, so that a gap is drawn as a gap.
 * @param {Point[]} points
 * @param {string} key
 */
function stretches(points, key) {
  /** @type {{ time: number, value: number }[][]} */
  const all = [[]];
  for (const point of points) {
    const value = point[key];
    if (value == null) all.push([]);
    else all[all.length - 1].push({ time: point.time, value });
  }
  return all.filter((stretch) => stretch.length > 0);
}

/** A line chart over time. Its legend shows the values under the pointer, or else the latest. */
export class Chart {
  #options;
  #svg;
  #readouts;
  /** @type {Point[]} */
  #points = [];
  /** @type {number | null} */
  #pointerX = null;

  /**
   * @param {HTMLElement} container
   * @param {{ title: string, scale: Scale, format: Format, series: Series[] }} options
   */
  constructor(container, options) {
    this.#options = options;
    this.#svg = shape("svg", { height: HEIGHT, role: "img", "aria-label": options.title });
    const legend = document.createElement("ul");
    this.#readouts = options.series.map(({ label, style }) => {
      const item = legend.appendChild(document.createElement("li"));
      item.className = style;
      item.textContent = label;
      return item.appendChild(document.createElement("b"));
    });
    container.append(this.#svg, legend);

    this.#svg.addEventListener("pointermove", ({ clientX }) => {
      this.#point(clientX - this.#svg.getBoundingClientRect().left);
    });
    this.#svg.addEventListener("pointerleave", () => this.#point(null));
    new ResizeObserver(() => this.#draw()).observe(container);
  }

  /**
   * Shows `points`, oldest first: each has a `time` in milliseconds and a value or null for each series.
   * @param {Point[]} points
   */
  update(points) {
    this.#points = points;
    this.#draw();
  }

  /** @param {number | null} x */
  #point(x) {
    this.#pointerX = x;
    this.#draw();
  }

  #draw() {
    const { series, scale, format } = this.#options;
    const points = this.#points;
    const [left, right] = [MARGIN.left, this.#svg.clientWidth - MARGIN.right];
    const [top, bottom] = [MARGIN.top, HEIGHT - MARGIN.bottom];
    const end = points.at(-1)?.time ?? 0;
    const span = Math.max(1, Math.ceil((end - (points[0]?.time ?? 0)) / MIN_SPAN_MS)) * MIN_SPAN_MS;
    const { ticks, place } = scale(points.flatMap((point) => series.map(({ key }) => point[key] ?? 0)));
    /** @param {{ time: number }} point */
    const x = (point) => right - ((end - point.time) / span) * (right - left);
    /** @param {number} value */
    const y = (value) => bottom - place(value) * (bottom - top);

    const shapes = ticks.flatMap((tick) => [
      shape("line", { class: "grid", x1: left, x2: right, y1: y(tick), y2: y(tick) }),
      shape("text", { x: left - 8, y: y(tick) + 4, "text-anchor": "end" }, format(tick)),
    ]);
    shapes.push(shape("text", { x: left, y: HEIGHT - 3 }, `${span / 60_000} min ago`));

    for (const { key, style, filled } of series) {
      for (const stretch of stretches(points, key)) {
        const line = `M${stretch.map((point) => `${x(point).toFixed(1)},${y(point.value).toFixed(1)}`).join("L")}h0`;
        if (filled) shapes.push(shape("path", { class: `area ${style}`, d: `${line}V${bottom}H${x(stretch[0])}Z` }));
        shapes.push(shape("path", { class: `line ${style}`, d: line }));
      }
    }

    let shown = points.at(-1);
    let caption = shown ? new Date(shown.time).toLocaleTimeString() : "";
    const pointerX = this.#pointerX;
    if (shown && pointerX !== null) {
      /** @param {Point} point */
      const distance = (point) => Math.abs(x(point) - pointerX);
      shown = points.reduce((best, point) => (distance(point) < distance(best) ? point : best));
      caption = new Date(shown.time).toLocaleTimeString();
      shapes.push(shape("line", { class: "cursor", x1: x(shown), x2: x(shown), y1: top, y2: bottom }));
    }
    shapes.push(shape("text", { x: right, y: HEIGHT - 3, "text-anchor": "end" }, caption));
    this.#svg.replaceChildren(...shapes);
    series.forEach(({ key }, index) => (this.#readouts[index].textContent = format(shown?.[key])));
  }
}
