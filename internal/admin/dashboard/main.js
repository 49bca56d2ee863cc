// Polls the node's status, and shows it in the view that the address names.

/** @import { Status } from "./types.js" */
import * as api from "./api.js";
import { showAudit } from "./audit.js";
import { Charts } from "./charts.js";
import { countDown } from "./destinations.js";
import { refreshDetails, showDetails } from "./details.js";
import { fill, find, setText } from "./dom.js";
import { showFleet } from "./fleet.js";
import { brief, duration, sentence } from "./format.js";
import { showInvites } from "./invites.js";
import { MessageList } from "./list.js";
import { askForToken } from "./login.js";
import { showOverview } from "./overview.js";
import { showRetry } from "./retry.js";
import { route, views } from "./route.js";
import { showSearchForm } from "./search.js";
import { shownSite } from "./site.js";
import { showSummary, summarize } from "./summary.js";
import { moment } from "./time.js";

// A site's link may be slow or metered, so the page asks a site less often, and not at all while the tab is hidden.
const pollMilliseconds = shownSite ? 3000 : 1000;
const subject = shownSite || "this node";

const charts = new Charts();
/** @type {Record<string, MessageList | undefined>} */
const lists = { dead: new MessageList("dead", { state: "dead" }), search: new MessageList("search", {}) };
/** @type {Status | undefined} */
let latest;
let heardAt = 0;
let shown = "";

async function run() {
  for (;;) {
    const pause = new AbortController();
    const woken = new Promise((resolve) => {
      for (const name of ["acted", "visibilitychange"]) {
        document.addEventListener(name, resolve, { signal: pause.signal });
      }
    });
    if (!shownSite || !document.hidden) {
      await poll();
    }
    await Promise.race([woken, new Promise((resolve) => setTimeout(resolve, pollMilliseconds))]);
    pause.abort();
  }
}

async function poll() {
  let status;
  try {
    status = await api.status();
  } catch (error) {
    if (!(error instanceof api.Refusal && error.status === 401)) {
      return showUnreachable(error);
    }
    showStale("");
    shown = "";
    await askForToken();
    return poll();
  }
  try {
    showStatus(status);
  } catch (error) {
    // A site can answer with any JSON. This node's own status always has the right form.
    if (!shownSite) {
      throw error;
    }
    latest = undefined;
    shown = "";
    showUnreachable(new api.Refusal(502, "it is not the status of a relay"));
  }
}

/** @param {Status} status */
function showStatus(status) {
  latest = status;
  showStale("");
  showFrame(status);
  charts.add(status);
  showView();
  lists[route().view]?.follow(status);
  refreshDetails();
  heardAt = Date.now();
  showAge();
}

/** Says how old the figures of a site are. */
function showAge() {
  const seconds = Math.floor((Date.now() - heardAt) / 1000);
  setText(find("#site-age"), heardAt > 0 ? `Its figures are ${duration(seconds)} old.` : "");
}

/**
 * Shows the parts of the page that every view shares.
 * @param {Status} status
 */
function showFrame(status) {
  document.body.dataset.session = status.read_only ? "read" : "full";
  const about = [status.role, `relay ${status.version}`, `up ${duration(status.uptime_seconds)}`];
  if (status.read_only) {
    about.push("read-only");
  }
  fill(document, {
    // A site is shown under the name of its invite, whatever it calls itself.
    "#name": shownSite || status.name,
    "#about": about.join(" · "),
    "#dead-count": status.dead > 0 ? brief(status.dead) : "",
  });
  find("#change-token").hidden = !api.hasToken();
  const hasFleet = status.role === "secondary" || status.origins.length > 0 || status.destinations.some((d) => d.sites);
  find("#to-fleet").hidden = !hasFleet && route().view !== "fleet";
  find("#to-invites").hidden = status.role !== "secondary" && route().view !== "invites";
  showRetry(status);
  showSummary(summarize(status));
}

function showView() {
  if (latest === undefined) {
    return;
  }
  const { view, params, open } = route();
  const address = JSON.stringify([view, params]);
  for (const name of views) {
    find(`#${name}`).hidden = name !== view;
    find(`#to-${name}`).ariaCurrent = name === view ? "page" : null;
  }
  if (view === "overview") {
    showOverview(latest);
  }
  if (view === "fleet") {
    showFleet(latest, params);
  }
  if (view === "invites") {
    showInvites(latest, address !== shown);
  }
  if (view === "audit") {
    showAudit(address !== shown);
  }
  if (address !== shown) {
    shown = address;
    if (view === "search") {
      showSearchForm(params);
    }
    for (const [name, list] of Object.entries(lists)) {
      list?.show(name === view ? params : undefined, latest);
    }
    // The link that the user followed may now be hidden with its view. If so, move the focus to this view's tab.
    setTimeout(() => {
      if (!open && document.activeElement?.checkVisibility() === false) {
        find(`#to-${view}`).focus();
      }
    });
  }
  showDetails(open);
}

/** @param {unknown} error */
function showUnreachable(error) {
  let cause = "It is stopped or hung, or the network to it is down.";
  if (error instanceof api.Refusal) {
    cause = shownSite ? sentence(error.message) : `The answer was: ${error.message}.`;
  }
  const age = heardAt > 0 ? ` This page is as it was at ${moment(heardAt)}.` : "";
  if (latest === undefined) {
    document.body.dataset.session = "none";
    find("#overview").hidden = false; // the cause is shown there
  }
  showStale(`Cannot reach ${subject}.${age}`);
  showSummary({ tone: "bad", headline: `Cannot reach ${subject}`, subline: `${cause} This page keeps trying.` });
}

/**
 * Sets the notice that the page is out of date. The notice stays in view, above any dialog.
 * @param {string} text  empty while the node answers
 */
function showStale(text) {
  const notice = find("#stale");
  document.body.classList.toggle("stale", text !== "");
  setText(notice, text);
  notice.togglePopover(false);
  notice.togglePopover(text !== "");
}

addEventListener("hashchange", showView);
document.addEventListener("reload", () => {
  shown = "";
  showView();
});
for (const link of document.querySelectorAll("nav a")) {
  link.addEventListener("click", () => {
    if (link.getAttribute("href") === location.hash) {
      document.dispatchEvent(new Event("reload"));
    }
  });
}
find("#change-token").onclick = () => {
  api.forgetToken();
  document.dispatchEvent(new Event("acted"));
};
if (shownSite) {
  find("#site").hidden = false;
  fill(document, { "#name": shownSite, "#site-name": shownSite });
  setInterval(showAge, 250);
}
setInterval(countDown, 250);
run();
