// The fleet: the sites that this node has invited, and any other relays that send to it.

/** @import { Filter, Origin, Site, Status } from "./types.js" */
import { confirmed, done, onAction } from "./actions.js";
import * as api from "./api.js";
import { fill, find, setLink, setPill, showList } from "./dom.js";
import { ago, count, duration, plural, sentence, tone } from "./format.js";
import { Reader } from "./reader.js";
import { href, replace, route } from "./route.js";

/** @typedef {{name: string, state: string, awaited: boolean, site?: Site, origin?: Origin}} Member */

const pageSize = 100, refreshMilliseconds = 1500;
const states = ["silent", "away", "never heard", "revoked", "connected", "active", "quiet"];
const natural = new Intl.Collator("en", { numeric: true });

const root = find("#fleet"), form = /** @type {HTMLFormElement} */ (find("form", root));
/** @type {Status} */
let status;
/** @type {Site[] | undefined} */
let sites;
let wanted = pageSize, problem = "", acted = false;

const reader = new Reader(async () => {
  try {
    [sites, problem] = [await api.sites(), ""];
  } catch (error) {
    problem = `Cannot read the sites. ${sentence(/** @type {Error} */ (error).message)} `;
  }
  if (route().view === "fleet") show(route().params);
});

document.addEventListener("acted", () => (acted = true));
form.addEventListener("submit", (event) => event.preventDefault());
form.oninput = () => {
  wanted = pageSize;
  replace(href("fleet", Object.fromEntries([...new FormData(form)].flatMap(([name, value]) => (value ? [[name, String(value)]] : [])))));
};
find(".more", root).onclick = () => {
  wanted += pageSize;
  show(route().params);
  find(`tbody tr:nth-child(${wanted - pageSize + 1}) a`, root).focus();
};

/** @param {Status} latest @param {Filter} filter */
export function showFleet(latest, filter) {
  status = latest;
  reader.poll("", refreshMilliseconds, acted || sites === undefined);
  acted = false;
  show(filter);
}

/** @param {Filter} filter */
function show({ name = "", state = "" }) {
  for (const [field, value] of Object.entries({ name, state })) {
    if (form.querySelector(`[name=${field}]:focus`) === null) /** @type {HTMLInputElement} */ (find(`[name=${field}]`, form)).value = value;
  }
  const all = sites ? members(sites, status.origins) : [], part = name.trim().toLowerCase();
  const fitting = all.filter((m) => m.name.toLowerCase().includes(part) && (state === "awaited" ? m.awaited : ["", m.state].includes(state)));
  const tally = states.flatMap((s) => (all.some((m) => m.state === s) ? [`${count(all.filter((m) => m.state === s).length)} ${s}`] : []));
  const fit = fitting.length < all.length ? ` ${count(fitting.length)} of them ${fitting.length === 1 ? "fits" : "fit"} the filter.` : "";
  fill(root, { h2: sites ? title(sites.length, all.length - sites.length) : "Fleet", ".note": problem + (all.length > 0 ? `${tally.join(", ")}.${fit}` : "") });
  find("table", root).hidden = fitting.length === 0;
  find(".more", root).hidden = fitting.length <= wanted;

  const focused = document.activeElement, at = root.contains(focused) ? focused?.closest("tr")?.sectionRowIndex : undefined;
  showList(find("tbody", root), "member-row", fitting.slice(0, wanted), (m) => m.name, showMember);
  // If the row with the focus was removed, move the focus to the row that is now in its place.
  if (at !== undefined && !focused?.isConnected) (find(`tbody tr:nth-child(${Math.min(at + 1, fitting.length)}) a`, root) ?? find("h2", root)).focus();
}

/** @param {number} invited @param {number} others */
function title(invited, others) {
  if (invited === 0) return others === 0 ? "No site is invited, and no relay has sent here" : plural(others, "origin");
  return plural(invited, "site") + (others > 0 ? ` and ${plural(others, "other origin")}` : "");
}

/**
 * Joins sites and origins by name. The rows that need attention come first.
 * @param {Site[]} invited
 * @param {Origin[]} origins
 * @returns {Member[]}
 */
