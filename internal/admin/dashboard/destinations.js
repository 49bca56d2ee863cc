// A card for each destination. The cards keep the config's order, so that no card moves under the pointer.

/** @import { Destination, Status } from "./types.js" */
import { onAction } from "./actions.js";
import { fill, find, setLink, setPill, setText, showFields, showList } from "./dom.js";
import { ago, bytes, count, duration, plural, tone } from "./format.js";
import { setProse } from "./prose.js";
import { setPaused, switchRetry } from "./retry.js";
import { href } from "./route.js";
import { awaitsBudget } from "./summary.js";
import { moment } from "./time.js";

/** @param {Status} status */
export function showDestinations(status) {
  showList(
    find("#destinations"),
    "destination",
    status.destinations,
    (d) => d.name,
    (card, d) => showCard(card, d, status),
  );
  countDown();
}

/**
 * @param {HTMLElement} card
 * @param {Destination} d
 * @param {Status} status
 */
function showCard(card, d, status) {
  card.dataset.tone = toneOf(d);
  setPill(find(".state", card), stateOf(d), toneOf(d));
  const target = [d.kind, d.target, d.carrier && `by ${d.carrier}`].filter(Boolean);
  fill(card, { ".name": d.name, ".target": target.join(" · ") });
  showControls(card, d);
  showTrouble(card, d, status);
  showFigures(card, d, status);
  showMeters(card, d, status);
}

/**
 * Returns the state to show. The node's "ready" means only that sending is allowed, not that all is well.
 * @param {Destination} d
 */
function stateOf(d) {
  if (d.state !== "ready") {
    return d.state;
  }
  if (d.full) {
    return "full";
  }
  if (d.refuses_everything) {
    return "refusing";
  }
  return toneOf(d) === "warn" ? "in trouble" : d.state;
}

/** @param {Destination} d */
function toneOf(d) {
  if (d.full || d.refuses_everything || d.state === "held") {
    return "bad";
  }
  if (d.stuck || d.receive?.last_error) {
    return "warn";
  }
  return d.state === "ready" ? tone(d.state) : "idle";
}

/**
 * @param {HTMLElement} card
 * @param {Destination} d
 */
function showControls(card, d) {
  const paused = d.state === "paused";
  const verb = paused ? "Resume" : "Pause";
  const pause = find(".pause", card);
  const retry = find(".switch", card);
  setText(pause, verb);
  pause.ariaLabel = `${verb} ${d.name}`;
  onAction(pause, () => setPaused(d.name, !paused));
  retry.ariaChecked = String(d.retry_enabled);
  retry.ariaLabel = `Retry at ${d.name}`;
  onAction(retry, () => switchRetry(d.name, !d.retry_enabled));
  find(".retry-off", card).hidden = d.retry_enabled;
}

/**
 * @param {HTMLElement} card
 * @param {Destination} d
 * @param {Status} status
 */
function showTrouble(card, d, status) {
  const renewal = awaitsBudget(d) ? d.budget?.renews_at : undefined;
  const detail = d.last_error || (d.condition.holds || renewal ? "" : d.condition.detail);
  find(".trouble", card).hidden = !d.cause && !d.full && !d.receive?.last_error;
  fill(card, {
    ".cause": d.cause ?? "",
    ".last-error": d.cause?.includes(detail) ? "" : detail,
    ".receiving": d.receive?.last_error ? `Cannot receive: ${d.receive.last_error}` : "",
  });
  setProse(find(".full", card), d.full ?? "", d.name, status);
  setProse(find(".next-step", card), d.next_step ?? "", d.name, status);

  // A waiting destination makes no attempt on a timer, so it has no countdown.
  const next = find(".next", card);
  const waiting = d.state === "waiting" && !renewal;
  const at = renewal ?? d.next_attempt_at;
  next.hidden = waiting ? d.pending === 0 || d.condition.holds : at === null;
  // Measure the wait by the node's clock, because the browser's clock may differ.
  const due = performance.now() + Date.parse(at ?? status.time) - Date.parse(status.time);
  next.dataset.due = waiting ? "" : String(due);
}

