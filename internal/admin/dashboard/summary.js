// The headline: the one thing that the user most needs to know.

/** @import { Destination, Source, Status } from "./types.js" */
import { fill, find } from "./dom.js";
import { bytes, count, duration, names, plural, sentence } from "./format.js";
import { reportedTrouble } from "./health.js";

/** @typedef {{tone: string, headline: string, subline: string}} Summary */

/** @param {Summary} summary */
export function showSummary({ tone, headline, subline }) {
  find("#summary").dataset.tone = tone;
  find("#to-overview").dataset.tone = tone;
  fill(document, { "#headline": headline, "#subline": subline });
  document.title = `${headline} · ${find("#name").textContent}`;
}

/** @param {Source} source */
export const sourceStuck = (source) => source.state !== "standby" && Boolean(source.cause);

/** @param {Destination} d */
export const awaitsBudget = (d) => d.state === "waiting" && d.condition.detail.startsWith("the budget ");

/**
 * @param {Status} status
 * @returns {Summary}
 */
export function summarize(status) {
  return refusals(status) ?? atSites(status, ["full"]) ?? faults(status) ?? atSites(status, ["stuck"]) ?? calm(status);
}

/**
 * Returns a headline if sites have reported one of the given kinds of trouble.
 * @param {Status} status
 * @param {string[]} kinds
 * @returns {Summary | undefined}
 */
function atSites(status, kinds) {
  const worst = reportedTrouble(status.site_health).find(({ kind }) => kinds.includes(kind));
  if (worst?.kind === "full") {
    return { tone: "bad", headline: worst.text, subline: "A full site refuses new messages. Fleet lists it first." };
  }
  return worst && { tone: "warn", headline: worst.text, subline: "Fleet lists the sites in trouble first." };
}

/**
 * @param {Status} status
 * @returns {Summary | undefined}
 */
function refusals(status) {
  const { storage, destinations } = status;
  if (storage.full || storage.error) {
    const isFull = "storage is full: it accepts again as the backlog drains, or once you raise storage.max_bytes";
    const cause = sentence(storage.error ?? isFull);
    return {
      tone: "bad",
      headline: "This node is refusing new messages",
      subline: storage.full ? `${cause} ${roomUsed(status)}` : cause,
    };
  }
  const full = destinations.filter((d) => d.full);
  const refusing = destinations.filter((d) => d.refuses_everything);
  if (full.length > 0) {
    return {
      tone: "bad",
      headline: `New messages for ${names(full, "destination")} are refused`,
      subline: `Producers get a 503. ${roomUsed(status)}`,
    };
  }
  if (refusing.length > 0) {
    const subline = "Each one becomes a dead letter. The sink's answer is below.";
    return { tone: "bad", headline: `Every message to ${names(refusing, "destination")} is refused`, subline };
  }
}

/**
 * Reports whether a link works, and its only problem is dead letters at the receiving relay.
 * @param {Destination} d
 */
const deadThere = (d) => d.state === "ready" && Boolean(d.remote_dead) && !d.last_error && d.oldest_pending_seconds < 2;

/**
 * @param {Status} status
 * @returns {Summary | undefined}
 */
function faults({ destinations, sources = [], origins }) {
  const stuck = destinations.filter((d) => d.stuck);
  const to = names(stuck, "destination");
  const tone = stuck.some((d) => d.state === "held") ? "bad" : "warn";
  if (stuck.length > 0 && stuck.every(awaitsBudget)) {
    return { tone, headline: `The budget of ${to} is spent`, subline: backlog(stuck) };
  }
  if (stuck.length > 0 && stuck.every((d) => d.state === "ready" && d.sites?.awaited)) {
    const away = Math.max(...stuck.map((d) => d.sites?.awaited ?? 0));
    return { tone, headline: `Messages await ${plural(away, "site")} of ${to}`, subline: backlog(stuck) };
  }
  if (stuck.some((d) => d.pending > 0 && !deadThere(d))) {
    const partly = stuck.every((d) => d.state === "ready" && d.retrying > 0);
    const headline = partly ? `Some messages to ${to} are stuck` : `Delivery to ${to} is stuck`;
    return { tone, headline, subline: backlog(stuck) };
  }
  if (stuck.length > 0 && stuck.every(deadThere)) {
    const dead = stuck.reduce((sum, d) => sum + (d.remote_dead ?? 0), 0);
    const letters = plural(dead, "dead letter");
    return { tone, headline: `${letters} at the far end of ${to}`, subline: backlog(destinations) };
  }
  if (stuck.length > 0) {
    return { tone, headline: `There is trouble at ${to}`, subline: stuck[0].cause ?? "" };
  }
  const cutOff = destinations.filter((d) => d.receive?.last_error);
  if (cutOff.length > 0) {
    return {
      tone,
      headline: `Receiving from ${names(cutOff, "destination")} fails`,
      subline: sentence(cutOff[0].receive?.last_error ?? ""),
    };
  }
  const failing = sources.filter(sourceStuck);
  const silent = origins.filter((o) => o.state === "silent");
  if (failing.length > 0) {
    return { tone, headline: `Reading from ${names(failing, "source")} is stuck`, subline: failing[0].cause ?? "" };
  }
  if (silent.length > 0) {
    return {
      tone,
      headline: `Heartbeats have stopped from ${names(silent, "origin")}`,
      subline: backlog(destinations),
    };
  }
}

