// Shows a payload exactly as its bytes were sent.

/** @import { Message } from "./types.js" */
import * as api from "./api.js";
import { find, setText } from "./dom.js";
import { bytes } from "./format.js";

// Only this many bytes of a payload are shown, because laying out megabytes would freeze the page.
const shownText = 64 << 10, shownBinary = 4 << 10;

/** @param {HTMLElement} body @param {Message} m @param {AbortSignal} signal  ends the download's link too */
export async function showPayload(body, m, signal) {
  const title = find(".payload-title", body), pre = find(".payload", body), indent = find(".indent", body);
  if (m.payload_dropped) return setText(title, `Payload, ${bytes(m.bytes)}, no longer kept`);
  const data = new Uint8Array(await api.payload(m.ref, signal)), text = asText(data);
  const shown = text === undefined ? shownBinary : shownText, cut = data.length > shown;
  setText(title, `Payload, ${bytes(data.length)}${text === undefined ? ", in hexadecimal" : ""}${cut ? `. Only the first ${bytes(shown)} are shown; the download has all` : ""}`);
  setText(pre, text ?? hexadecimal(data.subarray(0, shown)));
  pre.hidden = data.length === 0;

  indent.hidden = text === undefined || cut || !isJSON(text);
  indent.onclick = () => {
    indent.ariaPressed = String(indent.ariaPressed !== "true");
    setText(pre, indent.ariaPressed === "true" ? indented(text ?? "") : text ?? "");
  };

  const link = /** @type {HTMLAnchorElement} */ (find(".download", body));
  link.href = URL.createObjectURL(new Blob([data], { type: "application/octet-stream" }));
  link.download = `${m.id.replace(/[^\w-]+/g, "_").slice(0, 80)}.payload`;
  link.hidden = false;
  signal.addEventListener("abort", () => URL.revokeObjectURL(link.href));
}

/** Returns the start of a payload as text, if it is valid UTF-8. @param {Uint8Array} data */
function asText(data) {
  try {
    return new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(data.subarray(0, shownText), { stream: data.length > shownText });
  } catch {
    return undefined;
  }
}

/** @param {Uint8Array} data */
const hexadecimal = (data) => [...data].map((byte, i) => byte.toString(16).padStart(2, "0") + (i % 16 === 15 ? "\n" : " ")).join("");

/** @param {string} text */
function isJSON(text) {
  try {
    return typeof JSON.parse(text) === "object";
  } catch {
    return false;
  }
}

/**
 * Indents JSON by changing only its white space. Parsing would reorder keys, drop repeated ones and round numbers.
 * @param {string} json
 */
function indented(json) {
  let depth = 0;
  const line = () => "\n" + "  ".repeat(Math.min(depth, 32));
  return json.replace(/"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") return (depth++, token + line());
    if (token === "}" || token === "]") return (depth--, line() + token);
    return token === "," ? token + line() : token === ":" ? ": " : token.trim();
  });
}
