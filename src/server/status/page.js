// Polls this node's /overview and /connections, draws the status page from them, and follows what
// the viewer searches for and opens.

import { drawAlerts } from "./alerts.js";
import { byId, fill } from "./dom.js";
import { age } from "./format.js";
import { drawGroups } from "./groups.js";
import { drawListeners } from "./listeners.js";
import { drawNodes } from "./nodes.js";
import { forgetOrders } from "./table.js";
import { drawTopics } from "./topics.js";
import { drawTraffic } from "./traffic.js";

const POLL_MS = 2000;
const TYPING_PAUSE_MS = 200;

// A node that works answers within this time, even while it waits for another that has hung.
const TIMEOUT_MS = 4500;

/** @type {View} */
const view = {
  topics: "",
  groups: "",
  topic: null,
  topicList: null,
  group: null,
  expanded: new Set(),
};

/** @type {{overview: Overview, asked: View, timeMs: number} | null} The last answer. */
let last = null;
let timer = 0;
let pollCount = 0;

/** @param {Tone} tone @param {string} text */
function setVerdict(tone, text) {
  Object.assign(byId("verdict"), { className: `pill ${tone}`, textContent: text });
  document.title = `${text} · Klamm${last ? ` node ${last.overview.node_id}` : ""}`;
}

// Draws the parts that depend on the view.
function drawLists() {
  if (!last) return;
  drawNodes(last.overview, view);
  drawTopics(last.overview.cluster, view, last.asked);
  drawGroups(last.overview.cluster, view, last.asked);
}

/** @param {Overview} overview @param {Connections} connections */
function draw(overview, connections) {
  const { node_id, is_broker, is_controller, cluster } = overview;
  const roles = [is_broker && "broker", is_controller && "controller"]
    .filter(Boolean)
    .join(" and ");
  const via = cluster.gathered_by === node_id ? "" : `, through broker ${cluster.gathered_by}`;
  fill("identity", `The whole cluster, seen from node ${node_id} (${roles})${via}`);
  const { tone, text } = drawAlerts(cluster);
  setVerdict(tone, text);
  drawTraffic(cluster);
  drawLists();
  drawListeners(connections);
}

/** @param {string} reason Why the page is out of date, or "" if it is not. */
function markStale(reason) {
  document.body.classList.toggle("stale", Boolean(reason));
  byId("outage").textContent = reason;
}

/** @param {unknown} error */
function drawFailure(error) {
  const isTimeout = error instanceof DOMException && error.name === "TimeoutError";
  const cause = isTimeout ? "no response in time" : /** @type {Error} */ (error).message;
  const since = last ? ` What follows is ${age(Date.now() - last.timeMs)} old.` : "";
  setVerdict("bad", "No answer");
  markStale(`This node does not answer (${cause}).${since} Try another node's page.`);
  drawTraffic(null);
}

/** @param {string} path */
async function read(path) {
  // fetch refuses a URL with a password, which a relative one would inherit from the page's.
  const url = new URL(path, location.origin + location.pathname);
  const response = await fetch(url, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (!response.ok) throw new Error(`${url.pathname} gave status ${response.status}`);
  return response.json();
}

// Refreshes the page. The answer is dropped if a later poll has started meanwhile.
async function poll() {
  const number = ++pollCount;
  const asked = { ...view };
  const query = new URLSearchParams({ topics: asked.topics, groups: asked.groups });
  if (asked.topic !== null) query.set("topic", asked.topic);
  if (asked.group !== null) query.set("group", asked.group);
  try {
    const [overview, connections] = await Promise.all(
      [`overview?${query}`, "connections"].map(read),
    );
    if (number !== pollCount) return;
    last = { overview, asked, timeMs: Date.now() };
    markStale("");
    draw(overview, connections);
  } catch (error) {
    if (number !== pollCount) return;
    drawFailure(error);
  }
  pollIn(POLL_MS);
}

/** No request is sent while the tab is hidden. @param {number} delayMs */
function pollIn(delayMs) {
  clearTimeout(timer);
  if (!document.hidden) timer = setTimeout(poll, delayMs);
}

/** @param {string} list @param {string} key */
function toggleRow(list, key) {
  if (list === "groups") {
    view.group = view.group === key ? null : key;
  } else {
    const isOpen = view.topicList === list && view.topic === key;
    [view.topicList, view.topic] = isOpen ? [null, null] : [list, key];
  }
  pollIn(0);
}

/** Dragging over a name selects it, and does not open its row. @param {Event} event */
function activate(event) {
  const control = /** @type {Element} */ (event.target).closest("[data-key], [data-expand]");
  const selection = getSelection();
  if (!(control instanceof HTMLElement)) return;
  if (!selection?.isCollapsed && control.contains(selection?.anchorNode ?? null)) return;
  event.preventDefault();
  selection?.removeAllRanges();
  const { list = "", key = "", expand } = control.dataset;
  if (!expand) toggleRow(list, key);
  else if (!view.expanded.delete(expand)) view.expanded.add(expand);
  drawLists();
}

document.addEventListener("click", activate);
document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" || event.key === " ") activate(event);
});
for (const list of /** @type {const} */ (["topics", "groups"])) {
  const input = /** @type {HTMLInputElement} */ (byId(`${list}-search`));
  input.addEventListener("input", () => {
    view[list] = input.value.trim();
    forgetOrders();
    pollIn(TYPING_PAUSE_MS);
  });
}
document.addEventListener("visibilitychange", () => {
  if (document.hidden) setVerdict("quiet", "Paused");
  pollCount++;
  pollIn(0);
});
poll();
