// The files that are on their way, at the node's folders.

/** @import { Status, Transfer } from "./types.js" */
import { fill, find, setPill, showList } from "./dom.js";
import { bytes, capital } from "./format.js";
import { setProse } from "./prose.js";

/** @param {Status} status */
export function showTransfers(status) {
  const { transfers = [] } = status;
  find("#transfers").hidden = transfers.length === 0;
  showList(
    find("#transfers ul"),
    "transfer",
    transfers,
    (t, i) => JSON.stringify([i, t.source, t.destination, t.origin, t.file]),
    (item, t) => showTransfer(item, t, status),
  );
}

/**
 * @param {HTMLElement} item
 * @param {Transfer} t
 * @param {Status} status
 */
function showTransfer(item, t, status) {
  const name = t.origin ? `${t.origin}/${t.file}` : t.file;
  const amount = t.bytes > 0 ? `${bytes(t.done_bytes)} of ${bytes(t.bytes)}` : bytes(t.done_bytes);
  const place = t.source ? `from ${t.source}` : `into ${t.destination}`;
  fill(item, { ".name": name, ".amount": `${amount}, ${place}` });
  setPill(find(".state", item), t.state, t.state === "stuck" ? "warn" : "idle");
  setProse(find(".cause", item), capital(t.cause ?? ""), "", status);
  const bar = /** @type {HTMLProgressElement} */ (find("progress", item));
  bar.value = t.bytes > 0 ? t.done_bytes / t.bytes : 0;
  bar.ariaLabel = name;
}
