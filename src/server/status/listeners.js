// Draws this node's listeners, their limits, and the clients with the most connections.

import { element, fill, name, note, pill, shape } from "./dom.js";
import { age, bytes, count, plural } from "./format.js";
import { table } from "./table.js";

const MAX_CLIENTS = 8;

/** @param {number} value @param {number | null} limit */
function gauge(value, limit) {
  if (limit === null) return count(value);
  const share = limit > 0 ? Math.min(value / limit, 1) : 1;
  const tone = share >= 1 ? "bad" : share >= 0.8 ? "warn" : "first";
  const level = shape("rect", { class: tone, width: `${100 * share}%`, height: "100%" });
  const text = `${count(value)} of ${count(limit)}`;
  return element("span", "gauge", shape("svg", { class: "track" }, level), text);
}

/**
 * Shows the limit that matters: max.connections if that blocks the listener, and else its own.
 * @param {Listener} listener
 * @param {SocketServer} server
 */
function connections(listener, server) {
  if (!listener.stopped_by?.startsWith("max.connections")) {
    return gauge(listener.connections, listener.max_connections);
  }
  const total = gauge(server.connections, server.max_connections);
  return element("span", "", total, ` in all, ${count(listener.connections)} here`);
}

/** @param {Listener} listener */
function state({ accepting, stopped_by, blocked_now_seconds }) {
  if (accepting) return pill("good", "accepting");
  const duration = blocked_now_seconds > 0 ? ` for ${age(1000 * blocked_now_seconds)}` : "";
  return element("span", "", pill("bad", `blocked${duration}`), ` by ${stopped_by}`);
}

/** @param {SocketServer} server */
function limits(server) {
  /** @param {number | null} value */
  const limit = (value) => (value === null ? "no limit" : count(value));
  const overrides = server.per_ip_overrides;
  const rateQuotas = server.per_ip_rate_quotas;
  return [
    `Connections for each address: ${limit(server.max_connections_per_ip)}`,
    overrides > 0 ? ` by default, with ${plural(overrides, "override")}` : "",
    `. New connections each second: ${limit(server.max_creation_rate)}`,
    rateQuotas > 0 ? ` in all, with ${plural(rateQuotas, "quota")} for addresses` : "",
    `. Buffered: ${bytes(server.buffered_bytes)} of ${bytes(server.max_buffered_bytes)}.`,
  ].join("");
}

/**
 * @param {string} role
 * @param {SocketServer} server
 */
function serverTable(role, server) {
  const rows = server.listeners.map((listener) => ({
    cells: [
      element("b", "name", listener.name),
      state(listener),
      name(`${listener.host || "*"}:${listener.port}`),
      connections(listener, server),
      listener.max_creation_rate === null ? "none" : `${count(listener.max_creation_rate)}/s`,
      count(listener.backlog),
      count(listener.refused),
      count(listener.evicted),
    ],
  }));
  const headings = [`${role} listener`, "State", "Address", "Connections", "#Rate limit"];
  headings.push("#Waiting", "#Refused since start", "#Evicted since start");
  const source = server.max_connections_is_derived ? " (from the descriptor limit)" : "";
  const total = gauge(server.connections, server.max_connections);
  return [table(headings, rows), note(`max.connections${source}: `, total, ". ", limits(server))];
}

/** @param {TopList} list @param {string} heading @param {Listener[]} listeners */
function drawClients(list, heading, listeners) {
  const tallies = listeners.flatMap((listener) => listener[list]);
  const rows = [...Map.groupBy(tallies, (tally) => tally.name)]
    .map(([key, found]) => ({ key, total: found.reduce((n, tally) => n + tally.connections, 0) }))
    .sort((a, b) => b.total - a.total)
    .slice(0, MAX_CLIENTS)
    .map(({ key, total }) => ({ cells: [name(key), count(total)] }));
  fill(list, rows.length > 0 ? table([heading, "#Connections"], rows) : note("None."));
}

/** @param {Connections} connections */
export function drawListeners({ broker, controller }) {
  fill(
    "listeners",
    ...(broker ? serverTable("Broker", broker) : []),
    ...(controller?.listeners.length ? serverTable("Controller", controller) : []),
  );
  const listeners = (broker ?? controller)?.listeners ?? [];
  drawClients("top_addresses", "Address", listeners);
  drawClients("top_client_ids", "Client id", listeners);
  drawClients("top_software", "Software", listeners);
}
