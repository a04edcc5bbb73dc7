// Polls this node, and draws the page.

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

// Each is [tone, headline, explanation].
function* problems(cluster, listeners, metrics) {
  if (cluster.unready) yield ["bad", "This node is not ready:", cluster.unready];
  for (const listener of listeners.filter(({ accepting }) => !accepting)) {
    yield [
      "bad",
      `${listener.name} is not accepting.`,
      `Stopped by ${listener.stopped_by}, with ${plural(listener.backlog, "connection")} waiting.`,
    ];
  }
  for (const { labels } of metrics("klamm_log_dir_online").filter(({ value }) => value === 0)) {
    yield ["bad", "A log directory has failed:", labels.dir];
  }
  for (const { labels } of metrics("klamm_log_dir_full").filter(({ value }) => value > 0)) {
    yield ["bad", "A log directory is full:", labels.dir];
  }
  if (
    metrics("klamm_cluster_controller_connected").some(({ value }) => value === 0) &&
    cluster.is_broker
  ) {
    yield [
      "bad",
      "No controller answers.",
      "What this page says about the cluster may be out of date.",
    ];
  }
  if (cluster.offline > 0)
    yield ["bad", `${plural(cluster.offline, "partition")} offline.`, "They have no leader."];
  const refusing = sum(metrics("klamm_partitions_under_min_isr"));
  if (refusing > 0)
    yield [
      "bad",
      `${plural(refusing, "partition")} below the minimum ISR.`,
      "They refuse acks=all.",
    ];
  const fenced = cluster.brokers
    .filter(({ state }) => state === "fenced")
    .map(({ id }) => `broker ${id}`);
  if (cluster.under_replicated > 0) {
    yield [
      "warn",
      `${plural(cluster.under_replicated, "partition")} under-replicated.`,
      fenced.length ? `Fenced: ${fenced.join(", ")}.` : "",
    ];
  } else if (fenced.length > 0) {
    yield ["warn", "Fenced:", `${fenced.join(", ")}.`];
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
  const found = [...problems(cluster, listeners, metrics)];
  const worst = found.some(([tone]) => tone === "bad") ? "bad" : "warn";
  setVerdict(
    found.length ? worst : "good",
    found.length ? plural(found.length, "problem") : "Healthy",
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

// A hidden tab costs the node nothing.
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
