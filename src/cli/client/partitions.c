/* Resolves the partitions that a user names, and asks their leaders for offsets. */
#include "client/partitions.h"

#include "client/metadata_search.h"
#include "klamm/protocol/messages/list_offsets.h"

/* The state of one partition in a ListOffsets look-up. */
struct lookup {
    struct kl_named_partition partition;
    int32_t leader_id;
    bool is_settled;
    struct kl_offset_result *result;
};

/* The look-ups are sorted by partition. */
struct lookups {
    struct lookup *items;
    size_t count;
    int64_t timestamp;
    bool reads_committed;
    bool is_quiet; /* A leader that does not answer is not reported. */
};

struct kl_str kl_partition_label(struct kl_arena *arena, struct kl_str topic, int32_t index)
{
    return kl_arena_format(arena, "%.*s:%d", KL_STR_ARG(topic), index);
}

static int compare_partitions(const void *left, const void *right)
{
    const struct kl_named_partition *a = left;
    const struct kl_named_partition *b = right;
    const int order = kl_str_compare(a->topic, b->topic);
    return order != 0 ? order : (a->index > b->index) - (a->index < b->index);
}

const struct kl_metadata_response_partition *
kl_partitions_find(const struct kl_metadata_response *metadata, struct kl_named_partition partition)
{
    return kl_metadata_response_find_partition(
        kl_metadata_response_find_topic(metadata, partition.topic), partition.index);
}

ptrdiff_t kl_partitions_index(struct kl_named_partition_array sorted,
                              struct kl_named_partition partition)
{
    const struct kl_named_partition *found = sorted.count == 0
                                                 ? NULL
                                                 : bsearch(&partition, sorted.items, sorted.count,
                                                           sizeof(partition), compare_partitions);
    return found ? found - sorted.items : -1;
}

/* Adds the topic's partitions that have those indexes, or all of them if indexes is null. */
static void select_one(struct kl_cli *cli, const struct kl_metadata_response *metadata,
                       struct kl_str topic, struct kl_i32_array indexes,
                       struct kl_named_partition_array *into)
{
    const struct kl_metadata_response_topic *found =
        kl_metadata_response_find_topic(metadata, topic);
    if (!kl_cli_succeeded(cli, found ? found->error_code : KL_WIRE_UNKNOWN_TOPIC_OR_PARTITION,
                          KL_STR_NULL, "topic %s", topic.data) ||
        !found) {
        kl_cli_die(cli, KL_EXIT_FAILED, "nothing was done");
    }
    for (size_t i = 0; indexes.is_null && i < found->partitions.count; i++) {
        *kl_named_partition_push(cli->arena, into) =
            (struct kl_named_partition){ topic, found->partitions.items[i].partition_index };
    }
    KL_EACH(index, indexes) {
        const struct kl_named_partition partition = { topic, *index };
        if (!kl_metadata_response_find_partition(found, *index)) {
            kl_cli_die(cli, KL_EXIT_NOT_FOUND,
                       "topic %s has no partition %d. `klamm topic describe` lists them.",
                       topic.data, *index);
        }
        *kl_named_partition_push(cli->arena, into) = partition;
    }
}

struct kl_named_partition_array kl_partitions_select(struct kl_cli *cli, struct kl_str_array texts)
{
    struct kl_named_partition_array all = { 0 };
    if (texts.count == 0) {
        return all;
    }
    struct kl_str_array topics = kl_str_array(cli->arena, texts.count);
    struct kl_i32_array *indexes = KL_ARENA_ARRAY(cli->arena, struct kl_i32_array, texts.count);
    for (size_t i = 0; i < texts.count; i++) {
        struct kl_str rest = texts.items[i];
        struct kl_str topic = KL_STR("");
        kl_str_split(&rest, ':', &topic);
        topics.items[i] = kl_arena_str(cli->arena, topic);
        indexes[i] = kl_cli_ids(cli, "a partition", rest);
        indexes[i].is_null = !rest.data;
    }
    const struct kl_metadata_response *metadata = kl_admin_metadata(cli->admin, &topics);
    for (size_t i = 0; i < texts.count; i++) {
        select_one(cli, metadata, topics.items[i], indexes[i], &all);
    }
    if (all.count > 0) {
        qsort(all.items, all.count, sizeof(*all.items), compare_partitions);
    }
    struct kl_named_partition_array distinct = { 0 };
    KL_EACH(partition, all) {
        if (partition == all.items || compare_partitions(partition - 1, partition) != 0) {
            *kl_named_partition_push(cli->arena, &distinct) = *partition;
        }
    }
    return distinct;
}

struct kl_str_array kl_partitions_topics(struct kl_arena *arena,
                                         struct kl_named_partition_array partitions)
{
    struct kl_str_array topics = { 0 };
    KL_EACH(partition, partitions) {
        if (partition == partitions.items || !kl_str_equal(partition[-1].topic, partition->topic)) {
            *kl_str_push(arena, &topics) = partition->topic;
        }
    }
    return topics;
}

static struct lookup *find_lookup(struct lookups lookups, struct kl_str topic, int32_t index)
{
    const struct kl_named_partition key = { topic, index };
    return bsearch(&key, lookups.items, lookups.count, sizeof(struct lookup), compare_partitions);
}

