// Draws the list of topics, the list of unhealthy topics, and the partitions of the open topic.

import { byId, element, fill, note, pill } from "./dom.js";
import { byteRate, bytes, count, known, named, plural, rate } from "./format.js";
import { inSteadyOrder, longTable, opener } from "./table.js";

/** @param {Topic} topic */
function health({ offline, unreachable, under_min_isr, under_replicated }) {
  const merelyBehind = Math.max(under_replicated - under_min_isr, 0);
  const pills = [
    offline > 0 ? pill("bad", `${count(offline)} offline`) : null,
    unreachable > 0 ? pill("bad", `${count(unreachable)} with no answer`) : null,
    under_min_isr > 0 ? pill("bad", `${count(under_min_isr)} refusing writes`) : null,
    merelyBehind > 0 ? pill("warn", `${count(merelyBehind)} under-replicated`) : null,
  ].filter((found) => found !== null);
  return element("span", "pills", ...(pills.length > 0 ? pills : [pill("good", "healthy")]));
}

/** @param {Partition} partition */
function partitionState(partition) {
  const { leader, replicas, in_sync, is_unreachable, is_under_min_isr, is_reassigning } = partition;
  if (leader === null) return pill("bad", "offline");
  if (is_unreachable) return pill("bad", "no answer");
  if (is_under_min_isr) return pill("bad", "refusing writes");
  if (is_reassigning) return pill("warn", "reassigning");
  if (in_sync.length < replicas.length) return pill("warn", "under-replicated");
  return pill("good", "healthy");
}

/** @param {Topic} topic @param {Partition[] | null} partitions @param {View} view */
function details(topic, partitions, view) {
  if (!partitions) return [note("Loading…")];
  const rows = partitions.map((partition) => ({
    cells: [
      `Partition ${partition.index}`,
      partitionState(partition),
      String(partition.leader ?? "none"),
      partition.replicas.join(", "),
      partition.replicas.filter((id) => !partition.in_sync.includes(id)).join(", ") || "none",
      known(partition.start_offset, count),
      known(partition.high_watermark, count),
      known(partition.size_bytes, bytes),
    ],
  }));
  const headings = ["Partition", "State", "Leader", "Replicas", "Out of sync"];
  headings.push("#First offset", "#High watermark", "#Size");
  const advice = "klamm topic describe lists them all.";
  return longTable("partitions", view, headings, rows, topic.partitions, advice);
}

/**
 * @param {Cluster} cluster
 * @param {View} view
 * @param {View} asked The view for which cluster was fetched.
 */
export function drawTopics(cluster, view, asked) {
  const partitions = view.topic === asked.topic ? cluster.partitions : null;
  /** @param {string} list @param {Topic} topic @param {Content[]} cells */
  const row = (list, topic, ...cells) => {
    const isOpen = view.topicList === list && view.topic === topic.name;
    return {
      cells: [opener(list, topic.name, isOpen), health(topic), count(topic.partitions), ...cells],
      details: isOpen ? details(topic, partitions, view) : null,
    };
  };

  const { unhealthy, topics } = cluster;
  byId("unhealthy-section").hidden = unhealthy.count === 0;
  const unhealthyRows = unhealthy.rows.map((topic) => row("unhealthy", topic));
  const headings = ["Topic", "Health", "#Partitions"];
  const advice = "Search the topics for others.";
  fill(
    "unhealthy",
    ...longTable("unhealthy", view, headings, unhealthyRows, unhealthy.count, advice),
  );

  const isOpen = view.topicList === "topics";
  const rows = inSteadyOrder("topics", topics.rows, (topic) => topic.name, isOpen).map((topic) =>
    row(
      "topics",
      topic,
      count(topic.replicas),
      known(topic.records_in, rate),
      known(topic.bytes_in, byteRate),
      known(topic.bytes_out, byteRate),
      known(topic.size_bytes, bytes),
    ),
  );
  const allHeadings = [...headings, "#Replicas", "#Records in", "#In", "#Out", "#Size on disk"];
  const silent = cluster.nodes.filter((node) => node.is_broker && !node.report);
  const isCut = cluster.nodes.some(({ report }) => report?.has_more_topics);
  fill(
    "topic-count",
    `${plural(cluster.topic_count, "topic")}, `,
    plural(cluster.partition_count, "partition"),
  );
  fill(
    "topics",
    ...(rows.length > 0
      ? longTable("topics", view, allHeadings, rows, topics.count, "Search for others.")
      : [note(asked.topics ? "No topic matches." : "There are no topics.")]),
    silent.length > 0 ? note(`Rates and sizes leave out ${named("broker", silent)}.`) : "",
    isCut
      ? note("Each broker reports on its busiest topics. Search for a topic's full figures.")
      : "",
  );
}
