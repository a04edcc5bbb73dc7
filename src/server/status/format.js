// Formats numbers, sizes and times for the status page.

export const UNKNOWN = "–";

/** @param {number} value */
export const count = (value) => Math.round(value).toLocaleString("en-US");

/** @param {number} n @param {string} noun */
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

/** @param {number} value @param {number} step @param {string[]} units */
function scaled(value, step, units) {
  let rest = Number(value.toPrecision(3));
  let unit = 0;
  for (; rest >= step && unit < units.length - 1; unit++) rest /= step;
  return `${Number(rest.toPrecision(3))} ${units[unit]}`;
}

/** @param {number} value */
export const bytes = (value) => scaled(value, 1000, ["B", "kB", "MB", "GB", "TB", "PB"]);

/** @param {number} value */
export const byteRate = (value) => `${bytes(Math.round(value))}/s`;

/** @param {number} value */
export const rate = (value) => `${value < 10 ? Number(value.toFixed(1)) : count(value)}/s`;

/** @param {number} seconds */
export const latency = (seconds) => scaled(seconds * 1e6, 1000, ["µs", "ms", "s"]);

/** @param {number} ms */
export function age(ms) {
  /** @type {[number, string][]} */
  const units = [
    [86400e3, "d"],
    [3600e3, "h"],
    [60e3, "min"],
  ];
  const [size, name] = units.find(([unit]) => ms >= 2 * unit) ?? [1e3, "s"];
  return `${Math.floor(ms / size)} ${name}`;
}

/**
 * Formats a figure that is null or negative when it is unknown.
 * @param {number | null | undefined} value
 * @param {(value: number) => string} format
 */
export const known = (value, format) =>
  typeof value === "number" && value >= 0 ? format(value) : UNKNOWN;

/** "broker 2", or "brokers 2, 3". @param {string} noun @param {{id: number}[]} nodes */
export const named = (noun, nodes) =>
  `${noun}${nodes.length === 1 ? "" : "s"} ${nodes.map(({ id }) => id).join(", ")}`;

/** @param {string} text */
export const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);
