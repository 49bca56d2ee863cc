// The commands that steer destinations: the retry switch, Retry now, and pausing. An empty name means all.

/** @import { Destination, Status } from "./types.js" */
/** @import { Outcome } from "./actions.js" */
import { done, onAction, tell } from "./actions.js";
import * as api from "./api.js";
import { find, setText } from "./dom.js";
import { names } from "./format.js";

const resultMilliseconds = 5000;
const lookMilliseconds = 250;

/**
 * Shows the retry switch at the top of the page. It is on only if every destination has retries on.
 * @param {Status} status
 */
export function showRetry({ destinations }) {
  const off = destinations.filter((d) => !d.retry_enabled);
  const mixed = off.length > 0 && off.length < destinations.length;
  const button = find("#retry");
  button.ariaChecked = mixed ? "mixed" : String(off.length === 0);
  setText(button, mixed ? `Retry is off for ${names(off, "destination")}` : "Automatic retry");
  onAction(button, () => switchRetry("", off.length > 0));
}

onAction(find("#retry-now"), () => retryNow(""));

/**
 * @param {string} name
 * @param {boolean} enabled
 */
export async function switchRetry(name, enabled) {
  await api.setRetry(name, enabled);
  const setting = enabled ? "on" : "off";
  const text = `Automatic retry is ${setting} for ${name || "every destination"}, until a restart or a reload.`;
  return done(enabled ? text : `${text} After a failure, messages are held.`);
}

/**
 * @param {string} name
 * @param {boolean} paused
 */
export async function setPaused(name, paused) {
  await api.setPaused(name, paused);
  return done(`${paused ? "Paused" : "Resumed"} ${name}.`);
}

/**
 * Makes destinations try at once, and then watches status to report the result.
 * @param {string} name
 * @returns {Promise<Outcome>}
 */
export async function retryNow(name) {
  const status = await api.status();
  const chosen = status.destinations.filter((d) => name === "" || d.name === name);
  const tried = chosen.filter((d) => d.stuck && (d.state !== "ready" || d.retrying > 0));
  await api.retryNow(name);
  if (tried.length === 0) {
    return done("Nothing was waiting for a retry.");
  }
  tell({ text: `Trying ${names(tried, "destination")}…`, tone: "busy" });
  const end = performance.now() + resultMilliseconds;
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, lookMilliseconds));
    const { destinations } = await api.status();
    const results = tried.map((before) => {
      const now = destinations.find((d) => d.name === before.name);
      return resultOf(before, now ?? before);
    });
    if (results.every((r) => r.final) || performance.now() > end) {
      const text = results.map((r) => r.text).join(" ");
      return { text, tone: results.every((r) => r.good) ? "idle" : "warn" };
    }
  }
}

/**
 * @param {Destination} before
 * @param {Destination} now
 */
function resultOf(before, now) {
  const { name } = now;
  const later = Date.parse(now.next_attempt_at ?? "") > Date.parse(before.next_attempt_at ?? "") + lookMilliseconds;
  const error = now.last_error ? `: ${now.last_error}.` : ".";
  if (now.dead > before.dead) {
    return { final: true, good: false, text: `At ${name}, the attempt made a dead letter.` };
  }
  if (!now.stuck && (now.pending < before.pending || now.delivered > before.delivered || now.pending === 0)) {
    return { final: true, good: true, text: `Delivery to ${name} works again.` };
  }
  if (now.failures > before.failures || later) {
    return { final: true, good: false, text: `The attempt at ${name} failed${error}` };
  }
  return { final: false, good: false, text: `Nothing has changed at ${name} yet. ${now.cause ?? ""}` };
}
