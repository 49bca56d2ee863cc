// The audit: who changed what, newest first. It shows one page, and the address says which.

/** @import { Audit, AuditEntry, Filter } from "./types.js" */
import * as api from "./api.js";
import { fill, find, setLink, setPill, showList } from "./dom.js";
import { plural, sentence } from "./format.js";
import { Reader } from "./reader.js";
import { href, route } from "./route.js";
import { moment } from "./time.js";

const refreshMilliseconds = 3000;
/** @type {Record<string, string | undefined>} */
const tones = { done: "good", refused: "warn", failed: "bad", interrupted: "bad" };

const root = find("#audit");

const reader = new Reader(async () => {
  const { params } = route();
  try {
    const page = await api.audit(params);
    show(params, page, page.entries.length > 0 ? "" : "No changes. The audit is kept for storage.history.");
  } catch (error) {
    const { message } = /** @type {Error} */ (error);
    show(params, { entries: [], next: "" }, `Cannot read the audit. ${sentence(message)}`);
  }
});

/** @param {boolean} moved  whether the address has just changed */
export const showAudit = (moved) => reader.poll("", refreshMilliseconds, moved);

/**
 * @param {Filter} params
 * @param {Audit} page
 * @param {string} note
 */
function show(params, page, note) {
  fill(root, { h2: params.by ? `Changes by ${params.by}` : "Who changed what", ".note": note });
  find("table", root).hidden = page.entries.length === 0;
  showList(find("tbody", root), "audit-row", page.entries, (_, i) => String(i), showEntry);
  const older = find(".older", root);
  older.hidden = page.next === "";
  setLink(older, "Older changes", href("audit", { ...params, after: page.next }));
}

/**
 * @param {HTMLElement} row
 * @param {AuditEntry} entry
 */
function showEntry(row, entry) {
  const details = Object.entries(entry.details ?? {}).map(([name, value]) => `${name}=${value}`);
  fill(row, {
    ".time": moment(entry.time),
    ".action": entry.action,
    ".arguments": details.join(" "),
    ".count": entry.count === undefined ? "" : plural(entry.count, "message"),
  });
  setLink(find(".by", row), entry.by, href("audit", { by: entry.by }));
  setPill(find(".outcome", row), entry.outcome, tones[entry.outcome] ?? "idle");
}
