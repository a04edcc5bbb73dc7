// Lists what is wrong with the cluster, the worst first, and sums it up in a verdict.

import { element, fill, name } from "./dom.js";
import { age, capitalised, count, named, plural } from "./format.js";

const MILD_PROBLEMS = ["partitions_under_replicated", "not_checked"];
const MAX_CLIENTS = 8;

/** @typedef {{tone: Tone, headline: string, text: Content[]}} Alert */

/** @type {(tone: Tone, headline: string, ...text: Content[]) => Alert} */
const alert = (tone, headline, ...text) => ({ tone, headline, text });

/** The node's health checks decide what is a problem. @param {Cluster} cluster */
function* problems(cluster) {
  for (const [kind, found] of Map.groupBy(cluster.problems, ({ problem }) => problem)) {
    yield alert(
      MILD_PROBLEMS.includes(kind) ? "warn" : "bad",
      `${capitalised(kind.replaceAll("_", " "))}.`,
      found.map(({ detail }) => detail).join(" "),
    );
  }
  if (cluster.under_min_isr > 0) {
    const topics = cluster.unhealthy.rows.filter((topic) => topic.under_min_isr > 0);
    const shown = topics.slice(0, 3).flatMap((topic, i) => [i > 0 ? ", " : "", name(topic.name)]);
    yield alert(
      "bad",
      "Writes are refused.",
      `The cluster has ${plural(cluster.under_min_isr, "partition")} below the minimum ISR, ` +
        "where acks=all fails, in ",
      ...shown,
      topics.length > 3 ? " and others." : ".",
    );
  }
}

/** @param {Refusal & {node: number}} refusal */
function refusedClient({ address, client_id, listener, node, count: times, age_ms }) {
  return element(
    "li",
    "",
    address ? name(address) : "Clients",
    ...(client_id ? [" (", name(client_id), ")"] : []),
    ` on ${listener ? `${listener} of ` : ""}node ${node}: `,
    `${times === 1 ? "once" : `${count(times)} times`}, last ${age(age_ms)} ago`,
  );
}

/** One alert for each limit that is refusing or delaying somebody. @param {Cluster} cluster */
function* limits(cluster) {
  const refusals = cluster.nodes.flatMap(({ id, report }) =>
    (report?.refusals ?? []).map((refusal) => ({ ...refusal, node: id })),
  );
  for (const [limit, found] of Map.groupBy(refusals, (refusal) => refusal.limit)) {
    const worst = found.sort((a, b) => b.count - a.count).slice(0, MAX_CLIENTS);
    const isDelay = found[0].is_delay;
    yield alert(
      isDelay ? "warn" : "bad",
      `${limit} is ${isDelay ? "delaying" : "refusing"} clients.`,
      element("ul", "", ...worst.map(refusedClient)),
    );
  }
  for (const { id, report } of cluster.nodes) {
    for (const listener of report?.blocked ?? []) {
      yield alert(
        "bad",
        `${listener.name} on node ${id} is not accepting.`,
        `Stopped by ${listener.stopped_by}, with ${plural(listener.backlog, "connection")} waiting.`,
      );
    }
  }
}

/** Says which nodes are not ready, and whose figures the page lacks. @param {Cluster} cluster */
function* gaps(cluster) {
  for (const { id, report } of cluster.nodes) {
    if (report?.unready && !cluster.problems.some(({ detail }) => detail === report.unready)) {
      yield alert("warn", `Node ${id} is not ready.`, capitalised(report.unready));
    }
  }
  const nodes = Map.groupBy(cluster.nodes, (node) => node.contact);
  if (nodes.get("not_asked")?.some((node) => node.is_broker)) {
    yield alert(
      "warn",
      "No broker answers this controller.",
      "The page shows only what the controller's metadata says. Brokers from Apache Kafka and " +
        "older versions of Klamm do not gather figures for a controller.",
    );
  }
  for (const { id, cause } of nodes.get("denied") ?? []) {
    yield alert("warn", `Node ${id} refuses to report.`, `${capitalised(cause ?? "")}.`);
  }
  const unsupported = nodes.get("unsupported")?.filter((node) => node.is_broker) ?? [];
  if (unsupported.length > 0) {
    yield alert(
      "quiet",
      `No figures from ${named("broker", unsupported)}.`,
      "Apache Kafka and older versions of Klamm do not report their rates, sizes, groups or " +
        "refused clients. Their partitions' health is shown.",
    );
  }
}

/**
 * @param {Cluster} cluster
 * @returns {{tone: Tone, text: string}} The verdict.
 */
export function drawAlerts(cluster) {
  const refusing = [...limits(cluster)];
  const order = ["bad", "warn", "quiet"];
  const alerts = [...problems(cluster), ...refusing, ...gaps(cluster)].sort(
    (a, b) => order.indexOf(a.tone) - order.indexOf(b.tone),
  );
  fill(
    "alerts",
    ...alerts.map(({ tone, headline, text }) =>
      element(
        "div",
        `alert ${tone}`,
        element("b", "", headline),
        " ",
        element("span", "", ...text),
      ),
    ),
  );
  const tone = alerts[0]?.tone ?? "quiet";
  if (tone === "quiet") return { tone: "good", text: "Healthy" };
  if (!cluster.healthy || cluster.under_min_isr > 0) return { tone, text: "Unhealthy" };
  if (refusing.length === 0) return { tone, text: "Needs attention" };
  return { tone, text: tone === "bad" ? "Refusing clients" : "Delaying clients" };
}
