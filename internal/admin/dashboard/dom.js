// Helpers that change the page. Values go in as text, never as HTML. An update touches only what has changed, so the
// rest of the page keeps the user's focus and selection.

/**
 * @param {string} selector
 * @param {ParentNode} root
 */
export const find = (selector, root = document) => /** @type {HTMLElement} */ (root.querySelector(selector));

/** @param {string} selector */
export const dialog = (selector) => /** @type {HTMLDialogElement} */ (find(selector));

/**
 * Returns a new copy of a template.
 * @param {string} id
 */
export function clone(id) {
  const { content } = /** @type {HTMLTemplateElement} */ (find(`template#${id}`));
  return /** @type {HTMLElement} */ (content.firstElementChild?.cloneNode(true));
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 */
export const make = (tag, properties) => Object.assign(document.createElement(tag), properties);

/** Characters that would be invisible, or would reorder their neighbours. */
const hidden = /((?:(?![\n\t])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}])+)/u;

/** @param {string} character */
function escape(character) {
  if (character === "\0") {
    return "\\0";
  }
  if (character === "\r") {
    return "\\r";
  }
  const code = character.codePointAt(0)?.toString(16).toUpperCase();
  return `\\u{${code}}`;
}

/**
 * Returns text as nodes, with a marked escape for each hidden character.
 * @param {string} text
 */
export function visible(text) {
  // Every second part is a run of hidden characters.
  return text.split(hidden).map((part, i) => {
    if (i % 2 === 0) {
      return part;
    }
    const escapes = [...part].map(escape).join("");
    return make("span", { className: "escape", textContent: escapes });
  });
}

/**
 * For each element, the source text from which its content was last built.
 * @type {WeakMap<HTMLElement, string>}
 */
const sources = new WeakMap();

/**
 * Replaces an element's content, unless it was made from the same source.
 * @param {HTMLElement} element
 * @param {string} source
 * @param {() => (Node | string)[]} build
 */
export function setContent(element, source, build) {
  if (sources.get(element) === source) {
    return;
  }
  sources.set(element, source);
  element.replaceChildren(...build().filter((node) => node !== ""));
}

/**
 * @param {HTMLElement} element
 * @param {string} text
 */
export const setText = (element, text) => setContent(element, text, () => visible(text));

/**
 * Sets the text of the element that each selector finds.
 * @param {ParentNode} root
 * @param {Record<string, string>} texts
 */
export function fill(root, texts) {
  for (const [selector, text] of Object.entries(texts)) {
    setText(find(selector, root), text);
  }
}

/**
 * @param {HTMLElement} link
 * @param {string} text
 * @param {string} href
 */
export function setLink(link, text, href) {
  setText(link, text);
  link.setAttribute("href", href);
}

/**
 * @param {string} text
 * @param {string} href
 */
export function linkTo(text, href) {
  const link = make("a", {});
  setLink(link, text, href);
  return link;
}

/**
 * @param {HTMLElement} pill
 * @param {string} text
 * @param {string} tone
 */
export function setPill(pill, text, tone) {
  setText(pill, text);
  pill.dataset.tone = tone;
}

/**
 * Fills a description list, and leaves out the empty values.
 * @param {HTMLElement} list
 * @param {[name: string, value: string | false | undefined][]} fields
 */
export function showFields(list, fields) {
  const filled = fields.filter(([, value]) => value);
  showList(
    list,
    "field",
    filled,
    ([name]) => name,
    (field, [name, value]) => fill(field, { dt: name, dd: String(value) }),
  );
}

/**
 * Shows items as the children of parent. A child is reused if an item still has its key.
 * @template T
 * @param {HTMLElement} parent
 * @param {string} template
 * @param {T[]} items
 * @param {(item: T, index: number) => string} keyOf  gives each item a unique key
 * @param {(child: HTMLElement, item: T) => void} update
 */
export function showList(parent, template, items, keyOf, update) {
  const children = /** @type {HTMLElement[]} */ ([...parent.children]);
  const old = new Map(children.map((child) => [child.dataset.key, child]));
  const wanted = items.map((item, i) => {
    const key = keyOf(item, i);
    const child = old.get(key) ?? clone(template);
    old.delete(key);
    child.dataset.key = key;
    update(child, item);
    return child;
  });
  for (const child of old.values()) {
    child.remove();
  }

  // An element loses the focus when it is moved. So the focused element stays, and the others move around it.
  let at = parent.firstElementChild;
  for (const child of wanted) {
    if (child === at || child.contains(document.activeElement)) {
      at = child.nextElementSibling;
    } else {
      parent.insertBefore(child, at);
    }
  }
}
