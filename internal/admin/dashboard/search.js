// The search form. It only changes the page's address, and the view for that address runs the search.

/** @import { Filter } from "./types.js" */
import { find, setText } from "./dom.js";
import { href, route } from "./route.js";
import { withOffset, zone } from "./time.js";

const form = /** @type {HTMLFormElement} */ (find("#search form"));
const inputs = [.../** @type {NodeListOf<HTMLInputElement>} */ (form.querySelectorAll("[name]"))];

setText(find(".zone", form), `Times are in ${zone}, as in 2027-01-31 09:30, or how long ago, as in 90m or 7d.`);

form.addEventListener("submit", (event) => {
  event.preventDefault();
  const params = { ...route().params };
  for (const { name, value } of inputs) {
    const isTime = name === "since" || name === "before";
    params[name] = isTime ? withOffset(value.trim()) : value.trim();
  }
  const given = Object.entries(params).filter(([, value]) => value);
  // An address with no parameter starts no search, so an empty form adds an empty "state".
  const address = href("search", given.length > 0 ? Object.fromEntries(given) : { state: "" });
  if (address === location.hash) {
    document.dispatchEvent(new Event("reload"));
  } else {
    location.hash = address;
  }
});

/** @param {Filter} params */
export function showSearchForm(params) {
  for (const input of inputs) {
    input.value = params[input.name] ?? "";
  }
}
