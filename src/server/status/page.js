// Polls this node's /cluster, /connections and /metrics, and draws the status page from them.

import { between, parse, sum } from "./metrics.js";
import {
  age,
  bytes,
  chart,
  count,
  element,
  fill,
  gauge,
  latency,
  pill,
  plural,
  table,
} from "./view.js";

const POLL_MS = 2000;
const HISTORY_MS = 5 * 60 * 1000;
const MAX_ROWS = 8;
const TONES = {
  up: "good",
  stopping: "warn",
  fenced: "bad",
  offline: "bad",
  "under-replicated": "warn",
};
const MILD_PROBLEMS = ["broker_down", "partitions_under_replicated", "not_checked"];

let samples = [];
let previous = null;

function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    if (!groups.has(keyOf(item))) groups.set(keyOf(item), []);
    groups.get(keyOf(item)).push(item);
  }
  return [...groups];
}

function drawCharts(cluster, metrics) {
  const timeMs = cluster.time_ms;
  const startedAt = sum(metrics("process_start_time_seconds"));
  if (previous?.startedAt === startedAt && timeMs > previous.timeMs) {
    samples.push({
      timeMs,
      ...between(previous.metrics, metrics, (timeMs - previous.timeMs) / 1000),
    });
  }
  previous = { timeMs, startedAt, metrics };
  samples = samples.filter((sample) => sample.timeMs > timeMs - HISTORY_MS);
  fill(
    "throughput",
    chart(samples, { in: "bytesIn", out: "bytesOut" }, (rate) => `${bytes(rate)}/s`),
  );
  fill(
    "requests",
    chart(samples, { produce: "produce", fetch: "fetch" }, (rate) => `${count(rate)}/s`),
  );
  fill("latency", chart(samples, { median: "median", p99: "tail" }, latency));
}

function drawListeners(servers, metrics) {
  const closed = (name, reasons) =>
    sum(
      metrics("klamm_connections_closed_total").filter(
        ({ labels }) => labels.listener === name && reasons.includes(labels.reason),
      ),
    );
  const rows = servers.flatMap((server) =>
    server.listeners.map((listener) => [
      element("b", "", listener.name),
      `${listener.host || "*"}:${listener.port}`,
      listener.accepting ? pill("good", "accepting") : pill("bad", "blocked"),
      gauge(
        listener.connections,
        listener.max_connections ?? (listener.protected ? null : server.max_connections),
      ),
      listener.max_creation_rate === null ? "none" : `${count(listener.max_creation_rate)}/s`,
      count(listener.backlog),
      age(listener.blocked_seconds),
      count(closed(listener.name, ["per_ip", "rate"])),
      count(closed(listener.name, ["evicted"])),
    ]),
  );
  fill(
    "listeners",
    table(
      [
        "Name",
        "Address",
        "State",
        "Connections",
        "#Rate limit",
        "#Waiting",
        "#Blocked for",
        "#Refused",
        "#Evicted",
      ],
      rows,
      "No listener is open.",
    ),
  );
  const [server] = servers;
  const limit = (value) => (value === null ? "no limit" : count(value));
  fill(
    "limits",
    !server
      ? ""
      : [
          `In all: ${plural(server.connections, "connection")}`,
          `max.connections: ${limit(server.max_connections)}${server.max_connections_is_derived ? " (from the descriptor limit)" : ""}`,
          `per address: ${limit(server.max_connections_per_ip)}`,
          `new each second: ${limit(server.max_creation_rate)}`,
          `buffered: ${bytes(server.buffered_bytes)} of ${bytes(server.max_buffered_bytes)}`,
        ].join(" · "),
  );
}

function drawClients(listeners) {
  for (const [id, heading] of [
    ["top_addresses", "Address"],
    ["top_client_ids", "Client id"],
    ["top_software", "Software"],
  ]) {
    const rows = grouped(
      listeners.flatMap((listener) => listener[id]),
      (tally) => tally.name,
    )
      .map(([name, tallies]) => [
        name,
        tallies.reduce((total, tally) => total + tally.connections, 0),
      ])
      .sort((a, b) => b[1] - a[1])
      .slice(0, MAX_ROWS)
      .map(([name, connections]) => [
        name || element("span", "quiet", "not given"),
        count(connections),
      ]);
    fill(id, table([heading, "#Connections"], rows, "None."));
  }
}

function drawCluster(cluster) {
  const card = (broker) =>
    element(
      "span",
      "broker",
      element("b", "", `Broker ${broker.id}${broker.id === cluster.node_id ? " (this node)" : ""}`),
      pill(TONES[broker.state], broker.state),
      element(
        "small",
        "",
        `${broker.address ?? "no address"} · leads ${count(broker.leaders)} of ${count(broker.replicas)}`,
      ),
    );
  const racks = grouped(cluster.brokers, (broker) => broker.rack ?? "No rack").sort(([a], [b]) =>
    a.localeCompare(b),
  );
  fill(
    "racks",
    ...racks.map(([rack, brokers]) =>
      element("div", "rack", element("h3", "", rack), element("div", "", ...brokers.map(card))),
    ),
  );

  const rows = cluster.unhealthy
    .slice(0, MAX_ROWS)
    .map((partition) => [
      `${partition.topic}:${partition.partition}`,
      pill(TONES[partition.problem], partition.problem),
      String(partition.leader ?? "none"),
      partition.replicas.join(", "),
      partition.in_sync.join(", "),
    ]);
  fill(
    "partitions",
    table(
      ["Partition", "Problem", "Leader", "Replicas", "In sync"],
      rows,
      `None, of ${plural(cluster.partitions, "partition")} in ${plural(cluster.topics, "topic")}.`,
      cluster.offline + cluster.under_replicated,
    ),
  );
}

