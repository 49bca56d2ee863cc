// The overview: notices, destinations, sources, files and totals.

/** @import { Destination, Source, Status } from "./types.js" */
import { showDestinations } from "./destinations.js";
import { fill, find, linkTo, setContent, setPill, showFields, showList } from "./dom.js";
import { bytes, capital, count, plural, tone } from "./format.js";
import { showSitesInTrouble } from "./health.js";
import { setProse } from "./prose.js";
import { href } from "./route.js";
import { sourceStuck } from "./summary.js";
import { showTransfers } from "./transfers.js";

const namedOrigins = 5;

/** @param {Status} status */
export function showOverview(status) {
  const { storage, dedupe, sources = [] } = status;
  const warnings = status.warnings.filter((text) => !status.destinations.some((d) => repeatsCard(text, d)));
  if (dedupe?.last_error) {
    warnings.unshift(`Dedupe is failing, so sinks wait: ${dedupe.last_error}`);
  }
  showList(
    find("#warnings"),
    "notice",
    warnings,
    (_, i) => String(i),
    (item, text) => setProse(item, text, "", status),
  );
  showSitesInTrouble(status);
  showSilent(status);
  showDestinations(status);
  showList(
    find("#sources"),
    "source",
    sources,
    (source) => source.name,
    (card, source) => showSource(card, source, status),
  );
  showTransfers(status);
  showFields(find("#totals"), [
    ["Accepted", count(status.accepted)],
    ["Duplicates dropped", count(status.duplicates)],
    ["Dedupe", capital(dedupe?.store ?? "at the receiver")],
    ["Storage", `${bytes(storage.bytes)} of ${bytes(storage.max_bytes)}`],
  ]);
}

/**
 * Reports whether a warning only repeats what a destination's card already shows.
 * @param {string} warning
 * @param {Destination} d
 */
function repeatsCard(warning, d) {
  const onCard = [d.cause && d.last_error, d.refuses_everything && d.next_step, d.receive?.last_error];
  return warning.startsWith(`Destination "${d.name}"`) && onCard.some((text) => text && warning.includes(text));
}

/** @param {Status} status */
function showSilent({ origins }) {
  const silent = origins.filter((o) => o.state === "silent").map((o) => o.name);
  const rest = silent.length - namedOrigins;
  find("#silent").hidden = silent.length === 0;
  setContent(find("#silent"), silent.join(), () => {
    /** @type {(Node | string)[]} */
    const parts = ["Silent for three heartbeats or more: "];
    for (const [i, name] of silent.slice(0, namedOrigins).entries()) {
      if (i > 0) {
        parts.push(", ");
      }
      parts.push(linkTo(name, href("fleet", { name })));
    }
    if (rest > 0) {
      parts.push(", and ", linkTo(plural(rest, "other"), href("fleet", { state: "silent" })));
    }
    return [...parts, "."];
  });
}

/**
 * @param {HTMLElement} card
 * @param {Source} source
 * @param {Status} status
 */
function showSource(card, source, status) {
  card.dataset.tone = sourceStuck(source) ? "warn" : tone(source.state);
  setPill(find(".state", card), source.state, card.dataset.tone);
  fill(card, { ".name": source.name, ".target": source.target, ".cause": capital(source.cause ?? "") });
  setProse(find(".next-step", card), capital(source.next_step ?? ""), "", status);
  find(".trouble", card).hidden = !source.cause;
  showFields(find(".figures", card), [
    [source.kind === "postgres" ? "Rows taken" : "Messages taken", count(source.accepted)],
    ["Unsettled", source.kind === "postgres" && count(source.unsettled)],
    ["Files left", source.kind === "dir" && count(source.unsettled)],
    ["Stuck files", Boolean(source.stuck) && count(source.stuck ?? 0)],
    ["MQTT version", source.protocol],
    ["Too large to take", source.oversized > 0 && count(source.oversized)],
  ]);
}
