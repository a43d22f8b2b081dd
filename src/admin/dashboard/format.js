// Puts figures into words.

/** @import { Format } from "./charts.js" */

/** @type {(format: (value: number) => string) => Format} */
const orDash = (format) => (value) => (value != null && Number.isFinite(value) ? format(value) : "–");
/** @param {number} value */
export const rounded = (value) => Number(value.toPrecision(value < 100 ? 2 : 3));
export const count = orDash(new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 }).format);
export const percent = orDash((value) => `${Math.floor(value * 1000 + 1e-9) / 10}%`);
/** @type {(number: number, noun: string, nouns?: string) => string} */
export const plural = (number, noun, nouns = `${noun}s`) =>
  `${number.toLocaleString("en")} ${number === 1 ? noun : nouns}`;

export const duration = orDash((seconds) => {
  if (seconds === 0) return "0 ms";
  if (seconds < 0.000995) return `${rounded(seconds * 1e6)} µs`;
  if (seconds < 0.9995) return `${rounded(seconds * 1e3)} ms`;
  if (seconds < 120) return `${rounded(seconds)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${rounded(seconds / 3600)} h`;
});

export const bytes = orDash((value) => {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, value)) / 10));
  return `${rounded(value / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
});

/** @param {number} seconds */
export const wholeSeconds = (seconds) => (seconds < 120 ? `${seconds} s` : duration(seconds));

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));
