/* Resolves the partitions that a user names, and asks their leaders for offsets. */
#include "client/partitions.h"

#include "klamm/protocol/messages/list_offsets.h"

/* The state of one partition in a ListOffsets look-up. */
struct lookup {
    struct kl_named_partition partition;
    int32_t leader_id;
    int16_t error_code;
    bool is_settled;
    int64_t *offset;
};

struct lookups {
    struct lookup *items;
    size_t count;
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
    KL_EACH(topic, metadata->topics) {
        if (!kl_str_equal(topic->name, partition.topic)) {
            continue;
        }
        KL_EACH(found, topic->partitions) {
            if (found->partition_index == partition.index) {
                return found;
            }
        }
    }
    return NULL;
}

static void select_one(struct kl_cli *cli, struct kl_str text,
                       struct kl_named_partition_array *into)
{
    struct kl_str topic = KL_STR("");
    kl_str_split(&text, ':', &topic);
    topic = kl_arena_str(cli->arena, topic);
    struct kl_i32_array indexes = kl_cli_ids(cli, "a partition", text);
    const struct kl_metadata_response *metadata =
        kl_admin_metadata(cli->admin, &(struct kl_str_array){ .items = &topic, .count = 1 });
    KL_EACH(found, metadata->topics) {
        if (!kl_cli_succeeded(cli, found->error_code, KL_STR_NULL, "topic %s", topic.data)) {
            kl_cli_die(cli, KL_EXIT_FAILED, "nothing was done");
        }
        for (size_t i = 0; !text.data && i < found->partitions.count; i++) {
            *kl_i32_push(cli->arena, &indexes) = found->partitions.items[i].partition_index;
        }
    }
    KL_EACH(index, indexes) {
        const struct kl_named_partition partition = { topic, *index };
        if (!kl_partitions_find(metadata, partition)) {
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
    KL_EACH(text, texts) {
        select_one(cli, *text, &all);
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

static struct lookup *find_lookup(struct lookups lookups, struct kl_str topic, int32_t index)
{
    const struct kl_named_partition key = { topic, index };
    return bsearch(&key, lookups.items, lookups.count, sizeof(struct lookup), compare_partitions);
}

static void ask_leader(struct kl_cli *cli, int32_t broker_id, struct lookups lookups,
                       int64_t timestamp)
{
    struct kl_list_offsets_request request = kl_list_offsets_request_defaults;
    request.replica_id = -1;
    request.timeout_ms = kl_admin_timeout_ms(cli->admin);
    KL_EACH(lookup, lookups) {
        if (!lookup->is_settled && lookup->leader_id == broker_id) {
            struct kl_list_offsets_request_topic *topic =
                KL_TOPIC_ENTRY(cli->arena, kl_list_offsets_request_topic_push, request.topics, name,
                               lookup->partition.topic);
            struct kl_list_offsets_request_partition *partition =
                kl_list_offsets_request_partition_push(cli->arena, &topic->partitions);
            partition->partition_index = lookup->partition.index;
            partition->timestamp = timestamp;
            lookup->is_settled = true;
            lookup->error_code = KL_WIRE_NONE;
        }
    }
    const struct kl_list_offsets_response *response =
        request.topics.count > 0
            ? kl_admin_try(cli->admin, broker_id, &kl_list_offsets_schema, &request)
            : NULL;
    for (size_t i = 0; response && i < response->topics.count; i++) {
        const struct kl_list_offsets_response_topic *topic = &response->topics.items[i];
        KL_EACH(answer, topic->partitions) {
            struct lookup *lookup = find_lookup(lookups, topic->name, answer->partition_index);
            if (lookup) {
                lookup->error_code = answer->error_code;
                lookup->is_settled = !kl_wire_error_is_retriable(answer->error_code);
                *lookup->offset = answer->error_code ? KL_UNKNOWN_OFFSET : answer->offset;
            }
        }
    }
}

/* Returns whether a retry may resolve more partitions. A partition without a leader is not
 * retried. */
static bool ask_leaders(struct kl_cli *cli, struct lookups lookups, int64_t timestamp)
{
    struct kl_str_array topics = { 0 };
    KL_EACH(lookup, lookups) {
        lookup->leader_id = -1;
        if (lookup == lookups.items ||
            !kl_str_equal(lookup[-1].partition.topic, lookup->partition.topic)) {
            *kl_str_push(cli->arena, &topics) = lookup->partition.topic;
        }
    }
    const struct kl_metadata_response *metadata = kl_admin_metadata(cli->admin, &topics);
    KL_EACH(topic, metadata->topics) {
        KL_EACH(partition, topic->partitions) {
            struct lookup *lookup = find_lookup(lookups, topic->name, partition->partition_index);
            if (lookup) {
                lookup->leader_id = partition->leader_id;
            }
        }
    }
    KL_EACH(broker, metadata->brokers) {
        ask_leader(cli, broker->node_id, lookups, timestamp);
    }
    bool should_retry = false;
    KL_EACH(lookup, lookups) {
        should_retry |= !lookup->is_settled && lookup->leader_id >= 0;
    }
    return should_retry;
}

int64_t *kl_partitions_offsets(struct kl_cli *cli, struct kl_named_partition_array partitions,
                               int64_t timestamp)
{
    int64_t *offsets = KL_ARENA_ARRAY(cli->arena, int64_t, partitions.count);
    const struct lookups lookups = { KL_ARENA_ARRAY(cli->arena, struct lookup, partitions.count),
                                     partitions.count };
    for (size_t i = 0; i < partitions.count; i++) {
        offsets[i] = KL_UNKNOWN_OFFSET;
        lookups.items[i] =
            (struct lookup){ .partition = partitions.items[i], .offset = &offsets[i] };
    }
    qsort(lookups.items, lookups.count, sizeof(struct lookup), compare_partitions);
    const int64_t deadline_ms = kl_admin_deadline_ms(cli->admin);
    while (ask_leaders(cli, lookups, timestamp) && kl_admin_may_retry(cli->admin, deadline_ms)) {
    }
    KL_EACH(lookup, lookups) {
        kl_cli_succeeded(cli, lookup->error_code, KL_STR_NULL, "cannot read the offsets of %.*s:%d",
                         KL_STR_ARG(lookup->partition.topic), lookup->partition.index);
    }
    return offsets;
}
