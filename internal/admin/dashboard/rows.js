// A table of messages. A row stays in its place when its message changes state or is gone, and shows the current state.

/** @import { Filter, Message, Page } from "./types.js" */
import * as api from "./api.js";
import { fill, find, setLink, setPill, showList } from "./dom.js";
import { plural, tone, whereTo, why } from "./format.js";
import { offerOne } from "./letters.js";
import { messageHref } from "./route.js";
import { moment } from "./time.js";

const pageSize = 25;
const largestPage = 1000;
/** A browser opens at most six connections to a host. Lookups use only three, so that status never has to wait. */
const lookupsAtOnce = 3;

export class Rows {
  /**
   * The messages by ref, in the order of the rows.
   * @type {Map<string, Message>}
   */
  #messages = new Map();
  #next = "";
  #root;
  #filter;
  #signal;

  /**
   * @param {HTMLElement} root
   * @param {Filter} filter
   * @param {AbortSignal} signal  ends its use of root
   */
  constructor(root, filter, signal) {
    this.#root = root;
    this.#filter = filter;
    this.#signal = signal;
    this.#show();
  }

  get size() {
    return this.#messages.size;
  }

  get complete() {
    return this.#next === "";
  }

  /** Counts the rows that are shown although their messages are gone, or have left the filter's state. */
  get changed() {
    const { state } = this.#filter;
    return [...this.#messages.values()].filter((m) => m.state === "gone" || (state && m.state !== state)).length;
  }

  /** Adds the next page, and returns the link of its first row. */
  async more() {
    const before = this.size;
    const page = await api.search({ ...this.#filter, after: this.#next, limit: String(pageSize) }, this.#signal);
    this.#add(page);
    this.#show();
    return find(`tbody tr:nth-child(${Math.min(before + 1, this.size)}) .id`, this.#root);
  }

  /** Reads the rows again. A row that no longer fits the filter is looked up on its own, if it is in view. */
  async refresh() {
    const limit = Math.min(Math.max(this.size, pageSize), largestPage);
    const page = await api.search({ ...this.#filter, limit: String(limit) }, this.#signal);
    const fitting = new Set(page.messages.map((m) => m.ref));
    const rows = find("tbody", this.#root).children;
    const missing = [...this.#messages.values()].filter((old, i) => {
      const mayChange = !["delivered", "gone"].includes(old.state);
      return !fitting.has(old.ref) && mayChange && (i < pageSize || inView(rows[i]));
    });
    for (const m of page.messages) {
      if (this.#messages.has(m.ref)) {
        this.#messages.set(m.ref, m);
      }
    }
    if (this.complete && this.size <= largestPage) {
      this.#add(page);
    }
    // The workers share one iterator, so each message is looked up once.
    const remaining = missing.values();
    const worker = async () => {
      for (const old of remaining) {
        await this.#lookUp(old);
      }
    };
    await Promise.all(Array.from({ length: lookupsAtOnce }, worker));
    this.#show();
  }

  /** @param {Message} old */
  async #lookUp(old) {
    const { messages } = await api.search({ ref: old.ref }, this.#signal);
    const [now] = messages;
    this.#messages.set(old.ref, now ?? { ...old, state: "gone", reason: "", last_error: "", reply: "" });
  }

  /** @param {Page} page */
  #add({ messages, next }) {
    for (const m of messages) {
      this.#messages.set(m.ref, m);
    }
    this.#next = next;
  }

  #show() {
    if (this.#signal.aborted) {
      return;
    }
    const messages = [...this.#messages.values()];
    const copies = Map.groupBy(messages, nameOf);
    find("table", this.#root).hidden = messages.length === 0;
    find(".more", this.#root).hidden = this.complete;
    showList(
      find("tbody", this.#root),
      "message-row",
      messages,
      (m) => m.ref,
      (row, m) => {
        setLink(find(".id", row), m.id, messageHref(m.ref));
        setPill(find(".state", row), m.state, tone(m.state));
        fill(row, {
          ".topic": m.topic,
          ".ref": copies.get(nameOf(m))?.length === 1 ? "" : `ref ${m.ref}`,
          ".origin": m.origin,
          ".destination-name": `to ${whereTo(m)}`,
          ".attempts": plural(m.attempts, "attempt"),
          ".why": explanation(m),
          ".time": moment(m.time),
        });
        offerOne(row, m);
      },
    );
  }
}

/**
 * Returns the fields by which a user tells rows apart. Rows that are equal in these differ only in their refs.
 * @param {Message} m
 */
const nameOf = (m) => JSON.stringify([m.id, m.topic, m.origin, m.destination, m.site]);

/**
 * Returns the most useful text about why a message is in its state.
 * @param {Message} m
 */
function explanation(m) {
  if (m.reply) {
    return m.reply;
  }
  const refusal = m.reason === "refused" && m.last_error?.replace("the webhook answered ", "");
  return refusal || why(m) || m.last_error || "";
}

/** @param {Element} row */
function inView(row) {
  const { top, bottom } = row.getBoundingClientRect();
  return bottom > -innerHeight && top < 2 * innerHeight;
}