function members(invited, origins) {
  const siteOf = new Map(invited.map((s) => [s.name, s])), originOf = new Map(origins.map((o) => [o.name, o]));
  /** @param {Member} m */
  const rank = (m) => (m.state === "silent" ? 0 : hasDead(m) ? 1 : m.awaited ? 2 : 3);
  return [...new Set([...siteOf.keys(), ...originOf.keys()])].map((name) => {
    const site = siteOf.get(name), origin = originOf.get(name);
    return { name, site, origin, state: stateOf(site, origin), awaited: site !== undefined && !site.connected && site.pending + site.forwarded > 0 };
  }).sort((a, b) => rank(a) - rank(b) || natural.compare(a.name, b.name));
}

/** @param {Member} member */
const hasDead = ({ site }) => site !== undefined && site.dead + site.remote_dead > 0;

/** @param {Site | undefined} site @param {Origin | undefined} origin */
function stateOf(site, origin) {
  if (site && !site.invited) return "revoked";
  if (site?.connected && origin?.state !== "silent") return "connected";
  if (site?.last_heard === null) return "never heard";
  return site?.receive?.length && origin?.state !== "silent" ? "away" : origin?.state ?? "quiet";
}

/** @param {HTMLElement} row @param {Member} member */
function showMember(row, member) {
  const { name, state, site, origin } = member, heard = site?.last_heard ?? origin?.last_heard, offset = origin?.clock_offset_seconds ?? 0;
  const queued = site?.destinations?.length ? site : undefined;
  setLink(find(".name", row), name, href("search", { origin: name }));
  setPill(find(".state", row), state, (member.awaited || hasDead(member)) && state !== "silent" ? "warn" : tone(state));
  fill(row, {
    ".cause": (site?.connected && site.cause) || "",
    ".heard": heard ? ago(heard, status.time) : "never",
    ".heartbeat": origin?.heartbeat_seconds ? `heartbeat ${duration(origin.heartbeat_seconds)}` : "",
    ".clock": offset === 0 ? "" : `its clock is ${duration(Math.abs(offset))} ${offset > 0 ? "ahead" : "behind"}`,
    ".backlog": heard ? count(site?.backlog ?? origin?.backlog ?? 0) : "–",
    ".delivered": queued ? count(queued.delivered) : "–",
  });
  setLink(find(".pending", row), queued ? count(queued.pending) : "–", href("search", { site: name, state: "pending" }));
  if (!queued?.pending) find(".pending", row).removeAttribute("href");
  const unsettled = site?.forwarded ? `${count(site.forwarded)} forwarded${site.remote_dead ? `, ${count(site.remote_dead)} dead there` : ""}` : "";
  setLink(find(".forwarded", row), unsettled, href("search", { site: name, state: "forwarded" }));
  setLink(find(".dead", row), site?.dead ? plural(site.dead, "dead letter") : "", href("dead", { site: name }));
  find(".forget", row).ariaLabel = `Forget ${name}`;
  onAction(find(".forget", row), () => forget(name));
}

/** @param {string} name */
async function forget(name) {
  const site = (await api.sites()).find((s) => s.name === name), held = site ? site.pending + site.forwarded + site.dead : 0;
  const asked = await confirmed({
    question: held > 0 ? `Forget ${name}, and discard ${plural(held, "message")} for it?` : `Forget ${name}?`,
    covers: site && held > 0 ? [["pending", count(site.pending)], ["forwarded", count(site.forwarded)], ["dead", count(site.dead)]] : [],
    consequence: site ? "Its invite stops working, and no more messages are kept for it." : "It leaves this list, until it sends again.",
    verb: held > 0 ? "Forget and discard" : "Forget",
    danger: true,
  });
  if (!asked) return done("Nothing was changed.");
  // If no message was waiting, discard is not set, so the node refuses if a message has arrived since.
  const now = held > 0 ? (await api.sites()).find((s) => s.name === name) : undefined;
  if (now && now.pending + now.forwarded + now.dead > held) return done("Nothing was changed.", `More messages have come for ${name}. Look again.`);
  const { count: discarded } = await api.forget(name, held > 0);
  return done(`Forgot ${name}${discarded > 0 ? `, and discarded ${plural(discarded, "message")}` : ""}.`);
}