/**
 * @param {Status} status
 * @returns {Summary}
 */
function calm(status) {
  const { destinations, sources = [], dead, warnings, dedupe } = status;
  const paused = destinations.filter((d) => d.state === "paused");
  const waiting = destinations.filter((d) => d.state === "waiting" && d.pending > 0);
  const explained = destinations.filter((d) => d.cause && d.state !== "paused");
  const reasons = explained.slice(0, 2).map((d) => `${d.name}: ${sentence(d.cause ?? "")}`);
  const subline = [backlog(destinations), ...reasons].join(" ");
  const warned = warnings.length + (dedupe?.last_error ? 1 : 0);
  if (paused.length > 0) {
    return { tone: "idle", headline: `Delivery to ${names(paused, "destination")} is paused`, subline };
  }
  if (waiting.length > 0) {
    return { tone: "idle", headline: `Delivery to ${names(waiting, "destination")} waits for its condition`, subline };
  }
  if (dead > 0) {
    return { tone: "warn", headline: `${plural(dead, "dead letter")} to look at`, subline };
  }
  if (warned > 0) {
    return { tone: "warn", headline: `${plural(warned, "warning")} to look at`, subline };
  }
  const reported = atSites(status, ["dead", "old"]);
  if (reported) {
    return reported;
  }
  const holding = destinations.filter((d) => d.cause && d.forwarded && d.pending === 0);
  if (holding.length > 0) {
    return { tone: "idle", headline: `Messages wait at the far end of ${names(holding, "destination")}`, subline };
  }
  if (sources.length > 0 && sources.every((source) => source.state === "standby")) {
    const elsewhere = `Another relay reads ${names(sources, "source")}, and only that relay shows the backlog.`;
    return { tone: "idle", headline: "This node is on standby", subline: elsewhere };
  }
  return { tone: "good", headline: "All is well", subline };
}

/**
 * Names the destinations that use the most storage.
 * @param {Status} status
 */
function roomUsed({ storage, destinations }) {
  const largest = destinations.filter((d) => d.stored_bytes > 0).toSorted((a, b) => b.stored_bytes - a.stored_bytes);
  const shares = largest.slice(0, 3).map((d) => `${d.name} takes ${bytes(d.stored_bytes)}`);
  return shares.length > 0 ? `Of ${bytes(storage.max_bytes)} of storage, ${shares.join(", ")}.` : "";
}

/**
 * Describes the backlog. One message may wait at several destinations or sites, so a sum counts deliveries.
 * @param {Destination[]} destinations
 */
function backlog(destinations) {
  const waiting = destinations.filter((d) => d.pending > 0);
  if (waiting.length === 0) {
    const forwarded = destinations.reduce((sum, d) => sum + (d.forwarded ?? 0), 0);
    if (forwarded === 0) {
      return "No message is pending.";
    }
    return `No message is pending, and ${count(forwarded)} ${forwarded === 1 ? "awaits" : "await"} a receipt.`;
  }
  const pending = waiting.reduce((sum, d) => sum + d.pending, 0);
  const oldest = Math.max(...waiting.map((d) => d.oldest_pending_seconds));
  const spread = pending > 1 && (waiting.length > 1 || waiting[0].sites);
  let text = spread ? `${count(pending)} deliveries pending` : `${plural(pending, "message")} pending`;
  if (waiting.length > 1) {
    text += ` at ${waiting.length} destinations`;
  }
  text += ", safe on disk.";
  if (oldest >= 1) {
    text += ` The oldest has waited ${duration(oldest)}.`;
  }
  return text;
}
