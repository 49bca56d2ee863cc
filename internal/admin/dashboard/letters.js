// Replaying and discarding dead letters.

/** @import { Filter, Message } from "./types.js" */
/** @import { Outcome } from "./actions.js" */
import { confirmed, done, onAction, tell } from "./actions.js";
import * as api from "./api.js";
import { find } from "./dom.js";
import { describe, without } from "./filter.js";
import { plural, reason, whereTo } from "./format.js";
import { moment } from "./time.js";

/** @typedef {"replay" | "discard"} Action */

const words = {
  replay: {
    verb: "Replay",
    doing: "Replaying",
    did: "Replayed",
    consequence: "Each is sent again, and the application acts on it.",
  },
  discard: {
    verb: "Discard",
    doing: "Discarding",
    did: "Discarded",
    consequence: "A discarded message is never delivered, and cannot be brought back.",
  },
};

/**
 * Makes the Replay and Discard buttons under root act on one message. The buttons stay in place, and
 * keep the focus, after the message is no longer a dead letter.
 * @param {HTMLElement} root
 * @param {Message} m
 */
export function offerOne(root, m) {
  const actions = find(".actions", root);
  const selection = { ref: m.ref };
  if (m.state === "dead") {
    actions.hidden = false;
  }
  for (const button of actions.children) {
    button.ariaDisabled = m.state === "dead" ? null : "true";
  }
  onAction(find(".replay", root), () => apply("replay", selection, `${m.id.slice(0, 80)} from ${m.origin}`));
  /** @type {[string, string][]} */
  const covers = [
    ["id", m.id],
    ["origin", m.origin],
    ["topic", m.topic],
    ["to", whereTo(m)],
    ["reason", reason(m.reason)],
    ["accepted", moment(m.time)],
    ["ref", m.ref],
  ];
  onAction(find(".discard", root), () => ask("discard", selection, covers));
}

/**
 * Makes the Replay and Discard buttons under root act on all the dead letters that fit a filter.
 * @param {HTMLElement} root
 * @param {Filter} filter
 * @param {() => void} changed
 */
export function offerGroup(root, filter, changed) {
  const narrowing = without(filter, "state");
  const covers = describe(narrowing);
  if (covers.length === 0) {
    covers.push(["covers", "every dead letter on this node, of every destination"]);
  }
  for (const action of /** @type {Action[]} */ (["replay", "discard"])) {
    onAction(find(`.${action}-all`, root), () => ask(action, { ...narrowing, all: true }, covers, changed));
  }
}

/**
 * @param {Action} action
 * @param {object} selection
 * @param {[string, string][]} covers
 * @param {() => void} [changed]
 * @returns {Promise<Outcome>}
 */
async function ask(action, selection, covers, changed) {
  const { verb, doing, consequence } = words[action];
  const here = location.hash;
  tell({ text: "Counting…", tone: "busy" });
  const trial = await api.dead(action, { ...selection, dry_run: true });
  const what = plural(trial.count, "dead letter");
  if (trial.count === 0) {
    return done(`There is nothing to ${action}.`, trial.warning);
  }
  // The user may have left this view during a long count.
  if (location.hash !== here) {
    return done("Nothing was changed.");
  }
  tell(done(""));
  const question = `${verb} ${what}?`;
  const agreed = await confirmed({ question, covers, consequence, verb, danger: action === "discard" });
  if (!agreed) {
    return done("Nothing was changed.");
  }
  tell({ text: `${doing} ${what}…`, tone: "busy" });
  // More messages may have become dead letters while the question was open. as_of leaves those out.
  return apply(action, { ...selection, as_of: trial.as_of }).finally(changed);
}

/**
 * @param {Action} action
 * @param {object} selection
 * @param {string} [name]  of the one that it picks
 */
async function apply(action, selection, name) {
  const { count, warning } = await api.dead(action, selection);
  if (count === 0) {
    return done("Nothing was changed: that is no longer a dead letter.", warning);
  }
  const what = name ?? plural(count, "dead letter");
  return done(`${words[action].did} ${what}.`, warning);
}
