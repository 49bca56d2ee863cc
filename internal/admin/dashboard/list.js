// A list of the messages that fit a filter: the dead letters, or a search. The list keeps its rows and counts up to
// date.

/** @import { Counts, Filter, Status } from "./types.js" */
import { clone, fill, find, setText } from "./dom.js";
import * as api from "./api.js";
import { describe, filterOf } from "./filter.js";
import { count, duration, plural, sentence } from "./format.js";
import { showFilter, showGroups } from "./groups.js";
import { offerGroup } from "./letters.js";
import { Reader } from "./reader.js";
import { Rows } from "./rows.js";
import { zone } from "./time.js";

const staleMilliseconds = 10_000;

export class MessageList {
  #view;
  #fixed;
  #root = clone("list");
  #stop = new AbortController();
  #acted = false;
  /** @type {((status: Status, atOnce: boolean) => void) | undefined} */
  #poll;

  /**
   * @param {string} view
   * @param {Filter} fixed  the part of the filter that the view always has
   */
  constructor(view, fixed) {
    this.#view = view;
    this.#fixed = fixed;
    find(`#${view}`).append(this.#root);
    find(".groups", this.#root).toggleAttribute("open", matchMedia("(min-width: 68rem)").matches);
    document.addEventListener("acted", () => {
      this.#acted = true;
    });
  }

  /**
   * Starts a new list for a filter. With no filter, stops updating the list.
   * @param {Filter | undefined} params
   * @param {Status} status
   */
  show(params, status) {
    this.#stop.abort();
    this.#stop = new AbortController();
    this.#poll = undefined;
    this.#root.hidden = params === undefined || Object.keys({ ...params, ...this.#fixed }).length === 0;
    if (params === undefined || this.#root.hidden) {
      return;
    }
    this.#begin(filterOf(params), this.#stop.signal);
    this.#acted = true;
    this.follow(status);
  }

  /** @param {Status} status */
  follow(status) {
    this.#poll?.(status, this.#acted);
    this.#acted = false;
  }

  /**
   * @param {Filter} given
   * @param {AbortSignal} signal
   */
  #begin(given, signal) {
    const root = this.#root;
    const filter = { ...given, ...this.#fixed };
    const noun = this.#fixed.state ? "dead letter" : "message";
    // The focused element is about to be removed, so move the focus to the heading.
    if (root.contains(document.activeElement)) {
      find("h2", root).focus({ preventScroll: true });
    }
    const rows = new Rows(root, filter, signal);
    /** @type {Status} */
    let latest;
    // total is the count of matches. missed is how many of them left the list before their page was read.
    let total = 0;
    let missed = 0;
    /** @param {string} text */
    const note = (text) => {
      if (!signal.aborted) {
        setText(find(".note", root), text);
      }
    };
    /** @param {Error} error */
    const failed = (error) => note(`Cannot search. ${sentence(error.message)}`);
    const shown = () => note(rows.size > 0 ? aboutRows(rows, missed) : whyNone(given, noun, latest));

    setText(find("h2", root), `Counting ${noun}s…`);
    note("Searching…");
    showFilter(root, this.#view, given);
    showGroups(root, this.#view, given, []);
    find("header .actions", root).classList.add("reserved");
    offerGroup(root, filter, () => document.dispatchEvent(new Event("reload")));
    /** @param {HTMLElement | null} link  the link of the first new row */
    const added = (link) => {
      link?.focus();
      missed = rows.complete ? total - rows.size : 0;
      // If any messages were missed, count again.
      this.#acted ||= missed > 0;
      shown();
    };
    find(".more", root).onclick = () => rows.more().then(added, failed);

    const table = new Reader(() => rows.refresh().then(shown, failed));
    // A count reads every match. The total of all dead letters needs no count, because status has it.
    const allDead = Boolean(this.#fixed.state) && Object.keys(given).length === 0;
    /** @param {Counts} found */
    const counted = (found) => {
      if (signal.aborted) {
        return;
      }
      total = found.count;
      if (!allDead) {
        this.#showCounts(found, noun);
      }
      const groups = found.groups.filter((g) => !this.#fixed[g.field]);
      showGroups(root, this.#view, given, groups);
    };
    const notCounted = () => {
      if (!signal.aborted && !allDead) {
        setText(find("h2", root), "No count");
      }
    };
    const counts = new Reader(() => api.counts(filter, signal).then(counted, notCounted));
    this.#poll = (status, atOnce) => {
      const figures = status.destinations.map((d) => [d.pending, d.delivered, d.retrying, d.forwarded]);
      const state = JSON.stringify([status.dead, figures]);
      latest = status;
      if (allDead) {
        this.#showTotal(plural(status.dead, noun), status.dead > 0, "all");
      }
      table.poll(state, staleMilliseconds, atOnce);
      counts.poll(this.#fixed.state ? String(status.dead) : state, 6 * staleMilliseconds, atOnce);
    };
  }

  /**
   * @param {Counts} found
   * @param {string} noun
   */
  #showCounts({ count: all, more, groups }, noun) {
    const states = groups.find((g) => g.field === "state")?.values ?? [];
    const dead = states.find((group) => group.value === "dead")?.count ?? 0;
    // A message has a row for each destination and site.
    const spread = groups.some((g) => ["destination", "site"].includes(g.field) && g.values.length > 1);
    const amount = spread && !this.#fixed.state ? `${count(all)} deliveries` : plural(all, noun);
    this.#showTotal(more ? `Over ${amount}` : amount, dead > 0, dead < all ? "the dead" : "these");
  }

  /**
   * @param {string} title
   * @param {boolean} anyDead
   * @param {string} which  of them the buttons act on
   */
  #showTotal(title, anyDead, which) {
    fill(this.#root, { h2: title, ".replay-all": `Replay ${which}…`, ".discard-all": `Discard ${which}…` });
    if (anyDead) {
      find("header .actions", this.#root).classList.remove("reserved");
    }
  }
}

/**
 * @param {Rows} rows
 * @param {number} missed
 */
function aboutRows({ size, changed }, missed) {
  let text = `${count(size)} shown, oldest first. Times are in ${zone}.`;
  if (changed > 0) {
    text += ` The count at the top leaves out ${count(changed)} whose state has changed since.`;
  }
  if (missed > 0) {
    text += ` Another ${count(missed)} changed state, or passed storage.retain, before they were shown.`;
  }
  return text;
}

/**
 * @param {Filter} filter
 * @param {string} noun
 * @param {Status} status
 */
function whyNone(filter, noun, { accepted, dead, storage }) {
  const asked = describe(filter)
    .map(([field, value]) => `${field} “${value}”`)
    .join(" and ");
  if (noun !== "message") {
    if (dead === 0 || !asked) {
      return "None. A message that relay gives up on is kept here.";
    }
    return `No dead letter has ${asked}.`;
  }
  if (accepted === 0) {
    return "This node has not accepted any message yet.";
  }
  let text = asked ? `No message here has ${asked}.` : "This node holds no message now.";
  if (filter.id || filter.key || filter.origin || filter.site || filter.topic) {
    text += " A name must match whole, in the same case; only a topic may use *.";
  }
  if (!filter.state || filter.state === "delivered") {
    text += ` A delivered message is kept for ${duration(storage.retain_seconds)}, and may be gone.`;
  }
  return text;
}
