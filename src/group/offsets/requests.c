/* Handles OffsetCommit, TxnOffsetCommit, OffsetFetch and OffsetDelete, for groups of every type. */
#include "klamm/base/clock.h"
#include "klamm/config/config.h"
#include "klamm/metadata/image.h"
#include "klamm/metrics/metrics.h"
#include "offsets/offsets_internal.h"
#include "records.h"
#include "subscriptions.h"

/* The approximate size of an offset record, excluding its strings. */
#define OFFSET_RECORD_BYTES 64

KL_METRIC(commits, "klamm_group_offset_commits_total", KL_COUNTER,
          .help = "Offsets that groups have committed, one for each partition.");

/* Returns the length in UTF-16 code units, which is what Kafka compares with
 * offset.metadata.max.bytes. */
static size_t java_length(struct kl_str text)
{
    size_t length = 0;
    for (size_t i = 0; i < text.size; i++) {
        const uint8_t byte = (uint8_t)text.data[i];
        length += (size_t)((byte & 0xC0U) != 0x80U) + (size_t)(byte >= 0xF0U);
    }
    return length;
}

static enum kl_wire_error check_change(const struct kl_coordinator_context *context,
                                       const struct kl_offset_change *change)
{
    const size_t limit = (size_t)kl_config_int(context->config, KL_SET_OFFSET_METADATA_MAX_BYTES);
    if (change->metadata.size > limit &&
        (change->metadata.size / 3 > limit || java_length(change->metadata) > limit)) {
        return KL_WIRE_OFFSET_METADATA_TOO_LARGE;
    }
    /* The topic may have been deleted, along with its offsets, since the caller looked it up. */
    return kl_image_topic_by_id(context->image, change->topic_id)
               ? KL_WIRE_NONE
               : KL_WIRE_UNKNOWN_TOPIC_OR_PARTITION;
}

static bool has_memory(const struct kl_coordinator_context *context, const struct kl_group *group,
                       const struct kl_commit_call *call, const struct kl_offset_change *change)
{
    const size_t size = sizeof(struct kl_partition_offsets) + change->metadata.size;
    if ((int64_t)size <= kl_group_free_bytes(context)) {
        return true;
    }
    const struct kl_partition_offsets *partition =
        kl_offsets_find(group, change->topic, change->partition);
    if (!partition) {
        return kl_group_may_grow(
            context, call->generation < 0 ? KL_ALLOCATION_NEW : KL_ALLOCATION_GROWTH, size);
    }
    return (call->producer.id < 0 &&
            change->metadata.size <= partition->committed.value.metadata.size) ||
           kl_group_may_grow(context, KL_ALLOCATION_GROWTH, size);
}

static bool write_change(struct kl_coordinator_context *context, const struct kl_commit_call *call,
                         const struct kl_offset_change *change)
{
    const struct kl_offset_commit_key key = {
        .group = call->group_id,
        .topic = change->topic,
        .partition = change->partition,
    };
    const struct kl_offset_commit_value value = {
        .offset = change->offset,
        .leader_epoch = change->leader_epoch,
        .metadata = change->metadata,
        .commit_timestamp = context->wall_ms,
        .expire_timestamp = call->retention_ms == -1
                                ? -1
                                : kl_deadline_ms(context->wall_ms, KL_MAX(call->retention_ms, 0)),
        .topic_id = change->topic_id,
    };
    return kl_group_write_offset(context, call->producer, &key, &value);
}

/* Whether the commit would write too much. Every record repeats the group id, so a small request
 * with a long id and many partitions could cause a huge write. */
static bool is_oversized(const struct kl_coordinator_context *context,
                         const struct kl_commit_call *call)
{
    return call->changes.count * (call->group_id.size + OFFSET_RECORD_BYTES) >
           KL_MAX(context->max_record_bytes, 16 * KL_MIB);
}

