/* Estimates the age of the oldest record that a group has not read in each partition.
 *
 * If the record arrived since the last measurement, its age is interpolated between the two high
 * watermarks, so a group that keeps up costs no read. Otherwise the leader reads the record's
 * timestamp, which is remembered for as long as a group stays at that offset. */
#include "klamm/base/clock.h"
#include "klamm/protocol/messages/describe_backlog.h"
#include "lag/snapshot.h"
#include "node_clients.h"

/* Measurements that are further apart than this would give too rough an estimate. */
#define MAX_INTERPOLATION_MS 120000

/* The most timestamps that one leader is asked for in one measurement. */
#define MAX_READS_PER_LEADER 500

/* What DescribeBacklog returns if only transaction markers are unread. */
#define NO_RECORD INT64_MAX

struct timestamp {
    struct kl_lag_record_key key;
    int64_t wall_ms;
};

struct wanted {
    struct kl_lag_offset *offset;
    size_t rank; /* Its position among its group's offsets. */
};

/* The reads that one leader is asked for. */
struct reads {
    int32_t leader_id;
    struct kl_describe_backlog_request request;
    struct kl_lag_offset *offsets[MAX_READS_PER_LEADER];
};

static struct kl_lag_record_key key_of(const struct kl_lag_offset *offset)
{
    const struct kl_lag_partition_key *partition = &offset->partition->key;
    return (struct kl_lag_record_key){ partition->topic_id, partition->index, offset->offset };
}

static void set_timestamp(struct kl_lag_snapshot *snapshot, struct kl_lag_offset *offset,
                          int64_t wall_ms)
{
    const int64_t age_ms = kl_wall_ms() - wall_ms;
    offset->lag_ms = KL_MAX(age_ms, 1); /* A producer's clock may be ahead. */
    struct timestamp *timestamp = KL_ARENA_NEW(&snapshot->arena, struct timestamp);
    *timestamp = (struct timestamp){ key_of(offset), wall_ms };
    kl_map_put(&snapshot->timestamps, KL_BYTES_OF(timestamp->key), timestamp);
}

/* Returns false if the leader must be asked. */
static bool estimate_here(struct kl_lag_snapshot *snapshot, const struct kl_lag_snapshot *previous,
                          struct kl_lag_offset *offset)
{
    offset->lag_ms = offset->lag == 0 ? 0 : -1;
    if (offset->lag <= 0) {
        return true;
    }
    const struct kl_lag_record_key key = key_of(offset);
    const struct timestamp *known = kl_map_get(&previous->timestamps, KL_BYTES_OF(key));
    if (known) {
        set_timestamp(snapshot, offset, known->wall_ms);
        return true;
    }
    const struct kl_lag_partition *now = offset->partition;
    const struct kl_lag_partition *before =
        kl_map_get(&previous->partitions, KL_BYTES_OF(now->key));
    const int64_t interval_ms = snapshot->taken_at_ms - previous->taken_at_ms;
    if (before && before->is_current && now->is_current && interval_ms <= MAX_INTERPOLATION_MS &&
        offset->offset >= before->high_watermark) {
        const double unread_share = (double)(now->high_watermark - offset->offset) /
                                    (double)(now->high_watermark - before->high_watermark);
        offset->lag_ms = KL_MAX((int64_t)(unread_share * (double)interval_ms), 1);
        return true;
    }
    return !now->is_current;
}

/* Every group's worst partition comes before any group's second, so that one large group cannot
 * use up the reads. */
static int by_rank_and_lag(const void *left, const void *right)
{
    const struct wanted *a = left;
    const struct wanted *b = right;
    if (a->rank != b->rank) {
        return a->rank < b->rank ? -1 : 1;
    }
    return (a->offset->lag < b->offset->lag) - (a->offset->lag > b->offset->lag);
}

static void add_read(struct kl_map *by_leader, struct kl_lag_offset *offset, struct kl_arena *arena)
{
    const struct kl_lag_partition *partition = offset->partition;
    struct reads *reads = kl_map_get(by_leader, KL_BYTES_OF(partition->leader_id));
    if (!reads) {
        reads = KL_ARENA_NEW(arena, struct reads);
        reads->leader_id = partition->leader_id;
        kl_map_put(by_leader, KL_BYTES_OF(reads->leader_id), reads);
    }
    if (reads->request.partitions.count < MAX_READS_PER_LEADER) {
        reads->offsets[reads->request.partitions.count] = offset;
        *kl_describe_backlog_request_partition_push(arena, &reads->request.partitions) =
            (struct kl_describe_backlog_request_partition){
                .topic_id = partition->key.topic_id,
                .partition_index = partition->key.index,
                .offset = offset->offset,
            };
    }
}

static void take_timestamps(struct kl_lag_snapshot *snapshot, const struct reads *reads,
                            const struct kl_describe_backlog_response *response)
{
    const size_t count = reads->request.partitions.count;
    for (size_t i = 0; response && response->partitions.count == count && i < count; i++) {
        const int64_t wall_ms = response->partitions.items[i].timestamp;
        if (wall_ms == NO_RECORD) {
            reads->offsets[i]->lag_ms = 0;
        } else if (wall_ms >= 0) {
            set_timestamp(snapshot, reads->offsets[i], wall_ms);
        }
    }
}

static void ask_leaders(struct kl_lag_snapshot *snapshot, struct wanted *wanted, size_t count,
                        struct kl_node_clients *clients)
{
    struct kl_arena arena = { 0 };
    struct kl_map by_leader = { 0 };
    qsort(wanted, count, sizeof(*wanted), by_rank_and_lag);
    for (size_t i = 0; i < count; i++) {
        add_read(&by_leader, wanted[i].offset, &arena);
    }
    struct kl_node_call *calls = KL_ARENA_ARRAY(&arena, struct kl_node_call, by_leader.count);
    size_t call_count = 0;
    KL_MAP_EACH(struct reads, reads, &by_leader) {
        calls[call_count++] = (struct kl_node_call){ reads->leader_id, &kl_describe_backlog_schema,
                                                     .request = &reads->request };
    }
    kl_node_clients_call(clients, calls, call_count, KL_LAG_TIMEOUT_MS, &arena);
    for (size_t i = 0; i < call_count; i++) {
        take_timestamps(snapshot, kl_map_get(&by_leader, KL_BYTES_OF(calls[i].node_id)),
                        calls[i].response);
    }
    kl_map_fini(&by_leader);
    kl_arena_fini(&arena);
}

void kl_lag_estimate_ages(struct kl_lag_snapshot *snapshot, const struct kl_lag_snapshot *previous,
                          struct kl_node_clients *clients)
{
    KL_VEC(struct wanted) wanted = { 0 };
    KL_EACH(group, snapshot->groups) {
        for (size_t rank = 0; rank < (*group)->offsets.count; rank++) {
            struct kl_lag_offset *offset = &(*group)->offsets.items[rank];
            if (!estimate_here(snapshot, previous, offset)) {
                KL_VEC_PUSH(&wanted, (struct wanted){ offset, rank });
            }
        }
    }
    if (wanted.count > 0) {
        ask_leaders(snapshot, wanted.items, wanted.count, clients);
    }
    KL_VEC_FINI(&wanted);
}