function drawGroups(metrics) {
  const members = new Map(
    metrics("klamm_group_members").map(({ labels, value }) => [labels.group, value]),
  );
  const lags = grouped(metrics("klamm_group_lag"), ({ labels }) =>
    JSON.stringify([labels.group, labels.topic]),
  )
    .map(([, series]) => ({ ...series[0].labels, lag: sum(series) }))
    .sort((a, b) => b.lag - a.lag);
  const rows = lags
    .slice(0, MAX_ROWS)
    .map(({ group, topic, lag }) => [group, topic, count(members.get(group) ?? 0), count(lag)]);
  fill(
    "groups",
    table(["Group", "Topic", "#Members", "#Lag"], rows, "No offsets.", lags.length),
    element(
      "p",
      "quiet",
      "Counts partitions with a replica here. For all: ",
      element("code", "", "klamm group lag"),
    ),
  );
}

// The cluster's problems as alerts, each [tone, headline, explanation]. The node's health checks
// decide what is a problem; the page only displays them.
function problems(cluster) {
  return cluster.problems.map(({ problem, detail }) => [
    MILD_PROBLEMS.includes(problem) ? "warn" : "bad",
    `${problem[0].toUpperCase()}${problem.slice(1).replaceAll("_", " ")}:`,
    detail,
  ]);
}

// Alerts of the same shape for conditions on this node that do not make the cluster unhealthy.
function* warnings(cluster, listeners, metrics) {
  if (cluster.unready && !cluster.problems.some(({ detail }) => detail === cluster.unready)) {
    yield ["warn", "This node is not ready:", cluster.unready];
  }
  for (const listener of listeners.filter(({ accepting }) => !accepting)) {
    yield [
      "bad",
      `${listener.name} is not accepting.`,
      `Stopped by ${listener.stopped_by}, with ${plural(listener.backlog, "connection")} waiting.`,
    ];
  }
  const refusing = sum(metrics("klamm_partitions_under_min_isr"));
  if (refusing > 0) {
    yield [
      "bad",
      `${plural(refusing, "partition")} below the minimum ISR.`,
      "They refuse acks=all.",
    ];
  }
}

function setVerdict(tone, text) {
  Object.assign(document.getElementById("verdict"), {
    className: `pill ${tone}`,
    textContent: text,
  });
}

function draw(cluster, connections, metrics) {
  const servers = [connections.broker, connections.controller].filter(Boolean);
  const listeners = servers.flatMap((server) => server.listeners);
  const warned = [...warnings(cluster, listeners, metrics)];
  const found = [...problems(cluster), ...warned];
  const worst = found.some(([tone]) => tone === "bad") ? "bad" : "warn";
  const verdict = cluster.healthy ? "Healthy" : "Unhealthy";
  setVerdict(
    found.length ? worst : "good",
    warned.length ? `${verdict}, ${plural(warned.length, "warning")}` : verdict,
  );
  fill(
    "alerts",
    ...found.map(([tone, headline, text]) =>
      element("div", `alert ${tone}`, element("b", "", headline), element("span", "", ` ${text}`)),
    ),
  );
  document.title = `Klamm node ${cluster.node_id}`;
  fill(
    "identity",
    [
      `node ${cluster.node_id}`,
      [cluster.is_broker && "broker", cluster.is_controller && "controller"]
        .filter(Boolean)
        .join(" and "),
      `up ${age(Math.max(cluster.time_ms / 1000 - sum(metrics("process_start_time_seconds")), 0))}`,
      `${bytes(sum(metrics("process_resident_memory_bytes")))} in memory`,
    ].join(" · "),
  );
  drawCharts(cluster, metrics);
  drawListeners(servers, metrics);
  drawClients(servers[0]?.listeners ?? []);
  drawCluster(cluster);
  drawGroups(metrics);
}

async function read(path) {
  const response = await fetch(path, { signal: AbortSignal.timeout(30000) });
  if (!response.ok) throw new Error(`${path} gave status ${response.status}`);
  return response.text();
}

// Refreshes the page. It sends no requests while the browser tab is hidden.
async function poll() {
  try {
    if (!document.hidden) {
      const [cluster, connections, metrics] = await Promise.all(
        ["cluster", "connections", "metrics"].map(read),
      );
      draw(JSON.parse(cluster), JSON.parse(connections), parse(metrics));
      document.querySelector("main").className = "";
    }
  } catch (error) {
    setVerdict("bad", `No answer: ${error.message}`);
    document.querySelector("main").className = "stale";
  }
  setTimeout(poll, POLL_MS);
}

poll();
