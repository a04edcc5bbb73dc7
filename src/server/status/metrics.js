// Parses Prometheus's text format, and computes rates and percentiles from two scrapes.

const SAMPLE = /^(\w+)(?:\{(.*)\})? (\S+)$/s;
const LABEL = /(\w+)="((?:[^"\\]|\\.)*)"/gs;

// Returns a function from a metric's name to its samples.
export function parse(text) {
  const metrics = new Map();
  for (const line of text.split("\n")) {
    const [, name, labelText = "", value] = SAMPLE.exec(line) ?? [];
    if (!name) continue;
    const labels = {};
    for (const [, key, escaped] of labelText.matchAll(LABEL)) {
      labels[key] = escaped.replace(/\\(.)/g, (_, letter) => (letter === "n" ? "\n" : letter));
    }
    if (!metrics.has(name)) metrics.set(name, []);
    metrics.get(name).push({ labels, value: Number(value) });
  }
  return (name) => metrics.get(name) ?? [];
}

export const sum = (samples) => samples.reduce((total, sample) => total + sample.value, 0);

const ofApi = (samples, api) =>
  samples.filter(({ labels }) => labels.api === api && labels.role === "broker");

// A percentile of Produce latency between two scrapes, or null if there was no request. It
// interpolates within the histogram bucket, as Prometheus's histogram_quantile does.
function percentile(share, before, after) {
  const name = "klamm_request_duration_seconds_bucket";
  const earlier = new Map(ofApi(before(name), "Produce").map((s) => [s.labels.le, s.value]));
  const buckets = ofApi(after(name), "Produce").map(({ labels, value }) => ({
    bound: Number(labels.le),
    count: value - (earlier.get(labels.le) ?? 0),
  }));
  const rank = share * (buckets.at(-1)?.count ?? 0);
  if (rank <= 0) return null;
  const index = buckets.findIndex((bucket) => bucket.count >= rank);
  const [low, high] = [buckets[index - 1] ?? { bound: 0, count: 0 }, buckets[index]];
  if (index === buckets.length - 1) return low.bound;
  return low.bound + ((high.bound - low.bound) * (rank - low.count)) / (high.count - low.count);
}

export function between(before, after, seconds) {
  const rate = (name, pick = (samples) => samples) =>
    Math.max(sum(pick(after(name))) - sum(pick(before(name))), 0) / seconds;
  return {
    bytesIn: rate("klamm_topic_bytes_in_total"),
    bytesOut: rate("klamm_topic_bytes_out_total"),
    produce: rate("klamm_requests_total", (samples) => ofApi(samples, "Produce")),
    fetch: rate("klamm_requests_total", (samples) => ofApi(samples, "Fetch")),
    median: percentile(0.5, before, after),
    tail: percentile(0.99, before, after),
  };
}
