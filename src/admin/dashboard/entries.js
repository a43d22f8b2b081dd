// Lists what this replica stores. That visits every entry, so it is done only when asked.

import { api, session } from "./api.js";
import { element, input, onSubmit, show, table } from "./dom.js";
import { bytes, messageOf, plural, wholeSeconds } from "./format.js";
import { tagChips } from "./history.js";

/** @import { Entry } from "./api.js" */

const LIMIT = 50;

/** @param {Entry} entry */
function row({ path, status, bytes: size, age, ttl, personal, selected_by: headers, tags, tag_count: tagCount }) {
  const notes = [
    status !== 200 && `status ${status}`,
    personal && "for one caller",
    headers.length > 0 && `selected by ${headers.join(", ")}`,
  ];
  return [
    [element("code", path), element("div.note", notes.filter(Boolean).join("; "))],
    bytes(size),
    wholeSeconds(age),
    ttl < 0 ? "expired" : wholeSeconds(ttl),
    tagChips(tags, tagCount),
  ];
}

onSubmit("find-entries", async () => {
  const filter = { tag: input("entries-tag").value, path: input("entries-path").value, limit: String(LIMIT) };
  try {
    const { replica, count, bytes: size, entries } = await api(`entries?${new URLSearchParams(filter)}`);
    if (session.locked) return;
    show(
      "entries-note",
      `${plural(count, "entry", "entries")} of ${bytes(size)} on ${replica} at ${new Date().toLocaleTimeString()}.`,
      count > entries.length && ` Only the largest ${entries.length} are shown.`,
    );
    show("entries", count > 0 && table(["Path", "Size", "Age", "Fresh for", "Tags"], entries.map(row)));
  } catch (error) {
    show("entries");
    if (!session.locked) show("entries-note", element("span.bad", messageOf(error)));
  }
});
