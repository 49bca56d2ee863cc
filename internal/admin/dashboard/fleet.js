// The fleet: the sites that this node has invited, and any other relays that send to it.

/** @import { Filter, Origin, Site, Status } from "./types.js" */
import { confirmed, done, onAction } from "./actions.js";
import * as api from "./api.js";
import { fill, find, setLink, setPill, showList } from "./dom.js";
import { ago, count, duration, plural, sentence, tone } from "./format.js";
import { showHealth } from "./health.js";
import { Reader } from "./reader.js";
import { href, replace, route } from "./route.js";

/** @typedef {{name: string, state: string, trouble: string[], site?: Site, origin?: Origin}} Member */

const pageSize = 100;
const refreshMilliseconds = 1500;
const states = ["silent", "away", "never heard", "revoked", "connected", "active", "quiet"];
/** The kinds of trouble, the most urgent first. */
const troubles = ["full", "stuck", "silent", "dead", "awaited", "old"];
const natural = new Intl.Collator("en", { numeric: true });

const root = find("#fleet");
const form = /** @type {HTMLFormElement} */ (find("form", root));
/** @type {Status} */
let status;
/** @type {Site[] | undefined} */
let sites;
let wanted = pageSize;
let problem = "";
let acted = false;

const reader = new Reader(async () => {
  try {
    sites = await api.sites();
    problem = "";
  } catch (error) {
    const { message } = /** @type {Error} */ (error);
    problem = `Cannot read the sites. ${sentence(message)} `;
  }
  if (route().view === "fleet") {
    show(route().params);
  }
});

document.addEventListener("acted", () => {
  acted = true;
});
form.addEventListener("submit", (event) => event.preventDefault());
form.oninput = () => {
  wanted = pageSize;
  /** @type {Filter} */
  const filter = {};
  for (const [name, value] of new FormData(form)) {
    if (value) {
      filter[name] = String(value);
    }
  }
  replace(href("fleet", filter));
};
find(".more", root).onclick = () => {
  wanted += pageSize;
  show(route().params);
  find(`tbody tr:nth-child(${wanted - pageSize + 1}) a`, root).focus();
};

/**
 * @param {Status} latest
 * @param {Filter} filter
 */
export function showFleet(latest, filter) {
  status = latest;
  reader.poll("", refreshMilliseconds, acted || sites === undefined);
  acted = false;
  show(filter);
}

/** @param {Filter} filter */
function show({ name = "", state = "" }) {
  for (const [field, value] of Object.entries({ name, state })) {
    const input = /** @type {HTMLInputElement} */ (find(`[name=${field}]`, form));
    if (!input.matches(":focus")) {
      input.value = value;
    }
  }
  const all = sites ? members(sites, status.origins) : [];
  const part = name.trim().toLowerCase();
  const fitting = all.filter((m) => m.name.toLowerCase().includes(part) && fitsState(m, state));
  fill(root, {
    h2: sites ? title(sites.length, all.length - sites.length) : "Fleet",
    ".note": problem + tally(all, fitting.length),
  });
  find("table", root).hidden = fitting.length === 0;
  find(".more", root).hidden = fitting.length <= wanted;

  const focused = document.activeElement;
  const at = root.contains(focused) ? focused?.closest("tr")?.sectionRowIndex : undefined;
  showList(find("tbody", root), "member-row", fitting.slice(0, wanted), (m) => m.name, showMember);
  // If the row with the focus was removed, move the focus to the row that is now in its place.
  if (at !== undefined && !focused?.isConnected) {
    const link = find(`tbody tr:nth-child(${Math.min(at + 1, fitting.length)}) a`, root);
    const successor = link ?? find("h2", root);
    successor.focus();
  }
}

/**
 * @param {Member} member
 * @param {string} state  the filter's state; empty for any
 */
function fitsState(member, state) {
  if (state === "trouble") {
    return member.trouble.length > 0;
  }
  if (state === "not connected") {
    return member.site !== undefined && !member.site.connected;
  }
  return state === "" || state === member.state || member.trouble.includes(state);
}

/**
 * Says how many members are in each state, and how many fit the filter.
 * @param {Member[]} all
 * @param {number} fitting
 */
function tally(all, fitting) {
  if (all.length === 0) {
    return "";
  }
  const parts = [];
  for (const state of states) {
    const n = all.filter((m) => m.state === state).length;
    if (n > 0) {
      parts.push(`${count(n)} ${state}`);
    }
  }
  let text = `${parts.join(", ")}.`;
  const troubled = all.filter((m) => m.trouble.length > 0).length;
  if (troubled > 0) {
    text += ` ${count(troubled)} in trouble.`;
  }
  if (fitting === all.length) {
    return text;
  }
  return `${text} ${count(fitting)} of them ${fitting === 1 ? "fits" : "fit"} the filter.`;
}

/**
 * @param {number} invited
 * @param {number} others
 */
function title(invited, others) {
  if (invited === 0) {
    return others === 0 ? "No site is invited, and no relay has sent here" : plural(others, "origin");
  }
  return plural(invited, "site") + (others > 0 ? ` and ${plural(others, "other origin")}` : "");
}

/**
 * Joins sites and origins by name. The rows that need attention come first.
 * @param {Site[]} invited
 * @param {Origin[]} origins
 * @returns {Member[]}
 */