static enum kl_wire_error commit(struct kl_coordinator_context *context,
                                 struct kl_commit_call *call)
{
    struct kl_group *group = kl_group_find(context->state, call->group_id);
    if (!group && call->generation >= 0) {
        const bool knows_new_error = call->version >= (call->producer.id < 0 ? 9 : 6);
        return knows_new_error ? KL_WIRE_GROUP_ID_NOT_FOUND : KL_WIRE_ILLEGAL_GENERATION;
    }
    group = group ? group : kl_group_create(context, call->group_id);
    if (!group || is_oversized(context, call)) {
        return KL_WIRE_INVALID_COMMIT_OFFSET_SIZE;
    }
    const enum kl_wire_error refusal =
        kl_group_ops(group)->validate_offset_commit(context, group, call);
    if (refusal != KL_WIRE_NONE) {
        return refusal;
    }
    int64_t committed_count = 0;
    KL_EACH(change, call->changes) {
        enum kl_wire_error error = check_change(context, change);
        if (error == KL_WIRE_NONE &&
            !(has_memory(context, group, call, change) && write_change(context, call, change))) {
            error = KL_WIRE_INVALID_COMMIT_OFFSET_SIZE;
        }
        *change->error_code = (int16_t)error;
        committed_count += error == KL_WIRE_NONE;
    }
    kl_metric_add(&commits, committed_count);
    return KL_WIRE_NONE;
}

void kl_group_commit(struct kl_coordinator_op *op, struct kl_coordinator_context *context)
{
    struct kl_commit_call *call = KL_CONTAINER_OF(op, struct kl_commit_call, op);
    call->error = commit(context, call);
    kl_context_answer(context, op);
}

static enum kl_wire_error delete_offsets(struct kl_coordinator_context *context,
                                         struct kl_offset_delete_call *call)
{
    struct kl_group *group = kl_group_find(context->state, call->group_id);
    if (!group) {
        return KL_WIRE_GROUP_ID_NOT_FOUND;
    }
    const enum kl_wire_error error = kl_group_ops(group)->validate_offset_delete(group);
    if (error != KL_WIRE_NONE) {
        return error;
    }
    struct kl_subscriptions subscriptions;
    kl_subscriptions_init(&subscriptions, group);
    KL_EACH(change, call->changes) {
        const struct kl_offset_commit_key key = {
            .group = group->id,
            .topic = change->topic,
            .partition = change->partition,
        };
        if (kl_subscriptions_have(&subscriptions, change->topic)) {
            *change->error_code = KL_WIRE_GROUP_SUBSCRIBED_TO_TOPIC;
        } else if (kl_offsets_find(group, change->topic, change->partition) &&
                   !kl_group_write_tombstone(context, KL_OFFSET_COMMIT_KEY, &key)) {
            *change->error_code = KL_WIRE_UNKNOWN_SERVER_ERROR;
        }
    }
    kl_subscriptions_fini(&subscriptions);
    return KL_WIRE_NONE;
}

void kl_group_delete_offsets(struct kl_coordinator_op *op, struct kl_coordinator_context *context)
{
    struct kl_offset_delete_call *call = KL_CONTAINER_OF(op, struct kl_offset_delete_call, op);
    call->error = delete_offsets(context, call);
    kl_context_answer(context, op);
}

static int compare_topics(const void *a, const void *b)
{
    const struct kl_offset_fetch_response_group_topic *left = a;
    const struct kl_offset_fetch_response_group_topic *right = b;
    return kl_str_compare(left->name, right->name);
}

static int compare_partitions(const void *a, const void *b)
{
    const struct kl_offset_fetch_response_group_partition *left = a;
    const struct kl_offset_fetch_response_group_partition *right = b;
    return (left->partition_index > right->partition_index) -
           (left->partition_index < right->partition_index);
}

