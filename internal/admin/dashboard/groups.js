// The panel beside a list: its filter, and its counts by each field. Each count is a link that narrows the list.

/** @import { Filter, Grouping } from "./types.js" */
import { fill, find, setLink, setText, showList } from "./dom.js";
import { describe, inWords, without } from "./filter.js";
import { capital, count } from "./format.js";
import { href } from "./route.js";

const shownValues = 8;

/**
 * @param {HTMLElement} root
 * @param {string} view
 * @param {Filter} filter
 */
export function showFilter(root, view, filter) {
  showList(
    find(".chips", root),
    "chip",
    describe(filter),
    ([field]) => field,
    (chip, [field, value]) => {
      setLink(chip, `${field}: ${value}`, href(view, without(filter, field)));
      chip.title = `Remove this ${field} from the filter`;
    },
  );
}

/**
 * @param {HTMLElement} root
 * @param {string} view
 * @param {Filter} filter
 * @param {Grouping[]} groups
 */
export function showGroups(root, view, filter, groups) {
  const telling = groups.filter(({ field, values }) => filter[field] !== values[0].value);
  find(".groups", root).classList.toggle("reserved", telling.length === 0);

  /**
   * @param {HTMLElement} section
   * @param {Grouping} grouping
   */
  const showGrouping = (section, { field, values, other }) => {
    const shown = values.slice(0, shownValues);
    const rest = values.slice(shownValues).reduce((sum, group) => sum + group.count, other);
    fill(section, { h4: capital(field), ".other": rest > 0 ? `and ${count(rest)} in other groups` : "" });
    showList(
      find("ul", section),
      "group",
      shown,
      (group) => group.value,
      (item, group) => {
        setLink(find("a", item), inWords(field, group.value), href(view, { ...filter, [field]: group.value }));
        setText(find("b", item), count(group.count));
      },
    );
  };
  showList(find(".groupings", root), "grouping", telling, (g) => g.field, showGrouping);
}
