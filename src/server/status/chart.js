// Draws the status page's line charts.

import { element, shape } from "./dom.js";
import { age, known } from "./format.js";

const WIDTH = 380;
const HEIGHT = 100;
const TOP = 14;
const MIN_SPAN_MS = 60000;

/**
 * A value is null if nothing was measured. A partial sample lacks some brokers.
 * @typedef {{timeMs: number, isPartial: boolean, values: Record<string, number | null>}} Sample
 */

/** Rounds up to the next of 1, 2, 5, 10, 20 and so on, for the top of an axis. @param {number} value */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 2, 5].find((factor) => factor * power >= value) ?? 10);
}

/**
 * Splits samples into the stretches through which one line is drawn. A line ends where a value is
 * missing, and where the samples become partial or whole.
 * @param {Sample[]} samples
 * @param {string} key
 */
function stretches(samples, key) {
  /** @type {Sample[][]} */
  const found = [];
  samples.forEach((sample, i) => {
    if (sample.values[key] === null) return;
    const before = samples[i - 1];
    if (!before || before.values[key] === null || before.isPartial !== sample.isPartial) {
      found.push([]);
    }
    found[found.length - 1].push(sample);
  });
  return found;
}

/**
 * @param {Sample[]} samples
 * @param {string[]} keys The values to draw, which are also the lines' names.
 * @param {(value: number) => string} format
 */
export function chart(samples, keys, format) {
  const peak = Math.max(0, ...samples.flatMap(({ values }) => keys.map((key) => values[key] ?? 0)));
  const top = peak > 0 ? ceiling(peak) : 1;
  const last = samples[samples.length - 1];
  const spanMs = Math.max(last.timeMs - samples[0].timeMs, MIN_SPAN_MS);
  /** @param {Sample} sample */
  const x = (sample) => (WIDTH * (1 - (last.timeMs - sample.timeMs) / spanMs)).toFixed(1);
  /** @param {number | null} value */
  const y = (value) => (HEIGHT - ((HEIGHT - TOP) * (value ?? 0)) / top).toFixed(1);

  const svg = shape(
    "svg",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT + 14}`, role: "img", "aria-label": keys.join(" and ") },
    ...[0, top / 2, top].map((at) => shape("line", { x2: WIDTH, y1: y(at), y2: y(at) })),
    shape("text", { y: TOP - 4 }, peak > 0 ? format(top) : ""),
    shape("text", { y: HEIGHT + 12 }, `${age(spanMs)} ago`),
    shape("text", { x: WIDTH, y: HEIGHT + 12, "text-anchor": "end" }, "now"),
  );
  const legend = keys.map((key, i) => {
    const tone = i === 0 ? "first" : "second";
    for (const stretch of stretches(samples, key)) {
      const [first, final] = [stretch[0], stretch[stretch.length - 1]];
      // The first point is repeated, so that a stretch of one sample shows as a dot.
      const points = [first, ...stretch].map((at) => `${x(at)},${y(at.values[key])}`).join(" ");
      const outline = `${x(first)},${HEIGHT} ${points} ${x(final)},${HEIGHT}`;
      if (!first.isPartial) svg.append(shape("polygon", { class: tone, points: outline }));
      svg.append(shape("polyline", { class: first.isPartial ? `${tone} partial` : tone, points }));
    }
    return element("span", "quiet", element("b", tone, known(last.values[key], format)), ` ${key}`);
  });
  return [element("div", "legend", ...legend), svg];
}