static void list_topic(const struct kl_topic_offsets *offsets, struct kl_offset_fetch_call *call)
{
    struct kl_arena *arena = call->op.arena;
    struct kl_offset_fetch_response_group_partition_array partitions =
        kl_offset_fetch_response_group_partition_array(arena, offsets->partitions.count);
    partitions.count = 0;
    KL_MAP_EACH(struct kl_partition_offsets, partition, &offsets->partitions) {
        if (partition->is_committed) {
            partitions.items[partitions.count++].partition_index = partition->index;
        }
    }
    if (partitions.count == 0) {
        return;
    }
    qsort(partitions.items, partitions.count, sizeof(*partitions.items), compare_partitions);
    struct kl_offset_fetch_response_group_topic *topic =
        kl_offset_fetch_response_group_topic_push(arena, &call->result->topics);
    topic->name = kl_arena_str(arena, offsets->name);
    topic->partitions = partitions;
}

static void list_all(const struct kl_group *group, struct kl_offset_fetch_call *call)
{
    KL_MAP_EACH(struct kl_topic_offsets, offsets, &group->topics) {
        list_topic(offsets, call);
    }
    const struct kl_offset_fetch_response_group_topic_array topics = call->result->topics;
    if (topics.count > 1) {
        qsort(topics.items, topics.count, sizeof(*topics.items), compare_topics);
    }
}

static void fetch_partition(const struct kl_partition_offsets *partition, struct kl_uuid topic_id,
                            const struct kl_offset_fetch_call *call,
                            struct kl_offset_fetch_response_group_partition *result)
{
    result->committed_offset = -1;
    if (!partition) {
        return;
    }
    const struct kl_offset_commit_value *value = &partition->committed.value;
    const bool is_other_topic = !kl_uuid_is_zero(value->topic_id) && !kl_uuid_is_zero(topic_id) &&
                                !kl_uuid_equal(value->topic_id, topic_id);
    if (call->require_stable && kl_offsets_are_pending(partition)) {
        result->error_code = KL_WIRE_UNSTABLE_OFFSET_COMMIT;
    } else if (partition->is_committed && !is_other_topic) {
        result->committed_offset = value->offset;
        result->committed_leader_epoch = value->leader_epoch;
        if (value->metadata.data) {
            result->metadata = kl_arena_str(call->op.arena, value->metadata);
        }
    }
}

static enum kl_wire_error fetch_offsets(const struct kl_coordinator_context *context,
                                        struct kl_offset_fetch_call *call)
{
    const struct kl_group_shard *shard = context->state;
    const struct kl_group *group = kl_group_find(shard, call->result->group_id);
    if (group) {
        const enum kl_wire_error error = kl_group_ops(group)->validate_offset_fetch(group, call);
        if (error != KL_WIRE_NONE) {
            return error;
        }
    }
    if (group && call->wants_all) {
        list_all(group, call);
    }
    size_t metadata_bytes = 0;
    KL_EACH(topic, call->result->topics) {
        const struct kl_topic_image *image = kl_image_topic(context->image, topic->name);
        if (image && kl_uuid_is_zero(topic->topic_id)) {
            topic->topic_id = image->id;
        }
        KL_EACH(result, topic->partitions) {
            if (result->error_code == KL_WIRE_NONE) {
                fetch_partition(kl_offsets_find(group, topic->name, result->partition_index),
                                topic->topic_id, call, result);
                metadata_bytes += result->metadata.size;
            }
            /* Bound the response. It can exceed the shard's total size only if the request repeats
             * partitions. */
            if (metadata_bytes > shard->charged_bytes + KL_MIB) {
                return KL_WIRE_INVALID_REQUEST;
            }
        }
    }
    return KL_WIRE_NONE;
}

void kl_group_fetch_offsets(struct kl_coordinator_op *op, struct kl_coordinator_context *context)
{
    struct kl_offset_fetch_call *call = KL_CONTAINER_OF(op, struct kl_offset_fetch_call, op);
    call->result->error_code = (int16_t)fetch_offsets(context, call);
    kl_context_answer(context, op);
}