function members(invited, origins) {
  const siteOf = new Map(invited.map((s) => [s.name, s]));
  const originOf = new Map(origins.map((o) => [o.name, o]));
  const names = new Set([...siteOf.keys(), ...originOf.keys()]);
  const all = [...names].map((name) => {
    const site = siteOf.get(name);
    const origin = originOf.get(name);
    const state = stateOf(site, origin);
    const trouble = troubles.filter((kind) => kind === state || site?.trouble?.includes(kind));
    return { name, site, origin, state, trouble };
  });
  return all.sort((a, b) => rank(a) - rank(b) || natural.compare(a.name, b.name));
}

/**
 * Returns a lower number for a member that needs attention sooner. A site that has been heard and is now away comes
 * before the members that have no trouble.
 * @param {Member} member
 */
function rank({ trouble, state }) {
  if (trouble.length > 0) {
    return troubles.indexOf(trouble[0]);
  }
  return troubles.length + (state === "away" ? 0 : 1);
}

/**
 * @param {Site | undefined} site
 * @param {Origin | undefined} origin
 */
function stateOf(site, origin) {
  if (site && !site.invited) {
    return "revoked";
  }
  if (site?.connected && origin?.state !== "silent") {
    return "connected";
  }
  if (site?.last_heard === null) {
    return "never heard";
  }
  if (site?.receive?.length && origin?.state !== "silent") {
    return "away";
  }
  return origin?.state ?? "quiet";
}

/**
 * @param {HTMLElement} row
 * @param {Member} member
 */
function showMember(row, member) {
  const { name, state, site, origin } = member;
  const heard = site?.last_heard ?? origin?.last_heard;
  const offset = origin?.clock_offset_seconds ?? 0;
  const queued = site?.destinations?.length ? site : undefined;
  setLink(find(".name", row), name, href("search", { origin: name }));
  const troubled = member.trouble.some((kind) => kind !== "old") && state !== "silent";
  setPill(find(".state", row), state, troubled ? "warn" : tone(state));
  fill(row, {
    ".cause": (site?.connected && site.cause) || "",
    ".heard": heard ? ago(heard, status.time) : "never",
    ".heartbeat": origin?.heartbeat_seconds ? `heartbeat ${duration(origin.heartbeat_seconds)}` : "",
    ".clock": aboutClock(offset),
    ".backlog": origin ? count(origin.backlog) : "–",
    // A relay gives its backlog with each batch or heartbeat, so the figure is as old as the last of those.
    ".backlog-age": origin ? `as of ${ago(origin.last_heard, status.time)}` : "",
    ".delivered": queued ? count(queued.delivered) : "–",
  });
  find(".cause", row).title = site?.cause ?? ""; // a long cause is cut short in the row
  showHealth(row, site, status.time);
  const pending = queued ? count(queued.pending) : "–";
  setLink(find(".pending", row), pending, href("search", { site: name, state: "pending" }));
  if (!queued?.pending) {
    find(".pending", row).removeAttribute("href");
  }
  let unsettled = "";
  if (site?.forwarded) {
    unsettled = `${count(site.forwarded)} forwarded`;
    if (site.remote_dead) {
      unsettled += `, ${count(site.remote_dead)} dead there`;
    }
  }
  setLink(find(".forwarded", row), unsettled, href("search", { site: name, state: "forwarded" }));
  setLink(find(".dead", row), site?.dead ? plural(site.dead, "dead letter") : "", href("dead", { site: name }));
  find(".forget", row).ariaLabel = `Forget ${name}`;
  onAction(find(".forget", row), () => forget(name));
}

/** @param {number} offset  how many seconds a member's clock is ahead of this node's */
function aboutClock(offset) {
  if (offset === 0) {
    return "";
  }
  const direction = offset > 0 ? "ahead" : "behind";
  return `its clock is ${duration(Math.abs(offset))} ${direction}`;
}

/** @param {string} name */
async function forget(name) {
  const site = await readSite(name);
  const held = heldFor(site);
  /** @type {[string, string][]} */
  const covers = [];
  if (site && held > 0) {
    covers.push(["pending", count(site.pending)]);
    covers.push(["forwarded", count(site.forwarded)]);
    covers.push(["dead", count(site.dead)]);
  }
  const asked = await confirmed({
    question: held > 0 ? `Forget ${name}, and discard ${plural(held, "message")} for it?` : `Forget ${name}?`,
    covers,
    consequence: site
      ? "Its invite stops working, and no more messages are kept for it."
      : "It leaves this list, until it sends again.",
    verb: held > 0 ? "Forget and discard" : "Forget",
    danger: true,
  });
  if (!asked) {
    return done("Nothing was changed.");
  }
  // If no message was waiting, discard is not set, so the node refuses if a message has arrived since.
  if (held > 0) {
    const now = await readSite(name);
    if (heldFor(now) > held) {
      return done("Nothing was changed.", `More messages have come for ${name}. Look again.`);
    }
  }
  const { count: discarded } = await api.forget(name, held > 0);
  if (discarded > 0) {
    return done(`Forgot ${name}, and discarded ${plural(discarded, "message")}.`);
  }
  return done(`Forgot ${name}.`);
}

/**
 * Asks the node for one site's current state.
 * @param {string} name
 */
async function readSite(name) {
  const all = await api.sites();
  return all.find((site) => site.name === name);
}

/**
 * Counts the messages that the node keeps for a site.
 * @param {Site | undefined} site
 */
const heldFor = (site) => (site ? site.pending + site.forwarded + site.dead : 0);
