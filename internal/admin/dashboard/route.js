// The address names what the page shows: #/VIEW?FILTER, with open=REF while a message is open.

/** @import { Filter } from "./types.js" */

/** @typedef {{view: string, params: Filter, open: string}} Route */

export const views = ["overview", "dead", "search", "fleet", "invites", "audit"];

/** @returns {Route} */
export function route() {
  const [path, query] = location.hash.split(/\?(.*)/s);
  const { open = "", ...params } = Object.fromEntries(new URLSearchParams(query));
  return { view: views.find((view) => path === `#/${view}`) ?? "overview", params, open };
}

/**
 * @param {string} view
 * @param {Filter} params
 */
export function href(view, params = {}) {
  const query = String(new URLSearchParams(params));
  const path = view === "overview" ? "#/" : `#/${view}`;
  return query ? `${path}?${query}` : path;
}

/**
 * Returns the address that opens a message's dialog over the current view.
 * @param {string} ref
 */
export const messageHref = (ref) => href(route().view, { ...route().params, open: ref });

/**
 * Changes the address without adding an entry to the browser's history.
 * @param {string} address
 */
export function replace(address) {
  history.replaceState(history.state, "", address);
  dispatchEvent(new HashChangeEvent("hashchange"));
}
