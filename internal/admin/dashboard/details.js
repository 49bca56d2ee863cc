// The dialog for one message: its state, its attempts, its payload, and the other records with its id.

/** @import { Attempt, Filter, Message } from "./types.js" */
import * as api from "./api.js";
import { clone, dialog, fill, find, setLink, setPill, setText, showFields, showList } from "./dom.js";
import { count, tone, whereTo, why } from "./format.js";
import { offerOne } from "./letters.js";
import { showPayload } from "./payload.js";
import { href, messageHref, replace, route } from "./route.js";
import { moment, zone } from "./time.js";

const optionalFields = [
  "key",
  "to",
  "content_type",
  "delay",
  "expires_in",
  "method",
  "path",
  "query",
  "traceparent",
  "tracestate",
  "meta",
  "ce",
  "headers",
];
const refreshMilliseconds = 3000;
const shownOthers = 10;

/**
 * @typedef {object} Opened  the message that the dialog shows
 * @property {string} ref
 * @property {AbortController} stop  ends the requests for this message
 * @property {HTMLElement} body
 * @property {Message} [message]
 * @property {boolean} [hasPayload]
 * @property {number} due  when to read the message again, as a value of performance.now()
 */

const box = dialog("#details");
/** @type {Opened | undefined} */
let open;
/** Whether the page has shown a view with no message open. If so, the browser's Back returns to that view. */
let cameFromView = false;

box.onclose = () => {
  if (box.open || open === undefined || document.body.dataset.session === "login") {
    return;
  }
  if (cameFromView) {
    history.back();
  } else {
    replace(href(route().view, route().params));
  }
};
document.addEventListener("acted", () => {
  if (open) {
    open.due = 0;
  }
});

/** @param {string} ref  empty to close */
export function showDetails(ref) {
  if (ref !== (open?.ref ?? "")) {
    open?.stop.abort();
    open = ref ? { ref, stop: new AbortController(), body: clone("message"), due: 0 } : undefined;
    if (open) {
      setText(find("#details-id"), "Loading…");
      find("#message-body").replaceChildren(open.body);
      refreshDetails();
    }
  }
  cameFromView ||= ref === "";
  if (ref && !box.open) {
    box.showModal();
  }
  if (!ref && box.open) {
    box.close();
    document.body.append(find("#toast"));
  }
}

export async function refreshDetails() {
  const mine = open;
  if (mine === undefined || performance.now() < mine.due) {
    return;
  }
  const { ref, body, message: before } = mine;
  const { signal } = mine.stop;
  const began = performance.now();
  /** @param {Error} error */
  const failed = (error) => setText(find(".problem", body), `Cannot look it up: ${error.message}.`);
  mine.due = Infinity;
  try {
    const m = await readMessage(ref, before, signal);
    mine.message = m ?? (before && { ...before, state: "gone", reason: "" });
    const gone = "The node no longer has this message: it was discarded, or delivered and then freed.";
    setText(find(".problem", body), m ? "" : gone);
    if (mine.message) {
      showMessage(body, mine.message);
    }
    if (!signal.aborted) {
      setText(find("#details-id"), mine.message?.id ?? ref);
    }
    // The search for other records reads the whole store, so the dialog does not wait for it.
    if (m && !before) {
      showOthers(body, m, signal).catch(failed);
    }
    if (m && !mine.hasPayload) {
      await showPayload(body, m, signal);
    }
    mine.hasPayload = true;
  } catch (error) {
    failed(/** @type {Error} */ (error));
  }
  if (mine.due > 0) {
    const rest = before ? 10 * (performance.now() - began) : 0;
    mine.due = performance.now() + Math.max(refreshMilliseconds, rest);
  }
}

/**
 * Returns a message with its details, or undefined if the node no longer has it. The details include the payload, so
 * they are read again only when the message has changed.
 * @param {string} ref
 * @param {Message | undefined} before  the message as it was last read
 * @param {AbortSignal} signal
 * @returns {Promise<Message | undefined>}
 */
