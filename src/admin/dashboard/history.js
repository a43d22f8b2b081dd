// The history of invalidations, and the tags that search it.

import { api, session } from "./api.js";
import { byId, element, input, show, table, time } from "./dom.js";
import { count, duration, messageOf } from "./format.js";

/** @import { Invalidation } from "./api.js" */

const LIMIT = 50;
const TAGS_SHOWN = 8;
const TYPING_MS = 200;

const field = input("history-search");

/**
 * A tag that searches the history when clicked. Built-in tags, which contain a space, look different.
 * @param {string} tag
 */
export function tagChip(tag) {
  const chip = element(tag.includes(" ") ? "button.chip.built-in" : "button.chip", tag);
  chip.addEventListener("click", () => {
    field.value = tag;
    byId("history-search").focus();
    refreshHistory();
  });
  return Object.assign(chip, { type: "button", title: "Find in the history" });
}

/**
 * The first of `tags`, and how many more there are in all.
 * @param {string[]} tags
 */
export function tagChips(tags, all = tags.length) {
  const shown = tags.slice(0, TAGS_SHOWN);
  const more = all > shown.length && element("span.muted", `and ${count(all - shown.length)} more`);
  return element("div.chips", shown.map(tagChip), more);
}

/** @param {Invalidation} invalidation */
const row = ({ time: at, source, soft, settle_ms: settle, tag_count: tagCount, tags }) => [
  time(at),
  [source, soft && element("span.muted", " soft")],
  duration(settle / 1000),
  tagChips(tags, tagCount),
];

export async function refreshHistory() {
  const search = field.value.trim();
  const query = new URLSearchParams({ limit: String(LIMIT), ...(search && { search }) });
  const whenEmpty = search ? `No recent invalidation matches ${search}.` : "Nothing was invalidated recently.";
  const { content, more } = await api(`history?${query}`).then(
    ({ invalidations, more }) => ({
      content: table(["Time", "Source", "Settle", "Tags"], invalidations.map(row), whenEmpty),
      more,
    }),
    (error) => ({ content: element("p.empty", `The history cannot be read: ${messageOf(error)}`), more: false }),
  );
  if (search !== field.value.trim() || session.locked) return;
  show("history", content);
  show("history-more", more && `Only the latest ${LIMIT} are shown. Narrow the search to find older ones.`);
}

/** @type {number | undefined} */
let typing;
field.addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(refreshHistory, TYPING_MS);
});
