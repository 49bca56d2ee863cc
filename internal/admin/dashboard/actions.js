// Runs the action of a button: once for each gesture, after a question if one is needed, and with its result shown.

import { Silence } from "./api.js";
import { dialog, fill, find, setText, showFields } from "./dom.js";
import { shownSite } from "./site.js";

/** @typedef {{text: string, tone: string}} Outcome */

/**
 * @param {string} text
 * @param {string} [warning]
 * @returns {Outcome}
 */
export function done(text, warning) {
  if (warning) {
    return { text: `${text} ${warning}`, tone: "warn" };
  }
  return { text, tone: "idle" };
}

const gestureMilliseconds = 600;
const gesturePixels = 8;

/**
 * The last click on a button or a link.
 * @type {MouseEvent | undefined}
 */
let last;

// The first click of a double click may move the page, or open or close a dialog. The second click would then hit
// something else, so it is ignored. The repeats of an Enter key that is held down are ignored too.
document.addEventListener(
  "click",
  (event) => {
    if (last && repeats(event, last)) {
      event.preventDefault();
      event.stopPropagation();
    } else if (event.target instanceof Element && event.target.closest("button, a, summary")) {
      last = event;
    }
  },
  true,
);
document.addEventListener(
  "keydown",
  (event) => {
    if (event.repeat && event.key === "Enter") {
      event.preventDefault();
    }
  },
  true,
);

/**
 * @param {MouseEvent} click
 * @param {MouseEvent} before
 */
function repeats(click, before) {
  const soon = click.timeStamp - before.timeStamp < gestureMilliseconds;
  const byKey = click.detail === 0;
  if (byKey) {
    const onAnAction = click.target instanceof Element && click.target.matches("[data-acts]");
    return soon && onAnAction && click.target === before.target;
  }
  const distance = Math.hypot(click.clientX - before.clientX, click.clientY - before.clientY);
  return (soon || click.detail > 1) && distance < gesturePixels;
}

/**
 * Runs action on a click, and shows its result. The button is not disabled meanwhile, because a disabled button
 * loses the focus. Afterwards the document gets the event "acted".
 * @param {HTMLElement} button
 * @param {() => Promise<Outcome>} action
 */
export function onAction(button, action) {
  button.dataset.acts = "";
  button.onclick = async () => {
    if (button.ariaBusy === "true" || button.ariaDisabled === "true") {
      return;
    }
    button.ariaBusy = "true";
    const outcome = await action().catch(explain);
    button.ariaBusy = null;
    tell(outcome);
    document.dispatchEvent(new Event("acted"));
  };
}

/**
 * @param {Error} error
 * @returns {Outcome}
 */
function explain(error) {
  const unknown = "The node did not answer, so it is not known whether that was done. Look again when it is back.";
  const answer = `${shownSite ? "The answer was" : "The node answered"}: ${error.message}`;
  return { text: error instanceof Silence ? unknown : answer, tone: "bad" };
}

/** @type {number | undefined} */
let fading;

/**
 * Shows a short note. A note with the tone "busy" stays until the next note replaces it.
 * @param {Outcome} outcome
 */
export function tell({ text, tone }) {
  const toast = find("#toast");
  // An open dialog covers the rest of the page, so the note goes inside the dialog.
  const parent = document.querySelector("#details[open]") ?? document.body;
  parent.append(toast);
  toast.dataset.tone = tone;
  setText(toast, text);
  clearTimeout(fading);
  if (tone !== "busy") {
    const shownMilliseconds = tone === "idle" ? 6000 : 15_000;
    fading = setTimeout(() => setText(toast, ""), shownMilliseconds);
  }
}

// A question belongs to the view in which it was asked, so it closes when the view changes.
addEventListener("hashchange", () => dialog("#confirm").close());

/**
 * Asks the user to confirm an action, and lists what the action applies to.
 * @param {{question: string, covers: [string, string][], consequence: string, verb: string, danger: boolean}} q
 * @returns {Promise<boolean>}
 */
export function confirmed({ question, covers, consequence, verb, danger }) {
  const box = dialog("#confirm");
  // Refuse a second question while one is open, so that one answer cannot confirm two actions.
  if (box.open) {
    return Promise.resolve(false);
  }
  fill(box, { "#question": question, ".consequence": consequence, "[value=yes]": verb });
  showFields(find(".fields", box), [["at site", shownSite], ...covers]);
  find("[value=yes]", box).className = danger ? "danger" : "primary";
  // Escape closes the dialog without setting a value, so the previous answer must be cleared.
  box.returnValue = "";
  box.showModal();
  return new Promise((resolve) => {
    box.onclose = () => resolve(box.returnValue === "yes");
  });
}
