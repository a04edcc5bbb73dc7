// The JSON that the status page reads. src/protocol/schema/describe_node.schema explains the fields
// of a report, in which a negative number is unknown.

interface Overview {
  node_id: number;
  is_broker: boolean;
  is_controller: boolean;
  cluster: Cluster;
}

interface Cluster {
  gathered_by: number;
  healthy: boolean;
  problems: { problem: string; node: number | null; detail: string }[];
  quorum: Quorum | null;
  nodes: ClusterNode[];
  latency_bounds: number[];
  topic_count: number;
  partition_count: number;
  under_min_isr: number;
  topics: TopicList;
  unhealthy: TopicList;
  partitions: Partition[];
}

interface Quorum {
  is_current: boolean;
  leader_id: number;
  epoch: number;
  high_watermark: number;
  voters: { id: number; behind: number | null; problem: string | null }[];
}

interface ClusterNode {
  id: number;
  address: string | null;
  is_broker: boolean;
  contact: "reported" | "not_asked" | "unreachable" | "denied" | "unsupported" | "stopping";
  cause: string | null;
  report: NodeReport | null;
  rack?: string | null;
  state?: "up" | "stopping" | "fenced";
  leaders?: number;
  replicas?: number;
}

interface NodeReport {
  uptime_ms: number;
  memory_bytes: number;
  unready: string | null;
  connections: number;
  bytes_in: number;
  bytes_out: number;
  produce_rate: number;
  fetch_rate: number;
  produce_buckets: { rate: number }[];
  refusals: Refusal[];
  blocked: { name: string; stopped_by: string; backlog: number }[];
  has_more_topics: boolean;
  group_count: number;
  groups: Group[];
  offsets: GroupOffset[];
  members: Member[];
}

interface Refusal {
  limit: string;
  listener: string;
  address: string;
  client_id: string;
  is_delay: boolean;
  count: number;
  age_ms: number;
}

interface TopicList {
  count: number;
  rows: Topic[];
}

interface Topic {
  name: string;
  is_internal: boolean;
  partitions: number;
  replicas: number;
  offline: number;
  unreachable: number;
  under_min_isr: number;
  under_replicated: number;
  size_bytes: number | null;
  bytes_in: number | null;
  bytes_out: number | null;
  records_in: number | null;
}

interface Partition {
  index: number;
  leader: number | null;
  replicas: number[];
  in_sync: number[];
  is_unreachable: boolean;
  is_reassigning: boolean;
  is_under_min_isr: boolean;
  start_offset: number | null;
  high_watermark: number | null;
  size_bytes: number | null;
}

interface Group {
  id: string;
  type: string | null;
  state: string | null;
  members: number;
  partitions: number;
  lag: number;
  lag_ms: number;
  unknown_partitions: number;
  undated_partitions: number;
}

interface GroupOffset {
  topic: string;
  partition_index: number;
  offset: number;
  lag: number;
  lag_ms: number;
  is_current: boolean;
}

interface Member {
  id: string;
  instance_id: string | null;
  client_id: string;
  client_host: string;
  has_more: boolean;
  assignment: { topic: string; partition_index: number }[];
}

interface Connections {
  broker: SocketServer | null;
  controller: SocketServer | null;
}

interface SocketServer {
  connections: number;
  max_connections: number | null;
  max_connections_is_derived: boolean;
  max_connections_per_ip: number | null;
  per_ip_overrides: number;
  per_ip_rate_quotas: number;
  max_creation_rate: number | null;
  buffered_bytes: number;
  max_buffered_bytes: number;
  listeners: Listener[];
}

type TopList = "top_addresses" | "top_client_ids" | "top_software";

interface Listener extends Record<TopList, { name: string; connections: number }[]> {
  name: string;
  host: string;
  port: number;
  protected: boolean;
  accepting: boolean;
  stopped_by: string | null;
  connections: number;
  backlog: number;
  max_connections: number | null;
  max_creation_rate: number | null;
  blocked_now_seconds: number;
  refused: number;
  evicted: number;
}

// The page's own types.

type Content = Node | string;
type Tone = "good" | "warn" | "bad" | "quiet";

// What the viewer has searched for, opened and expanded.
interface View {
  topics: string;
  groups: string;
  topic: string | null;
  topicList: string | null; // The list in which the topic is open.
  group: string | null;
  expanded: Set<string>; // The tables that show all their rows.
}
