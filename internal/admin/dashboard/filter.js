// The fields of a filter, and the words in which the page shows them.

/** @import { Filter } from "./types.js" */
import { reason } from "./format.js";

const fields = [
  "id",
  "ref",
  "key",
  "state",
  "reason",
  "error",
  "reply",
  "topic",
  "destination",
  "site",
  "origin",
  "since",
  "before",
];

/**
 * Keeps only the parameters that are filter fields, so that a link cannot add a field such as "all" to a selection.
 * @param {Filter} params
 * @returns {Filter}
 */
export function filterOf(params) {
  const given = fields.filter((field) => params[field]);
  return Object.fromEntries(given.map((field) => [field, params[field]]));
}

/**
 * @param {Filter} filter
 * @param {string} field
 * @returns {Filter}
 */
export function without(filter, field) {
  const others = Object.entries(filter).filter(([name]) => name !== field);
  return Object.fromEntries(others);
}

/**
 * @param {string} field
 * @param {string} value
 */
export const inWords = (field, value) => (field === "reason" ? reason(value) : value);

/**
 * @param {Filter} filter
 * @returns {[string, string][]}
 */
export const describe = (filter) => Object.entries(filter).map(([field, value]) => [field, inWords(field, value)]);