export function countDown() {
  for (const next of /** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll(".next"))) {
    const seconds = Math.ceil((Number(next.dataset.due) - performance.now()) / 1000);
    let text = "when the cause is gone";
    if (next.dataset.due) {
      text = seconds > 0 ? `in ${duration(seconds)}` : "now";
    }
    setText(find(".countdown", next), text);
  }
}

/**
 * @param {HTMLElement} card
 * @param {Destination} d
 * @param {Status} status
 */
function showFigures(card, d, status) {
  const { inbox, sites, receive } = d;
  const link = d.kind === "relay" || sites !== undefined;
  const values = sites?.state;
  const sinceFetch = inbox?.last_fetch && ago(inbox.last_fetch, status.time);
  showFields(find(".figures", card), [
    ["Connected", sites && `${count(sites.connected)} of ${count(sites.count)}`],
    ["Keys", values && `${count(values.keys)} (${bytes(values.bytes)})`],
    ["Deleted keys", Boolean(values?.deleted) && count(values?.deleted ?? 0)],
    ["Unsettled keys", Boolean(values?.unsettled) && count(values?.unsettled ?? 0)],
    ["Pending", count(d.pending)],
    ["Oldest", d.pending > d.delayed ? duration(d.oldest_pending_seconds) : "–"],
    ["Retrying", (!link || d.retrying > 0) && count(d.retrying)],
    ["Delayed", (!link || d.delayed > 0) && count(d.delayed)],
    ["With workers", inbox && count(inbox.leased)],
    ["Last fetch", inbox && (inbox.fetching > 0 ? "now" : sinceFetch || "never")],
    ["Forwarded", link && count(d.forwarded ?? 0)],
    ["Dead there", link && count(d.remote_dead ?? 0)],
    ["Delayed there", Boolean(d.remote_delayed) && count(d.remote_delayed ?? 0)],
    ["Only there", Boolean(d.one_copy) && count(d.one_copy ?? 0)],
    ["Superseded", Boolean(d.superseded) && count(d.superseded ?? 0)],
    ["Dropped", Boolean(d.drops_oldest || d.dropped) && count(d.dropped ?? 0)],
    ["Dead", count(d.dead)],
    ["Delivered", count(d.delivered)],
    ["Receiving", receive && (receive.connected > 0 ? `on ${plural(receive.connected, "stream")}` : "no")],
  ]);
  const awaited = sites?.awaited ? `Messages await ${plural(sites.awaited, "site")}` : "";
  const toFleet = sites ? awaited || "Sites" : "";
  setLink(find(".to-fleet", card), toFleet, href("fleet", awaited ? { state: "awaited" } : {}));
  const toDead = d.dead > 0 ? `Dead letters (${bytes(d.dead_bytes)})` : "";
  setLink(find(".to-dead", card), toDead, href("dead", { destination: d.name }));
}

/**
 * @param {HTMLElement} card
 * @param {Destination} d
 * @param {Status} status
 */
function showMeters(card, d, { storage }) {
  const meters = [{ name: "Room", used: d.stored_bytes, of: storage.max_bytes, note: "of storage" }];
  if (d.max_pending_bytes > 0) {
    const used = d.pending_bytes + d.dead_bytes;
    const note = d.drops_oldest ? "kept; the oldest are dropped" : "allowed";
    meters.push({ name: "Backlog", used, of: d.max_pending_bytes, note });
  }
  if (d.budget) {
    const used = d.budget.bytes - d.budget.left_bytes;
    const renewalToTheMinute = moment(d.budget.renews_at).slice(0, -3);
    meters.push({ name: "Budget", used, of: d.budget.bytes, note: `until ${renewalToTheMinute}` });
  }
  showList(find(".meters", card), "meter", meters, (meter) => meter.name, showMeter);
}

/**
 * @param {HTMLElement} item
 * @param {{name: string, used: number, of: number, note: string}} meter
 */
function showMeter(item, { name, used, of, note }) {
  fill(item, { ".name": name, ".amount": `${bytes(used)} of ${bytes(of)} ${note}` });
  const bar = /** @type {HTMLMeterElement} */ (find("meter", item));
  bar.value = of > 0 ? used / of : 0;
}
