// Builds the status page's tables, whose rows can open to show details. On a narrow screen the
// style sheet turns each row into a block, with the headings as labels.

import { byId, element, name, note, withAttributes } from "./dom.js";
import { count } from "./format.js";

const COLLAPSED_ROWS = 10;

/** @typedef {{cells: Content[], details?: Content[] | null}} Row */

/**
 * A heading that starts with # marks a numeric column.
 * @param {string[]} headings
 * @param {Row[]} rows
 */
export function table(headings, rows) {
  /** @param {string} tag @param {Content} content @param {number} i */
  const cell = (tag, content, i) =>
    withAttributes(element(tag, headings[i].startsWith("#") ? "number" : "", content), {
      "data-label": headings[i].replace("#", ""),
    });
  const head = element(
    "tr",
    "",
    ...headings.map((text, i) => cell("th", text.replace("#", ""), i)),
  );
  const body = rows.flatMap(({ cells, details }) => {
    const row = element("tr", "", ...cells.map((content, i) => cell("td", content, i)));
    if (!details) return [row];
    const wide = withAttributes(element("td", "", ...details), { colspan: headings.length });
    return [row, element("tr", "details", wide)];
  });
  return element("table", "", element("thead", "", head), element("tbody", "", ...body));
}

/**
 * A table that shows its first rows, and a button for the rest. An open row is always shown.
 * @param {string} id Identifies the table in view.expanded.
 * @param {View} view
 * @param {string[]} headings
 * @param {Row[]} rows
 * @param {number} total How many rows there would be, if the node had sent them all.
 * @param {string} advice What to do about those that it did not send.
 * @returns {Content[]}
 */
export function longTable(id, view, headings, rows, total, advice) {
  const isExpanded = view.expanded.has(id);
  const shown = rows.filter((row, i) => isExpanded || i < COLLAPSED_ROWS || row.details);
  /** @type {Content[]} */
  const parts = [table(headings, shown)];
  if (rows.length > COLLAPSED_ROWS) {
    const text = isExpanded ? "Show fewer" : `Show ${count(total - shown.length)} more`;
    parts.push(withAttributes(element("button", "more", text), { "data-expand": id }));
  }
  if (total > rows.length && shown.length === rows.length) {
    parts.push(note(`The first ${count(rows.length)} of ${count(total)}. ${advice}`));
  }
  return parts;
}

/**
 * The first cell of a row that opens. page.js handles the click.
 * @param {string} list
 * @param {string} key
 * @param {boolean} isOpen
 */
export function opener(list, key, isOpen) {
  const attributes = { role: "button", tabindex: 0, "aria-expanded": isOpen };
  return withAttributes(element("span", "opener", name(key)), {
    ...attributes,
    "data-list": list,
    "data-key": key,
  });
}

/** @type {Map<string, Map<string, number>>} Each list's last order, by the id of its element. */
const positions = new Map();

/**
 * Returns items in their last order while the viewer is using the list, so that a row does not move
 * from under the pointer. Otherwise returns them as they are.
 * @template T
 * @param {string} id
 * @param {T[]} items
 * @param {(item: T) => string} keyOf
 * @param {boolean} hasOpenRow
 */
export function inSteadyOrder(id, items, keyOf, hasOpenRow) {
  const isPointedAt = matchMedia("(hover: hover)").matches && byId(id).matches(":hover");
  const last = hasOpenRow || isPointedAt ? positions.get(id) : undefined;
  /** @param {T} item */
  const position = (item) => last?.get(keyOf(item)) ?? Number.MAX_SAFE_INTEGER;
  const ordered = [...items].sort((a, b) => position(a) - position(b));
  positions.set(id, new Map(ordered.map((item, i) => [keyOf(item), i])));
  return ordered;
}

/** Call it when a search has changed which rows the lists have. */
export const forgetOrders = () => positions.clear();
