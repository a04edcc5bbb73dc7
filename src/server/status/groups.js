// Draws the groups, the furthest behind first, and the members and offsets of the open group.

import { element, fill, name, note, pill } from "./dom.js";
import { age, count, known, named, plural, UNKNOWN } from "./format.js";
import { inSteadyOrder, longTable, opener } from "./table.js";

/**
 * Several brokers may each have the state of some of a share group's partitions.
 * @param {Group} a
 * @param {Group} b
 * @returns {Group}
 */
const merged = (a, b) => ({
  ...(a.type ? a : b),
  partitions: a.partitions + b.partitions,
  lag: a.lag + b.lag,
  lag_ms: Math.max(a.lag_ms, b.lag_ms),
  unknown_partitions: a.unknown_partitions + b.unknown_partitions,
  undated_partitions: a.undated_partitions + b.undated_partitions,
});

/**
 * Two brokers report any other group only for a moment, while its coordinator moves.
 * @param {NodeReport[]} reports
 */
function allGroups(reports) {
  const parts = Map.groupBy(
    reports.flatMap((report) => report.groups),
    (group) => group.id,
  );
  return [...parts.values()]
    .map((found) => found.find(({ type }) => type && type !== "share") ?? found.reduce(merged))
    .sort((a, b) => b.lag - a.lag || a.id.localeCompare(b.id));
}

/** @param {Group} group */
function state({ state, lag }) {
  if (state === null) return UNKNOWN;
  if (state === "Empty") return pill(lag > 0 ? "warn" : "quiet", "no members");
  const words = state.replace(/(?<=.)[A-Z]/g, " $&").toLowerCase();
  return pill(state === "Stable" ? "good" : "warn", words);
}

/**
 * @param {number} value
 * @param {boolean} isExact False if the true value may be greater.
 * @param {(value: number) => string} format
 */
function atLeast(value, isExact, format) {
  if (isExact && value >= 0) return format(value);
  return element("span", "warn", value > 0 ? `at least ${format(value)}` : "unknown");
}

/** @param {number} ms */
const delay = (ms) => (ms > 0 && ms < 1000 ? "< 1 s" : age(ms));

/** @param {Member} member */
function assignment(member) {
  const topics = [...Map.groupBy(member.assignment, ({ topic }) => topic)].map(([topic, found]) => {
    const indexes = found.map((entry) => entry.partition_index).sort((a, b) => a - b);
    return element("div", "", name(topic), `: ${indexes.join(", ")}`);
  });
  return topics.length > 0
    ? element("div", "", ...topics, member.has_more ? "and more" : "")
    : UNKNOWN;
}

/** @param {Group} group @param {NodeReport[]} reports @param {View} view */
function details(group, reports, view) {
  const members = reports
    .flatMap((report) => report.members)
    .sort((a, b) => a.client_id.localeCompare(b.client_id) || a.id.localeCompare(b.id));
  const memberRows = members.map((member) => ({
    cells: [
      name(member.client_id),
      name(member.client_host.replace(/^\//, "")),
      name(member.instance_id ?? member.id),
      assignment(member),
    ],
  }));
  const offsetRows = reports
    .flatMap((report) => report.offsets)
    .sort((a, b) => b.lag - a.lag)
    .map((offset) => ({
      cells: [
        name(offset.topic),
        String(offset.partition_index),
        known(offset.offset, count),
        atLeast(offset.lag, offset.is_current, count),
        atLeast(offset.lag_ms, offset.is_current, delay),
      ],
    }));
  const memberHeadings = ["Client id", "Address", "Member", "Assignment"];
  const offsetHeadings = ["Topic", "#Partition", "#Offset", "#Lag", "#Behind by"];
  const advice = "klamm group describe lists them all.";
  return [
    ...(memberRows.length > 0
      ? longTable("members", view, memberHeadings, memberRows, group.members, advice)
      : [note("No members.")]),
    ...(offsetRows.length > 0
      ? longTable("offsets", view, offsetHeadings, offsetRows, group.partitions, advice)
      : [note("No offsets.")]),
  ];
}

/**
 * @param {Cluster} cluster
 * @param {View} view
 * @param {View} asked The view for which cluster was fetched.
 */
export function drawGroups(cluster, view, asked) {
  const reports = cluster.nodes.flatMap(({ report }) => (report ? [report] : []));
  const total = reports.reduce((sum, report) => sum + Math.max(report.group_count, 0), 0);
  const groups = inSteadyOrder("groups", allGroups(reports), ({ id }) => id, view.group !== null);
  const rows = groups.map((group) => {
    const isOpen = view.group === group.id;
    const isLoaded = view.group === asked.group;
    const hasOffsets = group.partitions > 0;
    const isExact = group.unknown_partitions === 0;
    const isDated = isExact && group.undated_partitions === 0;
    return {
      cells: [
        opener("groups", group.id, isOpen),
        state(group),
        group.type ?? "share",
        count(group.members),
        count(group.partitions),
        hasOffsets ? atLeast(group.lag, isExact, count) : UNKNOWN,
        hasOffsets ? atLeast(group.lag_ms, isDated, delay) : UNKNOWN,
      ],
      details: isOpen ? (isLoaded ? details(group, reports, view) : [note("Loading…")]) : null,
    };
  });

  // A fenced broker coordinates nothing, but its groups have no coordinator if it had their only
  // replica in sync.
  const silent = cluster.nodes.filter(
    ({ is_broker, state, report }) =>
      is_broker && state !== "fenced" && !(report && report.group_count >= 0),
  );
  const offsets = cluster.unhealthy.rows.find((topic) => topic.name === "__consumer_offsets");
  const caveats = [
    silent.length > 0 ? `The groups of ${named("broker", silent)} are missing.` : "",
    offsets?.offline ? "Groups in offline partitions of __consumer_offsets are missing." : "",
  ].filter(Boolean);
  const none = asked.groups ? "No group matches." : "There are no groups.";
  const headings = ["Group", "State", "Type", "#Members", "#Partitions", "#Lag", "#Behind by"];
  fill("group-count", asked.groups ? `${count(total)} found` : plural(total, "group"));
  fill(
    "groups",
    ...(rows.length > 0
      ? longTable(
          "groups",
          view,
          headings,
          rows,
          Math.max(total, rows.length),
          "Search for others.",
        )
      : [caveats.length > 0 ? "" : note(none)]),
    ...caveats.map((text) => element("p", "warn", text)),
  );
}
