// Draws the brokers and the controller quorum.

import { element, fill, name, note, pill, withAttributes } from "./dom.js";
import { age, byteRate, bytes, count, known, UNKNOWN } from "./format.js";
import { longTable, table } from "./table.js";

/** @type {Record<string, string>} */
const VOTER_PROBLEMS = {
  voter_unreachable: "unreachable",
  voter_without_vote: "no vote",
  voter_behind: "behind",
};

/** @param {number} id @param {Overview} overview */
const label = (id, overview) =>
  element(
    "span",
    "name",
    element("b", "", `Node ${id}`),
    id === overview.node_id ? element("span", "scope", "this node") : "",
  );

/**
 * The metadata says "up" for as long as no controller fences a broker, so that counts only if the
 * broker also answers.
 * @param {ClusterNode} broker
 * @returns {[Tone, string]}
 */
function brokerState({ state, contact }) {
  if (state === "fenced") return ["bad", "fenced"];
  if (contact === "unreachable") return ["bad", "no answer"];
  if (state === "stopping" || contact === "stopping") return ["warn", "stopping"];
  return contact === "not_asked" ? ["quiet", "unknown"] : ["good", "up"];
}

/** @param {Overview} overview @param {View} view */
function drawBrokers(overview, view) {
  const isUp = (/** @type {ClusterNode} */ broker) => Number(brokerState(broker)[0] === "good");
  const brokers = overview.cluster.nodes
    .filter((node) => node.is_broker)
    .sort((a, b) => isUp(a) - isUp(b) || (a.rack ?? "").localeCompare(b.rack ?? ""));
  const rows = brokers.map((broker) => ({
    cells: [
      label(broker.id, overview),
      withAttributes(pill(...brokerState(broker)), { title: broker.cause ?? "" }),
      broker.rack ? name(broker.rack) : UNKNOWN,
      name(broker.address ?? ""),
      `${known(broker.leaders, count)} of ${known(broker.replicas, count)}`,
      known(broker.report?.bytes_in, byteRate),
      known(broker.report?.bytes_out, byteRate),
      known(broker.report?.connections, count),
      known(broker.report?.memory_bytes, bytes),
      known(broker.report?.uptime_ms, age),
    ],
  }));
  const headings = ["Broker", "State", "Rack", "Address", "#Leads", "#In", "#Out"];
  headings.push("#Connections", "#Memory", "#Up for");
  fill(
    "brokers",
    ...(rows.length > 0
      ? longTable("brokers", view, headings, rows, rows.length, "")
      : [note("No broker has registered.")]),
  );
}

/**
 * @param {Quorum} quorum
 * @param {Quorum["voters"][number]} voter
 * @param {ClusterNode | undefined} node
 * @returns {[Tone, string]}
 */
function voterState(quorum, voter, node) {
  if (node?.contact === "unreachable") return ["bad", "no answer"];
  if (voter.problem) return ["bad", VOTER_PROBLEMS[voter.problem]];
  if (quorum.is_current) return ["good", voter.id === quorum.leader_id ? "active" : "follower"];
  return node?.contact === "not_asked" ? ["quiet", "unknown"] : ["warn", "no leader"];
}

/** @param {Overview} overview */
function drawQuorum(overview) {
  const { quorum, nodes } = overview.cluster;
  if (!quorum) {
    fill("quorum", note("No active controller has described the quorum."));
    return;
  }
  const rows = quorum.voters.map((voter) => {
    const node = nodes.find(({ id }) => id === voter.id);
    return {
      cells: [
        label(voter.id, overview),
        pill(...voterState(quorum, voter, node)),
        known(quorum.is_current ? voter.behind : null, count),
        known(node?.report?.uptime_ms, age),
      ],
    };
  });
  const position = `epoch ${count(quorum.epoch)}, metadata offset ${count(quorum.high_watermark)}`;
  fill(
    "quorum",
    table(["Voter", "State", "#Records behind", "#Up for"], rows),
    note(
      quorum.is_current
        ? `In ${position}.`
        : `No controller is active. Node ${quorum.leader_id} was, in ${position}.`,
    ),
  );
}

/** @param {Overview} overview @param {View} view */
export function drawNodes(overview, view) {
  drawBrokers(overview, view);
  drawQuorum(overview);
}
