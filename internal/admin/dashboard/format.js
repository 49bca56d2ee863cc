// Numbers, lengths of time and states, in words.

/** @import { Message } from "./types.js" */

/** @param {number} n */
export const count = (n) => n.toLocaleString("en", { maximumFractionDigits: n < 10 ? 1 : 0 });

/**
 * Gives a large number in few characters, such as "1.2M".
 * @param {number} n
 */
export const brief = (n) => (n < 1000 ? count(n) : n.toLocaleString("en", { notation: "compact" }));

/**
 * @param {number} n
 * @param {string} noun
 */
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

/** @param {number} n */
export function bytes(n) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(n, 1)) / 10), units.length - 1);
  return `${count(n / 1024 ** power)} ${units[power]}`;
}

/**
 * Formats a length of time in its two largest units, such as "3m 20s".
 * @param {number} seconds
 */
export function duration(seconds) {
  const s = Math.max(0, Math.round(seconds));
  const amounts = [s / 86400, (s / 3600) % 24, (s / 60) % 60, s % 60].map(Math.floor);
  const first = amounts.findIndex((n) => n > 0);
  const parts = amounts.flatMap((n, i) => (n > 0 && i <= first + 1 ? [n + "dhms"[i]] : []));
  return parts.join(" ") || "0s";
}

/**
 * @param {string} time
 * @param {string} now  by the same clock
 */
export const ago = (time, now) => `${duration((Date.parse(now) - Date.parse(time)) / 1000)} ago`;

/**
 * Names where a message goes.
 * @param {Message} m
 */
export function whereTo({ destination, site }) {
  if (site) {
    return `${site} (${destination})`;
  }
  return destination || "no destination";
}

/** @param {string} text */
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** @param {string} text */
export const sentence = (text) => capital(text).replace(/\.?$/, ".");

/**
 * Returns the names of one or two things. For more, returns a count such as "3 sites".
 * @param {{name: string}[]} things
 * @param {string} noun
 */
export function names(things, noun) {
  if (things.length > 2) {
    return plural(things.length, noun);
  }
  return things.map((thing) => thing.name).join(" and ");
}

/**
 * Gives the colour of a state of a destination, a message or a site.
 * @param {string} state
 */
export function tone(state) {
  if (["ready", "delivered", "active", "connected"].includes(state)) {
    return "good";
  }
  if (["backoff", "waiting", "retrying"].includes(state)) {
    return "warn";
  }
  return ["held", "dead", "silent"].includes(state) ? "bad" : "idle";
}

/** @type {Readonly<Record<string, string>>} */
const reasons = {
  refused: "Refused by the application",
  conflict: "Its id was used for other content",
  expired: "Expired before delivery",
  stopped: "Stopped by stop_when or an operator",
  unrouted: "No destination takes it",
  too_large: "Too large for the path",
  attempts: "Out of attempts",
  loop: "It went round a loop of relays",
  forbidden: "Its sender may not send it",
  incomplete: "Parts of its file are missing",
  key: "Behind an earlier message with its key",
  claim: "Another node has claimed it",
};

/** @param {string} name */
export const reason = (name) => reasons[name] ?? name;

/**
 * Says why a message is in its state, if there is more to say.
 * @param {Message} m
 */
export function why({ state, reason: name, remote }) {
  if (state === "gone") {
    return "Discarded, or delivered and freed";
  }
  if (!remote) {
    return reason(name);
  }
  const there = `At the far end: ${remote.state}`;
  return remote.reason ? `${there}. ${reason(remote.reason)}` : there;
}
