/* Refreshes the metadata of the topics that a producer or a consumer uses. */
#include "records/leaders.h"

#include "client/metadata_search.h"
#include "klamm/base/clock.h"

#define MIN_REFRESH_INTERVAL_MS 50
#define MAX_REFRESH_INTERVAL_MS 5000

static void update_partitions(struct kl_tracked_topic *topic,
                              const struct kl_metadata_response_topic *seen)
{
    while (topic->partitions.count < seen->partitions.count) {
        struct kl_tracked_partition *added = KL_NEW(struct kl_tracked_partition);
        added->name = (struct kl_named_partition){ topic->name, (int32_t)topic->partitions.count };
        added->leader_id = -1;
        added->leader_epoch = -1;
        KL_VEC_PUSH(&topic->partitions, added);
    }
    KL_EACH(partition, topic->partitions) {
        (*partition)->is_missing = seen->error_code == KL_WIRE_UNKNOWN_TOPIC_OR_PARTITION;
    }
    KL_EACH(state, seen->partitions) {
        if ((size_t)state->partition_index >= topic->partitions.count) {
            continue;
        }
        /* The broker that answered may be further behind than the one before it. */
        struct kl_tracked_partition *partition = topic->partitions.items[state->partition_index];
        if (state->leader_epoch >= partition->leader_epoch || state->leader_epoch < 0) {
            partition->leader_id = state->leader_id;
            partition->leader_epoch = state->leader_epoch;
        }
    }
}

static void update_topic(struct kl_cli *cli, struct kl_tracked_topic *topic,
                         const struct kl_metadata_response_topic *seen)
{
    if (!kl_uuid_is_zero(seen->topic_id)) {
        if (!kl_uuid_is_zero(topic->id) && !kl_uuid_equal(topic->id, seen->topic_id)) {
            kl_cli_die(cli, KL_EXIT_FAILED, "topic %s was deleted and created again",
                       topic->name.data);
        }
        topic->id = seen->topic_id;
    }
    update_partitions(topic, seen);
}

static void update(struct kl_leaders *leaders, const struct kl_metadata_response *metadata)
{
    kl_arena_fini(&leaders->metadata_arena);
    leaders->metadata =
        kl_message_copy(&kl_metadata_schema.response, metadata, &leaders->metadata_arena);
    KL_EACH(topic, leaders->topics) {
        const struct kl_metadata_response_topic *seen =
            kl_metadata_response_find_topic(metadata, topic->name);
        if (seen) {
            update_topic(leaders->cli, topic, seen);
        }
    }
}

void kl_leaders_init(struct kl_leaders *leaders, struct kl_cli *cli, struct kl_str_array names)
{
    *leaders = (struct kl_leaders){
        .cli = cli,
        .names = names,
        .topics = { KL_ARENA_ARRAY(cli->arena, struct kl_tracked_topic, names.count), names.count },
        .refreshed_ms = kl_monotonic_ms(),
    };
    for (size_t i = 0; i < names.count; i++) {
        leaders->topics.items[i].name = names.items[i];
    }
    const struct kl_metadata_response *metadata = kl_admin_metadata(cli->admin, &names);
    KL_EACH(topic, metadata->topics) {
        kl_cli_succeeded(cli, topic->error_code, KL_STR_NULL, "topic %.*s",
                         KL_STR_ARG(topic->name));
    }
    if (cli->status != KL_EXIT_OK) {
        kl_cli_exit(cli);
    }
    update(leaders, metadata);
    KL_EACH(topic, leaders->topics) {
        if (topic->partitions.count == 0) {
            kl_cli_die(cli, KL_EXIT_NOT_FOUND, "topic %s has no partitions", topic->name.data);
        }
    }
}

void kl_leaders_fini(struct kl_leaders *leaders)
{
    KL_EACH(topic, leaders->topics) {
        KL_EACH(partition, topic->partitions) {
            free(*partition);
        }
        KL_VEC_FINI(&topic->partitions);
    }
    kl_arena_fini(&leaders->metadata_arena);
}

void kl_leaders_refresh_if_due(struct kl_leaders *leaders)
{
    const int64_t age_ms = kl_monotonic_ms() - leaders->refreshed_ms;
    if (age_ms < (leaders->is_stale ? MIN_REFRESH_INTERVAL_MS : MAX_REFRESH_INTERVAL_MS)) {
        return;
    }
    leaders->is_stale = false;
    const struct kl_metadata_response *metadata =
        kl_admin_attempt_metadata(leaders->cli->admin, &leaders->names);
    if (metadata) {
        update(leaders, metadata);
    }
    leaders->refreshed_ms = kl_monotonic_ms();
}

void kl_leaders_invalidate(struct kl_leaders *leaders)
{
    leaders->is_stale = true;
}

bool kl_leaders_is_ready(struct kl_leaders *leaders, struct kl_tracked_partition *partition)
{
    if (!kl_retry_is_due(&partition->retry)) {
        return false;
    }
    if (partition->leader_id < 0) {
        kl_leaders_fail(leaders, partition, "the partition has no leader");
    }
    return partition->leader_id >= 0;
}

void kl_leaders_fail(struct kl_leaders *leaders, struct kl_tracked_partition *partition,
                     const char *cause)
{
    kl_retry_fail(&partition->retry, leaders->cli, cause);
    kl_leaders_invalidate(leaders);
}

void kl_leaders_throttle(struct kl_leaders *leaders, int32_t broker_id, int32_t throttle_ms)
{
    if (throttle_ms <= 0) {
        return;
    }
    const int64_t until_ms = kl_monotonic_ms() + throttle_ms;
    KL_EACH(topic, leaders->topics) {
        KL_EACH(partition, topic->partitions) {
            struct kl_retry *retry = &(*partition)->retry;
            if ((*partition)->leader_id == broker_id) {
                retry->not_before_ms = KL_MAX(retry->not_before_ms, until_ms);
            }
        }
    }
}
