// Builds the status page's DOM elements, tables and charts. Some text, such as client ids, comes
// from Kafka clients, so all text is inserted as text nodes and never parsed as HTML.

const WIDTH = 380;
const HEIGHT = 110;
const TOP = 14;

export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

export const fill = (id, ...children) => document.getElementById(id).replaceChildren(...children);
export const pill = (tone, text) => element("span", `pill ${tone}`, text);
export const count = (value) => Math.round(value).toLocaleString("en-US");
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

function scaled(value, step, units) {
  let unit = 0;
  for (; value >= step && unit < units.length - 1; unit++) value /= step;
  return `${Number(value.toPrecision(3))} ${units[unit]}`;
}

export const bytes = (value) => scaled(value, 1000, ["B", "kB", "MB", "GB", "TB"]);
export const latency = (seconds) => scaled(seconds * 1e6, 1000, ["µs", "ms", "s"]);

export function age(seconds) {
  const units = [
    [86400, "d"],
    [3600, "h"],
    [60, "min"],
    [1, "s"],
  ];
  const [size, name] = units.find(([unit]) => seconds >= 2 * unit) ?? units.at(-1);
  return `${Math.floor(seconds / size)} ${name}`;
}

export function gauge(value, limit) {
  if (limit === null) return count(value);
  const share = limit > 0 ? Math.min(value / limit, 1) : 1;
  const level = element("div", share >= 1 ? "bad" : share >= 0.8 ? "warn" : "first");
  level.style.width = `${100 * share}%`;
  const text = `${count(value)} of ${count(limit)}`;
  return element("div", "gauge", element("div", "track", level), text);
}

// A heading that starts with # marks a numeric column. total is the number of rows before the
// caller truncated them; the difference is shown below the table.
export function table(headings, rows, ifEmpty, total = rows.length) {
  if (rows.length === 0) return element("p", "quiet", ifEmpty);
  const cell = (tag, i, content) => element(tag, headings[i][0] === "#" ? "number" : "", content);
  const head = element(
    "tr",
    "",
    ...headings.map((text, i) => cell("th", i, text.replace("#", ""))),
  );
  const body = rows.map((row) => element("tr", "", ...row.map((item, i) => cell("td", i, item))));
  const rest = total - rows.length;
  const more = rest > 0 ? [element("p", "quiet", `and ${count(rest)} more`)] : [];
  return element("div", "", element("table", "", head, ...body), ...more);
}

// Rounds value up to the next of 1, 2, 5, 10, 20 and so on, for the top of a chart's axis.
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= value);
}

// Draws a line chart. series maps each line's name to the property of a sample that holds its
// value, which is null if nothing was measured.
export function chart(samples, series, format) {
  const keys = Object.values(series);
  const peak = Math.max(0, ...samples.flatMap((sample) => keys.map((key) => sample[key])));
  const top = peak > 0 ? ceiling(peak) : 1;
  const last = samples.at(-1);
  const spanMs = Math.max(last ? last.timeMs - samples[0].timeMs : 0, 30000);
  const x = (sample) => WIDTH * (1 - (last.timeMs - sample.timeMs) / spanMs);
  const y = (value) => HEIGHT - ((HEIGHT - TOP) * value) / top;

  const svg = shape(
    "svg",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT + 14}`, role: "img" },
    ...[0, top / 2, top].map((at) => shape("line", { x2: WIDTH, y1: y(at), y2: y(at) })),
    shape("text", { y: TOP - 4 }, peak > 0 ? format(top) : ""),
    shape("text", { y: HEIGHT + 12 }, `${age(spanMs / 1000)} ago`),
    shape("text", { x: WIDTH, y: HEIGHT + 12, "text-anchor": "end" }, "now"),
  );
  const legend = Object.entries(series).map(([name, key], i) => {
    const tone = i === 0 ? "first" : "second";
    const known = samples.filter((sample) => sample[key] !== null);
    const points = known.map((sample) => `${x(sample)},${y(sample[key])}`).join(" ");
    if (known.length > 1) {
      const outline = `${x(known[0])},${HEIGHT} ${points} ${x(known.at(-1))},${HEIGHT}`;
      svg.append(
        shape("polygon", { class: tone, points: outline }),
        shape("polyline", { class: tone, points }),
      );
    }
    const now = last?.[key] ?? null;
    return element(
      "span",
      "quiet",
      element("b", tone, now === null ? "–" : format(now)),
      ` ${name}`,
    );
  });
  return element("div", "", element("div", "legend", ...legend), svg);
}
