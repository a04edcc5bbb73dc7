// Adds up the brokers' rates, keeps five minutes of them, and draws the charts.

import { chart } from "./chart.js";
import { fill, note } from "./dom.js";
import { byteRate, latency, named, rate } from "./format.js";

const HISTORY_MS = 5 * 60 * 1000;

// Nothing is known about a longer time between two samples, as when the tab was hidden.
const MAX_GAP_MS = 8000;

/** @type {import("./chart.js").Sample[]} */
let samples = [];

/**
 * Interpolates within the histogram's bucket, as Prometheus's histogram_quantile does. Returns
 * null if there was no request.
 * @param {number} share
 * @param {number[]} bounds
 * @param {number[]} counts One for each bound, and one for what lies above the last.
 */
function percentile(share, bounds, counts) {
  let rank = share * counts.reduce((total, n) => total + n, 0);
  if (rank <= 0) return null;
  for (const [i, high] of bounds.entries()) {
    const low = bounds[i - 1] ?? 0;
    if (counts[i] >= rank) return low + ((high - low) * rank) / counts[i];
    rank -= counts[i];
  }
  return bounds[bounds.length - 1];
}

/** @param {NodeReport[]} reports @param {number[]} bounds */
function valuesOf(reports, bounds) {
  /** @param {(report: NodeReport) => number} pick */
  const sum = (pick) =>
    reports.length > 0 ? reports.reduce((total, report) => total + pick(report), 0) : null;
  const counts = [...bounds, Infinity].map(
    (_, i) => sum((r) => r.produce_buckets[i]?.rate ?? 0) ?? 0,
  );
  return {
    in: sum((report) => report.bytes_in),
    out: sum((report) => report.bytes_out),
    produce: sum((report) => report.produce_rate),
    fetch: sum((report) => report.fetch_rate),
    median: percentile(0.5, bounds, counts),
    p99: percentile(0.99, bounds, counts),
  };
}

/** @param {Cluster | null} cluster Null if this node did not answer, which leaves a gap. */
export function drawTraffic(cluster) {
  const timeMs = performance.now();
  const brokers = cluster?.nodes.filter((node) => node.is_broker) ?? [];
  const reports = brokers.flatMap(({ report }) => (report && report.bytes_in >= 0 ? [report] : []));
  const missing = brokers.filter(
    ({ state, report }) => state !== "fenced" && !(report && report.bytes_in >= 0),
  );
  if (samples.length > 0 && timeMs - samples[samples.length - 1].timeMs > MAX_GAP_MS) {
    samples.push({ timeMs, isPartial: false, values: valuesOf([], []) });
  }
  samples = samples.filter((sample) => sample.timeMs > timeMs - HISTORY_MS);
  samples.push({
    timeMs,
    isPartial: missing.length > 0,
    values: valuesOf(reports, cluster?.latency_bounds ?? []),
  });
  const caveat = () =>
    reports.length > 0 && missing.length > 0 ? [note(`Without ${named("broker", missing)}.`)] : [];
  fill("throughput", ...chart(samples, ["in", "out"], byteRate), ...caveat());
  fill("requests", ...chart(samples, ["produce", "fetch"], rate), ...caveat());
  fill("latency", ...chart(samples, ["median", "p99"], latency), ...caveat());
}
