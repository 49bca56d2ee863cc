// Asks for the admin token.

import * as api from "./api.js";
import { find, setText } from "./dom.js";

/** Returns once the user has given a token that an HTTP header can carry. */
export async function askForToken() {
  const form = find("#login");
  const input = /** @type {HTMLInputElement} */ (find("#token"));
  for (const box of document.querySelectorAll("dialog")) {
    box.close();
  }
  document.body.dataset.session = "login";
  setText(find("#login-error"), api.hasToken() ? "The node refused that token." : "");
  api.forgetToken();
  while (!api.hasToken()) {
    input.select();
    input.focus();
    await submitted(form);
    const token = input.value.replace(/^[\s\p{Cf}]+|[\s\p{Cf}]+$/gu, "");
    if (/^[ -~]+$/.test(token)) {
      api.setToken(token);
    } else {
      setText(find("#login-error"), "That is not a token, which has only ASCII letters, digits and signs.");
    }
  }
  input.value = "";
}

/**
 * Returns once the user has submitted a form. The browser stays on this page.
 * @param {HTMLElement} form
 * @returns {Promise<void>}
 */
function submitted(form) {
  return new Promise((resolve) => {
    form.onsubmit = (event) => {
      event.preventDefault();
      resolve();
    };
  });
}
