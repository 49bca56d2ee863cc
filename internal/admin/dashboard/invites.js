// The invites: this node's tokens, a form that makes one, and a button that revokes one.

/** @import { InviteRequest, Status, Token } from "./types.js" */
import { confirmed, done, onAction } from "./actions.js";
import * as api from "./api.js";
import { fill, find, setPill, setText, showList } from "./dom.js";
import { ago, count, duration, plural, sentence } from "./format.js";
import { Reader } from "./reader.js";

const pageSize = 100;
const refreshMilliseconds = 3000;
/** @type {Record<string, string | undefined>} */
const tones = { valid: "good", conflict: "bad" };
/** @type {Record<string, string | undefined>} */
const kinds = { fleet: "fleet invite", rejoin: "invite to rejoin" };

const root = find("#invites");
const form = /** @type {HTMLFormElement} */ (find("form.new", root));
const filter = /** @type {HTMLInputElement} */ (find("[name=part]", root));
/** @type {Status} */
let status;
/** @type {Token[]} */
let tokens = [];
let wanted = pageSize;
let problem = "";
let acted = false;

const reader = new Reader(async () => {
  try {
    tokens = await api.invites();
    problem = "";
  } catch (error) {
    const { message } = /** @type {Error} */ (error);
    problem = `Cannot read the invites. ${sentence(message)}`;
  }
  show();
});

document.addEventListener("acted", () => {
  acted = true;
});
// The URL is a secret, so it does not stay in the page once the operator has gone to another view.
addEventListener("hashchange", () => showSecret(""));
form.addEventListener("submit", (event) => event.preventDefault());
onAction(find(".make", form), invite);
filter.oninput = () => {
  wanted = pageSize;
  show();
};
find(".more", root).onclick = () => {
  wanted += pageSize;
  show();
};

/**
 * @param {Status} latest
 * @param {boolean} moved  whether the address has just changed
 */
export function showInvites(latest, moved) {
  status = latest;
  reader.poll("", refreshMilliseconds, moved || acted);
  acted = false;
}

function show() {
  const part = filter.value.trim().toLowerCase();
  const fitting = tokens.filter((token) => token.name.toLowerCase().includes(part));
  fill(root, { ".tokens h2": plural(tokens.length, "token"), ".tokens .note": problem || aboutRefusals() });
  find("table", root).hidden = fitting.length === 0;
  find(".more", root).hidden = fitting.length <= wanted;
  showList(find("tbody", root), "token-row", fitting.slice(0, wanted), (token) => token.id, showToken);
}

function aboutRefusals() {
  const reasons = Object.entries(status.refusals.reasons ?? {});
  const counts = reasons.map(([reason, n]) => `${count(n)} ${reason.replaceAll("_", " ")}`);
  return counts.length > 0 ? `Refused since the start: ${counts.join(", ")}.` : "";
}

/**
 * @param {HTMLElement} row
 * @param {Token} token
 */
function showToken(row, token) {
  const topics = token.topics?.join(", ") ?? "every topic";
  fill(row, {
    ".name": token.name,
    ".kind": `${kinds[token.kind] ?? token.kind} ${token.id}`,
    ".limits": aboutLimits(token),
    ".created": token.created ? ago(token.created, status.time) : "unknown",
    ".used": token.last_used ? ago(token.last_used, status.time) : "never",
    ".topics": token.inbound ? `${topics}, and inbound webhooks` : topics,
  });
  setPill(find(".state", row), token.state.replace("_", " "), tones[token.state] ?? "warn");
  find(".revoke", row).ariaLabel = `Revoke ${token.id}`;
  onAction(find(".revoke", row), () => revoke(token));
}

/** @param {Token} token */
function aboutLimits({ kind, state, expires, uses, used = 0 }) {
  const parts = [];
  if (expires && state === "valid") {
    parts.push(`for ${duration((Date.parse(expires) - Date.parse(status.time)) / 1000)}`);
  }
  if (kind === "fleet") {
    parts.push(uses ? `${count(used)} of ${count(uses)} used` : `${count(used)} used`);
  }
  return parts.join(", ");
}

/** @param {Token} token */
async function revoke(token) {
  const enrols = token.expires !== undefined;
  const agreed = await confirmed({
    question: `Revoke this ${enrols ? "invite" : "token"} of ${token.name}?`,
    covers: [["id", token.id]],
    consequence: enrols
      ? "It enrols nobody more. The sites that it has enrolled keep their tokens."
      : "The machine that holds it is refused at once, and keeps its backlog.",
    verb: "Revoke",
    danger: true,
  });
  if (!agreed) {
    return done("Nothing was changed.");
  }
  await api.revoke(token.name, token.id);
  return done(`Revoked ${token.id}.`);
}

/** Reads the form. An empty field is left out, so that the node uses its default. */
function readForm() {
  const data = new FormData(form);
  /** @param {string} name */
  const text = (name) => String(data.get(name) ?? "").trim() || undefined;
  const uses = text("uses");
  const inbound = text("inbound");
  /** @type {InviteRequest} */
  const request = {
    name: text("name") ?? "",
    url: text("url"),
    uses: uses ? Number(uses) : undefined,
    expires: text("expires"),
    topics: text("topics")?.split(/\s*,\s*/),
    inbound: inbound ? inbound === "yes" : undefined,
    rejoin: text("purpose") === "rejoin",
  };
  return request;
}

async function invite() {
  if (!form.reportValidity()) {
    return done("Nothing was changed.");
  }
  const request = readForm();
  if (request.rejoin && !(await confirmRejoin(request.name))) {
    return done("Nothing was changed.");
  }
  const made = await api.invite(request);
  form.reset();
  showSecret(made.url);
  return done(`Invited ${made.name}.`);
}

/** @param {string} name */
function confirmRejoin(name) {
  return confirmed({
    question: `Let a new machine take the place of ${name}?`,
    covers: [],
    consequence: "All of its tokens end at once. Its queue is kept.",
    verb: "End its tokens",
    danger: true,
  });
}

/** @param {string} url  empty to show none */
function showSecret(url) {
  find(".secret", root).hidden = url === "";
  setText(find(".secret code", root), url);
}
