// The fields of a filter, and the words in which the page shows them.

/** @import { Filter } from "./types.js" */
import { reason } from "./format.js";

const fields = ["id", "ref", "key", "state", "reason", "error", "reply", "topic", "destination", "site", "origin", "since", "before"];

/**
 * Keeps only the parameters that are filter fields, so that a link cannot add a field such as "all" to a selection.
 * @param {Filter} params
 * @returns {Filter}
 */
export const filterOf = (params) => Object.fromEntries(fields.filter((field) => params[field]).map((field) => [field, params[field]]));

/** @param {Filter} filter @param {string} field @returns {Filter} */
export const without = (filter, field) => Object.fromEntries(Object.entries(filter).filter(([name]) => name !== field));

/** @param {string} field @param {string} value */
export const inWords = (field, value) => (field === "reason" ? reason(value) : value);

/** @param {Filter} filter @returns {[string, string][]} */
export const describe = (filter) => Object.entries(filter).map(([field, value]) => [field, inWords(field, value)]);
