// Builds the status page's elements, and updates the document in place. Some text, such as client
// ids, comes from Kafka clients, so all text is inserted as text nodes and never parsed as HTML.

/**
 * @param {string} tag
 * @param {string} className
 * @param {...Content} children
 */
export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

/**
 * @template {Element} T
 * @param {T} node
 * @param {Record<string, string | number | boolean>} attributes
 */
export function withAttributes(node, attributes) {
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, String(value));
  return node;
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {...Content} children
 */
export function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  node.append(...children);
  return withAttributes(node, attributes);
}

/** @param {Tone} tone @param {string} text */
export const pill = (tone, text) => element("span", `pill ${tone}`, text);

/** @param {...Content} children */
export const note = (...children) => element("p", "quiet", ...children);

/** A user's name for something, which wraps only if it is too long for a line. @param {string} text */
export const name = (text) =>
  text ? element("bdi", "name", text) : element("span", "quiet", "not given");

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * Makes the children of target equal to wanted, and keeps those that need no replacing, so that
 * the focus and the scroll positions survive.
 * @param {Element} target
 * @param {Node[]} wanted
 */
function updateChildren(target, wanted) {
  const present = [...target.childNodes];
  for (const extra of present.slice(wanted.length)) extra.remove();
  wanted.forEach((next, i) => {
    const old = present[i];
    if (!old) {
      target.append(next);
    } else if (old instanceof Element && next instanceof Element && old.tagName === next.tagName) {
      for (const key of old.getAttributeNames()) {
        if (!next.hasAttribute(key)) old.removeAttribute(key);
      }
      for (const { name: key, value } of next.attributes) {
        if (old.getAttribute(key) !== value) old.setAttribute(key, value);
      }
      updateChildren(old, [...next.childNodes]);
    } else if (!old.isEqualNode(next)) {
      old.replaceWith(next);
    }
  });
}

/**
 * Sets the content of the element with this id. While it holds selected text it stays as it is,
 * and says so.
 * @param {string} id
 * @param {...Content} children
 */
export function fill(id, ...children) {
  const target = byId(id);
  const selection = getSelection();
  const isSelected = Boolean(
    selection && !selection.isCollapsed && selection.getRangeAt(0).intersectsNode(target),
  );
  target.classList.toggle("paused", isSelected);
  if (!isSelected) updateChildren(target, [...element("div", "", ...children).childNodes]);
}