static struct kl_list_offsets_request request_for(struct kl_cli *cli, int32_t broker_id,
                                                  struct lookups lookups)
{
    struct kl_list_offsets_request request = kl_list_offsets_request_defaults;
    request.replica_id = -1;
    request.isolation_level = lookups.reads_committed ? 1 : 0;
    request.timeout_ms = kl_admin_timeout_ms(cli->admin);
    KL_EACH(lookup, lookups) {
        if (!lookup->is_settled && lookup->leader_id == broker_id) {
            struct kl_list_offsets_request_topic *topic =
                KL_TOPIC_ENTRY(cli->arena, kl_list_offsets_request_topic_push, request.topics, name,
                               lookup->partition.topic);
            struct kl_list_offsets_request_partition *partition =
                kl_list_offsets_request_partition_push(cli->arena, &topic->partitions);
            partition->partition_index = lookup->partition.index;
            partition->timestamp = lookups.timestamp;
            lookup->is_settled = true;
            lookup->result->error_code =
                lookups.is_quiet ? KL_WIRE_NETWORK_EXCEPTION : KL_WIRE_NONE;
        }
    }
    return request;
}

static void ask_leader(struct kl_cli *cli, int32_t broker_id, struct lookups lookups)
{
    const struct kl_list_offsets_request request = request_for(cli, broker_id, lookups);
    if (request.topics.count == 0) {
        return;
    }
    const struct kl_list_offsets_response *response =
        lookups.is_quiet
            ? kl_admin_attempt(cli->admin, broker_id, &kl_list_offsets_schema, &request, 0).body
            : kl_admin_try(cli->admin, broker_id, &kl_list_offsets_schema, &request);
    for (size_t i = 0; response && i < response->topics.count; i++) {
        const struct kl_list_offsets_response_topic *topic = &response->topics.items[i];
        KL_EACH(answer, topic->partitions) {
            struct lookup *lookup = find_lookup(lookups, topic->name, answer->partition_index);
            if (lookup) {
                lookup->is_settled = !kl_wire_error_is_retriable(answer->error_code);
                lookup->result->error_code = answer->error_code;
                lookup->result->offset = answer->error_code ? KL_UNKNOWN_OFFSET : answer->offset;
            }
        }
    }
}

/* Returns whether a retry may resolve more partitions. A partition without a leader is not
 * retried. */
static bool ask_leaders(struct kl_cli *cli, const struct kl_metadata_response *metadata,
                        struct lookups lookups)
{
    KL_EACH(lookup, lookups) {
        lookup->leader_id = -1;
    }
    KL_EACH(topic, metadata->topics) {
        KL_EACH(partition, topic->partitions) {
            struct lookup *lookup = find_lookup(lookups, topic->name, partition->partition_index);
            if (lookup) {
                lookup->leader_id = partition->leader_id;
            }
        }
    }
    KL_EACH(broker, metadata->brokers) {
        ask_leader(cli, broker->node_id, lookups);
    }
    bool should_retry = false;
    KL_EACH(lookup, lookups) {
        should_retry |= !lookup->is_settled && lookup->leader_id >= 0;
    }
    return should_retry;
}

/* Sets up the look-ups, and returns their results in the order of partitions. */
static struct kl_offset_result *
prepare(struct kl_arena *arena, struct kl_named_partition_array partitions, struct lookups *lookups)
{
    struct kl_offset_result *results =
        KL_ARENA_ARRAY(arena, struct kl_offset_result, partitions.count);
    lookups->items = KL_ARENA_ARRAY(arena, struct lookup, partitions.count);
    lookups->count = partitions.count;
    for (size_t i = 0; i < partitions.count; i++) {
        results[i].error_code = lookups->is_quiet ? KL_WIRE_LEADER_NOT_AVAILABLE : KL_WIRE_NONE;
        results[i].offset = KL_UNKNOWN_OFFSET;
        lookups->items[i] =
            (struct lookup){ .partition = partitions.items[i], .result = &results[i] };
    }
    qsort(lookups->items, lookups->count, sizeof(struct lookup), compare_partitions);
    return results;
}

struct kl_offset_result *kl_partitions_attempt_offsets(struct kl_cli *cli,
                                                       const struct kl_metadata_response *metadata,
                                                       struct kl_named_partition_array partitions,
                                                       int64_t timestamp, bool reads_committed)
{
    struct lookups lookups = { .timestamp = timestamp,
                               .reads_committed = reads_committed,
                               .is_quiet = true };
    struct kl_offset_result *results = prepare(cli->arena, partitions, &lookups);
    ask_leaders(cli, metadata, lookups);
    return results;
}

int64_t *kl_partitions_offsets(struct kl_cli *cli, struct kl_named_partition_array partitions,
                               int64_t timestamp)
{
    struct lookups lookups = { .timestamp = timestamp };
    const struct kl_offset_result *results = prepare(cli->arena, partitions, &lookups);
    struct kl_named_partition_array sorted = kl_named_partition_array(cli->arena, lookups.count);
    for (size_t i = 0; i < lookups.count; i++) {
        sorted.items[i] = lookups.items[i].partition;
    }
    const struct kl_str_array topics = kl_partitions_topics(cli->arena, sorted);
    const int64_t deadline_ms = kl_admin_deadline_ms(cli->admin);
    while (ask_leaders(cli, kl_admin_metadata(cli->admin, &topics), lookups) &&
           kl_admin_may_retry(cli->admin, deadline_ms)) {
    }
    int64_t *offsets = KL_ARENA_ARRAY(cli->arena, int64_t, partitions.count);
    for (size_t i = 0; i < partitions.count; i++) {
        offsets[i] = results[i].offset;
        kl_cli_succeeded(cli, results[i].error_code, KL_STR_NULL,
                         "cannot read the offsets of %.*s:%d",
                         KL_STR_ARG(partitions.items[i].topic), partitions.items[i].index);
    }
    return offsets;
}
