// Reads what is typed into the Invalidate form, and counts the entries that it names.

import { api } from "./api.js";

/** @typedef {"tags" | "urls" | "prefixes"} Kind */

/** Each count visits every entry, and the invalidation waits for them. */
const MOST_COUNTED = 10;
const COUNT_TIMEOUT_MS = 3000;
const LISTED = 200;

/** A tag with one of these that is not ASCII is sent whole, and names both itself and its parts. */
export const BLANK = /[\s\u200b\u2060]/;
const BETWEEN_TAGS = /[ \t,]+/;
/** A comma may be part of a URL, unless it ends one or another follows it. */
const BETWEEN_URLS = /,*[\s\u200b\u2060][\s,]*|,+(?=\/|https?:\/\/|$)/;

/** @type {(kind: Kind, text: string) => string[]} */
export const split = (kind, text) => [
  ...new Set(text.split(kind === "tags" ? BETWEEN_TAGS : BETWEEN_URLS).filter(Boolean)),
];

/**
 * The path of a path or a full URL, with its dot segments resolved.
 * @param {string} url
 */
function pathOf(url) {
  try {
    return new URL(url.startsWith("/") ? `http://host${url}` : url).pathname;
  } catch {
    return null;
  }
}

/** @param {string} path */
const depth = (path) => path.split("/").filter(Boolean).length;

/** @param {string} prefix */
export const isRoot = (prefix) => /^\/+$/.test(pathOf(prefix) ?? "");

/**
 * @param {Kind} kind
 * @param {string} value
 * @param {AbortSignal} signal
 */
async function countOne(kind, value, signal) {
  /** @param {Record<string, string>} filter */
  const list = (filter) => api(`entries?${new URLSearchParams(filter)}`, { signal });
  if (kind === "tags") {
    const tags = [...new Set([value.trim(), ...value.split(BLANK)])].filter(Boolean);
    const lists = await Promise.all(tags.map((tag) => list({ tag, limit: "0" })));
    // An entry may have several of them.
    return Math.max(0, ...lists.map(({ count }) => count));
  }
  const path = pathOf(value);
  if (path === null) return null;
  if (kind === "prefixes") return (await list({ path, limit: "0" })).count;
  // The list includes what lies below the path, which a URL does not name.
  const { count, entries } = await list({ path, limit: String(LISTED) });
  return count > entries.length ? null : entries.filter((entry) => depth(entry.path) <= depth(path)).length;
}

/**
 * How many entries on this replica each value names; null where that cannot be told.
 * @param {Kind} kind
 * @param {string[]} values
 */
export function countMatches(kind, values) {
  const signal = AbortSignal.timeout(COUNT_TIMEOUT_MS);
  return Promise.all(values.map(async (value, index) => ({
    value,
    matches: index < MOST_COUNTED ? await countOne(kind, value, signal).catch(() => null) : null,
  })));
}