async function readMessage(ref, before, signal) {
  if (before) {
    const { messages } = await api.search({ ref }, signal);
    const [now] = messages;
    if (!now) {
      return undefined;
    }
    if (now.state === before.state && now.attempts === before.attempts) {
      return { ...before, ...now };
    }
  }
  const { messages } = await api.search({ ref, details: "true" }, signal);
  return messages[0];
}

/**
 * @param {HTMLElement} body
 * @param {Message} m
 */
function showMessage(body, m) {
  const history = m.history ?? [];
  const alike = find(".alike", body);
  find(".known", body).hidden = false;
  setPill(find(".state", body), m.state, tone(m.state));
  let heading = "Attempts, the latest first";
  if (history.length < m.attempts) {
    heading = `The latest ${count(history.length)} of ${count(m.attempts)} attempts`;
  }
  fill(body, { ".where": `To ${whereTo(m)}`, ".history h4": heading });
  showFields(find(".fields", body), fields(m));
  offerOne(body, m);
  alike.hidden = m.state !== "dead";
  /** @type {Filter} */
  const likeThis = { reason: m.reason };
  if (m.last_error) {
    likeThis.error = m.last_error;
  }
  if (m.reply) {
    likeThis.reply = m.reply;
  }
  setLink(alike, "All dead letters like this", href("dead", likeThis));
  find(".history", body).hidden = history.length === 0;
  showList(
    find(".history ol", body),
    "attempt",
    history.toReversed(),
    (_, i) => String(m.attempts - i),
    (item, a) => showAttempt(item, a, m),
  );
}

/**
 * @param {Message} m
 * @returns {[string, string | undefined][]}
 */
function fields(m) {
  /** @param {unknown} value */
  const text = (value) => (typeof value === "string" ? value : JSON.stringify(value));
  /** @type {[string, string][]} */
  const optional = optionalFields.map((name) => [name.replace("_", " "), text(Reflect.get(m, name))]);
  const changes = (m.changes ?? []).toReversed().map((c) => `${c.action} by ${c.by}, ${moment(c.time)}`);
  return [
    ["why", why(m)],
    ["changed", changes.join("; ")],
    ["last error", m.last_error],
    ["reply", m.reply],
    ["next attempt", m.next_attempt_at && moment(m.next_attempt_at)],
    ["attempts", count(m.attempts)],
    ["topic", m.topic],
    ["origin", m.origin],
    ["accepted", `${moment(m.time)} ${zone}`],
    ["ref", m.ref],
    ...optional,
  ];
}

/**
 * @param {HTMLElement} item
 * @param {Attempt} a
 * @param {Message} m
 */
function showAttempt(item, a, m) {
  const outcome = a.error ? "failed" : "done";
  setPill(find(".status", item), String(a.status || outcome), a.error ? "bad" : "good");
  item.title = `Attempt ${item.dataset.key} of ${m.attempts}`;
  fill(item, { ".time": moment(a.time), ".reply": (a.status && a.reply) || a.error || "" });
}

/**
 * @param {HTMLElement} body
 * @param {Message} m
 * @param {AbortSignal} signal
 */
async function showOthers(body, m, signal) {
  const filter = { id: m.id, topic: m.topic, origin: m.origin };
  const { messages, next } = await api.search({ ...filter, limit: String(shownOthers) }, signal);
  const others = messages.filter(({ ref }) => ref !== m.ref);
  setLink(find(".rest", body), next ? "Search for them all" : "", href("search", filter));
  find(".others", body).hidden = others.length === 0;
  showList(find(".others ul", body), "other", others, ({ ref }) => ref, showOther);
}

/**
 * @param {HTMLElement} item
 * @param {Message} other
 */
function showOther(item, other) {
  const link = find("a", item);
  setLink(link, `To ${whereTo(other)}, ref ${other.ref}`, messageHref(other.ref));
  setPill(find(".state", item), other.state, tone(other.state));
  // Replace the address and add no history, so that one press of Back still closes the dialog.
  link.onclick = (event) => {
    event.preventDefault();
    replace(messageHref(other.ref));
    find("#details button").focus();
  };
}
