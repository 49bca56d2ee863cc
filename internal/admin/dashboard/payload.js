// Shows a payload exactly as its bytes were sent.

/** @import { Message } from "./types.js" */
import * as api from "./api.js";
import { find, setText } from "./dom.js";
import { bytes } from "./format.js";

// Only this many bytes of a payload are shown, because laying out megabytes would freeze the page.
const shownText = 64 << 10;
const shownBinary = 4 << 10;

/**
 * @param {HTMLElement} body
 * @param {Message} m
 * @param {AbortSignal} signal  ends the download's link too
 */
export async function showPayload(body, m, signal) {
  const title = find(".payload-title", body);
  const pre = find(".payload", body);
  const indent = find(".indent", body);
  if (m.payload_dropped) {
    setText(title, `Payload, ${bytes(m.bytes)}, no longer kept`);
    return;
  }
  const data = new Uint8Array(await api.payload(m.ref, signal));
  const text = asText(data);
  const shown = text === undefined ? shownBinary : shownText;
  const cut = data.length > shown;
  let heading = `Payload, ${bytes(data.length)}`;
  if (text === undefined) {
    heading += ", in hexadecimal";
  }
  if (cut) {
    heading += `. Only the first ${bytes(shown)} are shown; the download has all`;
  }
  setText(title, heading);
  setText(pre, text ?? hexadecimal(data.subarray(0, shown)));
  pre.hidden = data.length === 0;

  indent.hidden = text === undefined || cut || !isJSON(text);
  indent.onclick = () => {
    indent.ariaPressed = String(indent.ariaPressed !== "true");
    const json = text ?? "";
    setText(pre, indent.ariaPressed === "true" ? indented(json) : json);
  };

  const link = /** @type {HTMLAnchorElement} */ (find(".download", body));
  link.href = URL.createObjectURL(new Blob([data], { type: "application/octet-stream" }));
  link.download = `${m.id.replace(/[^\w-]+/g, "_").slice(0, 80)}.payload`;
  link.hidden = false;
  signal.addEventListener("abort", () => URL.revokeObjectURL(link.href));
}

/**
 * Returns the start of a payload as text, if it is valid UTF-8.
 * @param {Uint8Array} data
 */
function asText(data) {
  try {
    const decoder = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });
    return decoder.decode(data.subarray(0, shownText), { stream: data.length > shownText });
  } catch {
    return undefined;
  }
}

/** @param {Uint8Array} data */
function hexadecimal(data) {
  let text = "";
  for (const [i, byte] of data.entries()) {
    text += byte.toString(16).padStart(2, "0");
    text += i % 16 === 15 ? "\n" : " ";
  }
  return text;
}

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
    switch (token) {
      case "{":
      case "[":
        depth++;
        return token + line();
      case "}":
      case "]":
        depth--;
        return line() + token;
      case ",":
        return token + line();
      case ":":
        return ": ";
      default:
        return token.trim();
    }
  });
}
