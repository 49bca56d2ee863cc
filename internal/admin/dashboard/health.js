// What sites have reported about their health: in each row of the fleet, and summed up in the overview.

/** @import { Health, Site, SiteHealth, Status } from "./types.js" */
import { fill, find, linkTo, setContent, setLink, setPill, setText, showList } from "./dom.js";
import { ago, bytes, count, plural } from "./format.js";
import { href } from "./route.js";
import { shownSite, siteHref } from "./site.js";

/**
 * @typedef {object} Finding  one thing that a report says about a site
 * @property {string} label
 * @property {string} tone
 * @property {string} [detail]
 * @property {string} [view]  the site's view that says more
 */

/**
 * Fills the parts of a site's row that come from its report.
 * @param {HTMLElement} row
 * @param {Site | undefined} site  undefined for a relay that holds no invite
 * @param {string} now  by this node's clock
 */
export function showHealth(row, site, now) {
  const health = site?.invited ? site.health : null;
  // A request is passed on only once, so the page of a site cannot open that site's own sites.
  const reachable = site && health && health.remote !== "off" && !shownSite ? site.name : "";
  setLink(find(".visit", row), reachable ? "Open this site" : "", siteHref(reachable, href("overview")));
  find(".visit", row).ariaLabel = `Open the site ${reachable}`;

  const unreported = site?.invited ? "not reported" : "–";
  fill(row, {
    ".facts": health ? `relay ${health.version} · ${bytes(room(health))} of room` : unreported,
    ".reported": health ? `reported ${ago(health.at, now)}` : "",
  });
  showList(
    find(".findings", row),
    "finding",
    site && health ? findings(site, health) : [],
    (_, i) => String(i),
    (item, finding) => showFinding(item, finding, reachable),
  );
}

/**
 * Returns by how many bytes a site's data directory can still grow.
 * @param {Health} health
 */
function room(health) {
  return health.full ? 0 : Math.max(0, Math.min(health.max_bytes - health.storage_bytes, health.free_bytes));
}

/**
 * Lists what a report says, the most urgent first.
 * @param {Site} site
 * @param {Health} health
 */
function findings(site, health) {
  /** @type {Finding[]} */
  const all = [];
  if (health.full) {
    all.push({ label: "full", tone: "bad", detail: "It refuses new messages.", view: href("overview") });
  }
  for (const { destination, cause } of health.stuck) {
    all.push({ label: "stuck", tone: "warn", detail: `${destination}: ${cause}`, view: href("overview") });
  }
  if (health.dead > 0) {
    all.push({ label: plural(health.dead, "dead letter"), tone: "warn", view: href("dead") });
  }
  if (site.trouble?.includes("old")) {
    all.push({ label: "old version", tone: "idle" });
  }
  return all.length > 0 ? all : [{ label: "well", tone: site.connected ? "good" : "idle" }];
}

/**
 * @param {HTMLElement} item
 * @param {Finding} finding
 * @param {string} reachable  the site's name, or empty if its views cannot be opened
 */
function showFinding(item, { label, tone, detail = "", view }, reachable) {
  const pill = find("a", item);
  setPill(pill, label, tone);
  setText(find("span:not(.escape)", item), detail);
  if (reachable && view) {
    pill.setAttribute("href", siteHref(reachable, view));
  } else {
    pill.removeAttribute("href");
  }
}

/**
 * Returns each kind of trouble that sites have reported, the most urgent first. `kind` is a state of the fleet's
 * filter.
 * @param {SiteHealth | undefined} counts
 */
export function reportedTrouble(counts) {
  const { full = 0, stuck = 0, dead = 0, old = 0 } = counts ?? {};
  /**
   * @param {string} kind
   * @param {number} sites
   * @param {string} one  what is said of one site
   * @param {string} many
   */
  const say = (kind, sites, one, many) => ({
    kind,
    sites,
    text: sites === 1 ? `1 site ${one}` : `${count(sites)} sites ${many}`,
  });
  const all = [
    say("full", full, "is full", "are full"),
    say("stuck", stuck, "is stuck", "are stuck"),
    say("dead", dead, "holds dead letters", "hold dead letters"),
    say("old", old, "runs an old version", "run an old version"),
  ];
  return all.filter(({ sites }) => sites > 0);
}

/**
 * Shows the overview's notice of the sites in trouble, with links to them.
 * @param {Status} status
 */
export function showSitesInTrouble({ site_health: counts }) {
  const notice = find("#sites-in-trouble");
  const troubles = reportedTrouble(counts);
  notice.hidden = troubles.length === 0;
  notice.dataset.tone = counts?.full ? "bad" : "warn";
  setContent(notice, JSON.stringify(troubles), () => {
    const links = troubles.flatMap(({ kind, text }) => [", ", linkTo(text, href("fleet", { state: kind }))]);
    return ["By their last reports, ", ...links.slice(1), "."];
  });
}
