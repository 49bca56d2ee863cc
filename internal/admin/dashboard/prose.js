// The node's advice names commands between backticks. Where the page has a button or a link that does the same as a
// command, it shows that control in place of the command.

/** @import { Status } from "./types.js" */
/** @import { Outcome } from "./actions.js" */
import { done, onAction } from "./actions.js";
import * as api from "./api.js";
import { linkTo, make, setContent, visible } from "./dom.js";
import { capital, plural } from "./format.js";
import { retryNow, setPaused, switchRetry } from "./retry.js";
import { href } from "./route.js";
import { shownSite } from "./site.js";

/**
 * @param {string} label
 * @param {() => Promise<Outcome>} action
 */
function button(label, action) {
  const element = make("button", { className: "inline", textContent: label });
  onAction(element, action);
  return element;
}

/** @param {string} name */
async function resend(name) {
  const { count } = await api.resend(name);
  return done(`Sending ${plural(count, "message")} again.`);
}

/**
 * Returns the button or link that replaces a command, if the page has one.
 * @param {string} command
 * @param {string} destination  the destination that the advice is about, if any
 * @param {boolean} readOnly
 */
function control(command, destination, readOnly) {
  /** @type {Record<string, string>} */
  const scope = destination ? { destination } : {};
  const [, state] = /^relay messages --state (\w+)$/.exec(command) ?? [];
  const [dead, reason] = /^relay dead (?:list|replay|discard)(?: --reason (\w+))?/.exec(command) ?? [];
  if (state) {
    return linkTo(`the list of ${state} messages`, href("search", { ...scope, state }));
  }
  if (dead) {
    const label = dead.endsWith("discard") ? "Discard under Dead letters" : "the dead letters";
    return linkTo(label, href("dead", reason ? { ...scope, reason } : scope));
  }
  if (command === "relay sites") {
    return linkTo("the fleet", href("fleet"));
  }
  if (!readOnly && command.startsWith("relay forget ")) {
    return linkTo("Forget, under Fleet,", href("fleet", { state: "awaited" }));
  }
  if (readOnly || !destination) {
    return undefined;
  }
  if (command === "relay retry now") {
    return button("Retry now", () => retryNow(destination));
  }
  if (command === "relay retry on") {
    return button("Turn retry on", () => switchRetry(destination, true));
  }
  if (command === "relay resend") {
    return button("Resend", () => resend(destination));
  }
  if (command === `relay resume ${destination}`) {
    return button("Resume", () => setPaused(destination, false));
  }
}

/**
 * @param {HTMLElement} element
 * @param {string} text
 * @param {string} destination
 * @param {Status} status
 */
export function setProse(element, text, destination, { read_only: readOnly }) {
  setContent(element, `${readOnly} ${text}`, () => {
    const parts = splitAtCommands(text);
    const controls = parts.map((part, i) => (i % 2 === 1 ? control(part, destination, readOnly) : undefined));
    return parts.flatMap((part, i) => {
      if (i % 2 === 0) {
        return visible(reword(part, controls[i + 1]));
      }
      const code = make("code", {});
      // A site's advice names commands without --at, which would act on head office.
      code.append(...visible(shownSite && part.startsWith("relay ") ? `${part} --at ${shownSite}` : part));
      return controls[i] ?? code;
    });
  });
}

/**
 * Splits text into words and commands, in turn. Text in quotes, such as a webhook's reply, is never a command.
 * @param {string} text
 */
function splitAtCommands(text) {
  const parts = [];
  let end = 0;
  for (const { 0: whole, 1: command, index } of text.matchAll(/"(?:[^"\\]|\\.)*"|`([^`]+)`/g)) {
    if (command === undefined) {
      continue;
    }
    parts.push(text.slice(end, index), command);
    end = index + whole.length;
  }
  return [...parts, text.slice(end)];
}

/**
 * Adapts the words before a control: "run" becomes "press" before a button, and "open" before a link.
 * @param {string} words
 * @param {HTMLElement | undefined} next
 */
function reword(words, next) {
  if (next === undefined) {
    return words;
  }
  const link = next instanceof HTMLAnchorElement;
  const verb = link ? "open" : "press";
  if (link && /(^|\. )$/.test(words)) {
    next.textContent = next.textContent.replace(/^t/, "T");
  }
  return words.replace(/\bRun $/, `${capital(verb)} `).replace(/\brun $/, `${verb} `);
}
