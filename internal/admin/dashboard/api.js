// Calls to the node's admin API.

/** @import { Audit, Counts, Filter, InviteRequest, Page, Result, Site, Status, Token } from "./types.js" */
import { apiRoot, shownSite } from "./site.js";

const tokenKey = "relay.token";
// Head office gives up on a silent site within 20 s, and says why. The page waits longer, to get that answer.
const siteMilliseconds = 25_000;
const statusMilliseconds = shownSite ? siteMilliseconds : 4000;
const commandMilliseconds = shownSite ? siteMilliseconds : 8000;
// A count reads every matching message, so it stops at this many.
const countLimit = 2_000_000;

/** The error for an answer whose status is not 200. */
export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} detail
   */
  constructor(status, detail) {
    super(detail.replace(/^(invalid request|not found|not possible now): /, ""));
    this.status = status;
  }
}

/** The error for a request that got no answer. The node may or may not have made the change. */
export class Silence extends Error {
  constructor() {
    super("the node did not answer");
  }
}

export const hasToken = () => sessionStorage.getItem(tokenKey) !== null;

/** @param {string} token */
export const setToken = (token) => sessionStorage.setItem(tokenKey, token);

export const forgetToken = () => sessionStorage.removeItem(tokenKey);

/**
 * For each long request in progress, the function that stops waiting for it.
 * @type {Set<(error: Error) => void>}
 */
const waits = new Set();

/** @returns {Promise<Status>} */
export async function status() {
  try {
    return await call("GET", "status", undefined, AbortSignal.timeout(statusMilliseconds));
  } catch (error) {
    if (error instanceof Silence) {
      for (const giveUp of waits) {
        giveUp(error);
      }
    }
    throw error;
  }
}

/**
 * @param {Filter} query
 * @param {AbortSignal} [signal]
 * @returns {Promise<Page>}
 */
export function search(query, signal) {
  return patiently(call("GET", `messages?${new URLSearchParams(query)}`, undefined, signal));
}

/**
 * @param {Filter} filter
 * @param {AbortSignal} signal
 * @returns {Promise<Counts>}
 */
export function counts(filter, signal) {
  const query = new URLSearchParams({ ...filter, limit: String(countLimit) });
  return patiently(call("GET", `counts?${query}`, undefined, signal));
}

/**
 * @param {string} ref
 * @param {AbortSignal} signal
 */
export function payload(ref, signal) {
  const path = `payload?${new URLSearchParams({ ref })}`;
  return patiently(request("GET", path, undefined, signal, (response) => response.arrayBuffer()));
}

/**
 * @param {Filter} query
 * @returns {Promise<Audit>}
 */
export const audit = (query) => patiently(call("GET", `audit?${new URLSearchParams(query)}`));

/** @returns {Promise<Site[]>} */
export async function sites() {
  const answer = await patiently(call("GET", "sites"));
  return answer.sites;
}

/**
 * @param {string} name
 * @param {boolean} discard
 * @returns {Promise<Result>}
 */
export const forget = (name, discard) => patiently(call("POST", "forget", { name, discard }));

/** @returns {Promise<Token[]>} */
export async function invites() {
  const answer = await patiently(call("GET", "invites"));
  return answer.invites;
}

/**
 * @param {InviteRequest} request
 * @returns {Promise<{name: string, url: string}>}
 */
export const invite = (request) => patiently(call("POST", "invites", request));

/**
 * @param {string} name
 * @param {string} id
 */
export function revoke(name, id) {
  return patiently(call("DELETE", `invites/${encodeURIComponent(name)}?${new URLSearchParams({ id })}`));
}

/**
 * Returns the path prefix of a command for one destination. An empty name means all destinations.
 * @param {string} name
 */
const at = (name) => (name ? `destinations/${encodeURIComponent(name)}/` : "");

/**
 * @param {string} name
 * @param {boolean} enabled
 */
export const setRetry = (name, enabled) => command("PUT", `${at(name)}retry`, { enabled });

/** @param {string} name */
export const retryNow = (name) => command("POST", `${at(name)}retry/now`);

/**
 * @param {string} name
 * @param {boolean} paused
 */
export const setPaused = (name, paused) => command("POST", at(name) + (paused ? "pause" : "resume"));

/**
 * @param {string} name
 * @returns {Promise<Result>}
 */
export const resend = (name) => command("POST", `${at(name)}resend`);

/**
 * @param {"replay" | "discard"} action
 * @param {object} selection
 * @returns {Promise<Result>}
 */
export const dead = (action, selection) => patiently(call("POST", `dead/${action}`, selection));

/**
 * @param {string} method
 * @param {string} path
 * @param {object} [body]
 */
const command = (method, path, body) => call(method, path, body, AbortSignal.timeout(commandMilliseconds));

/**
 * Waits for a request that can take long, such as a replay, for as long as the node still answers status requests.
 * It never cancels the request, because that would stop a replay halfway.
 * @template T
 * @param {Promise<T>} answer
 * @returns {Promise<T>}
 */
function patiently(answer) {
  return new Promise((resolve, reject) => {
    waits.add(reject);
    answer.then(resolve, reject).finally(() => waits.delete(reject));
  });
}

/**
 * @param {string} method
 * @param {string} path
 * @param {object} [body]
 * @param {AbortSignal} [signal]
 */
const call = (method, path, body, signal) => request(method, path, body, signal, (response) => response.json());

/**
 * @template T
 * @param {string} method
 * @param {string} path
 * @param {object | undefined} body
 * @param {AbortSignal | undefined} signal
 * @param {(response: Response) => Promise<T>} read
 */
async function request(method, path, body, signal, read) {
  const headers = new Headers();
  if (hasToken()) {
    headers.set("Authorization", `Bearer ${sessionStorage.getItem(tokenKey)}`);
  }
  let response;
  try {
    response = await fetch(apiRoot + path, { method, headers, signal, body: JSON.stringify(body) });
    if (response.ok) {
      return await read(response);
    }
  } catch {
    throw new Silence();
  }
  const problem = await response.json().catch(() => ({}));
  // A status from 502 up without relay's own detail comes from a proxy that got no answer from the node.
  if (problem.detail === undefined && response.status >= 502) {
    throw new Silence();
  }
  throw new Refusal(response.status, problem.detail ?? `HTTP ${response.status}`);
}
