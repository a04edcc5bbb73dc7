/* Deletes expired offsets, the offsets of deleted topics, and empty groups that have no offsets. */
#include "offsets/expiration.h"

#include "klamm/base/clock.h"
#include "klamm/base/logging.h"
#include "klamm/config/config.h"
#include "klamm/metadata/image.h"
#include "klamm/metrics/metrics.h"
#include "offsets/offsets_internal.h"
#include "subscriptions.h"

KL_METRIC(expired_offsets, "klamm_group_offsets_expired_total", KL_COUNTER,
          .help = "Committed offsets removed for their age.");

struct retention {
    struct kl_subscriptions subscriptions;
    int64_t now_ms;
    int64_t retention_ms;
    int64_t unused_since_ms; /* When the group became empty; -1 if it has members. */
};

static bool has_expired(void *arg, const struct kl_partition_offsets *partition)
{
    const struct retention *retention = arg;
    if (kl_offsets_are_pending(partition) ||
        kl_subscriptions_have(&retention->subscriptions, partition->topic->name)) {
        return false;
    }
    const struct kl_offset_commit_value *value = &partition->committed.value;
    if (value->expire_timestamp != -1) {
        return retention->now_ms >= value->expire_timestamp;
    }
    /* Measure from the later of the commit and the time that the group became empty. Kafka ignores
     * the commit time in an empty group, and so expires an offset that was just reset in a
     * long-idle group. */
    const int64_t since_ms = KL_MAX(retention->unused_since_ms, value->commit_timestamp);
    return retention->now_ms - retention->retention_ms >= since_ms;
}

/* Returns when the group became empty, or -1 if it has members. This applies to consumer groups
 * too. Kafka measures their retention from the commit time only, so the offsets of an idle topic
 * can expire while all the members restart. */
static int64_t unused_since_ms(const struct kl_group *group)
{
    return kl_group_is_empty(group) ? kl_group_ops(group)->empty_since_ms(group) : -1;
}

static void expire_offsets(struct kl_coordinator_context *context, struct kl_group *group)
{
    if (!kl_group_ops(group)->can_expire_offsets(group)) {
        return;
    }
    struct retention retention = {
        .now_ms = context->wall_ms,
        .retention_ms = kl_config_long(context->config, KL_SET_OFFSETS_RETENTION_MINUTES) * 60000,
        .unused_since_ms = unused_since_ms(group),
    };
    kl_subscriptions_init(&retention.subscriptions, group);
    const size_t count = kl_offsets_delete_if(context, group, has_expired, &retention);
    kl_subscriptions_fini(&retention.subscriptions);
    if (count > 0) {
        kl_metric_add(&expired_offsets, (int64_t)count);
        KL_LOG_LIMITED(GROUP, INFO, "group %.*s: %zu offsets expired", KL_STR_ARG(group->id),
                       count);
    }
}

static void on_check_due(struct kl_coordinator_timer *timer, struct kl_coordinator_context *context)
{
    struct kl_group *group = KL_CONTAINER_OF(timer, struct kl_group, expiration_timer);
    kl_offsets_schedule_expiration(context, group);
    if (group->topics.count > 0) {
        expire_offsets(context, group);
    }
    if (group->topics.count == 0 && kl_group_is_empty(group) &&
        kl_group_ops(group)->can_expire_offsets(group) &&
        !kl_group_ops(group)->has_pending_members(group)) {
        kl_group_write_deletion(context, group);
    }
}

void kl_offsets_schedule_expiration(struct kl_coordinator_context *context, struct kl_group *group)
{
    const int64_t interval_ms =
        kl_config_long(context->config, KL_SET_OFFSETS_RETENTION_CHECK_INTERVAL_MS);
    group->expiration_timer.on_expired = on_check_due;
    kl_coordinator_timer_set(group->shard->timers, &group->expiration_timer,
                             kl_deadline_ms(context->now_ms, interval_ms));
}

struct deletion {
    const struct kl_image *image;
    const struct kl_image *old_image;
    /* Caches the lookup for the most recent topic. */
    const struct kl_topic_offsets *offsets;
    const struct kl_topic_image *topic;
    bool was_replaced;
};

static bool is_of_deleted_topic(void *arg, const struct kl_partition_offsets *partition)
{
    struct deletion *deletion = arg;
    if (deletion->offsets != partition->topic) {
        const struct kl_str name = partition->topic->name;
        const struct kl_topic_image *old =
            deletion->old_image ? kl_image_topic(deletion->old_image, name) : NULL;
        deletion->offsets = partition->topic;
        deletion->topic = kl_image_topic(deletion->image, name);
        deletion->was_replaced =
            old && deletion->topic && !kl_uuid_equal(old->id, deletion->topic->id);
    }
    if (!deletion->topic || deletion->was_replaced) {
        return true;
    }
    const struct kl_uuid id = partition->committed.value.topic_id;
    return !kl_uuid_is_zero(id) && !kl_uuid_equal(id, deletion->topic->id);
}

static void note_deleted(void *deleted, const void *before, const void *after)
{
    const struct kl_topic_image *topic = before;
    if (!after) {
        kl_map_put(deleted, kl_str_bytes(topic->name), (void *)topic);
    }
}

/* Whether the group has offsets for one of the topics. It goes through the smaller of the two. */
static bool has_offsets_of(const struct kl_group *group, const struct kl_map *topics)
{
    if (topics->count < group->topics.count) {
        KL_MAP_EACH(const struct kl_topic_image, topic, topics) {
            if (kl_map_get(&group->topics, kl_str_bytes(topic->name))) {
                return true;
            }
        }
        return false;
    }
    KL_MAP_EACH(const struct kl_topic_offsets, offsets, &group->topics) {
        if (kl_map_get(topics, kl_str_bytes(offsets->name))) {
            return true;
        }
    }
    return false;
}

void kl_offsets_delete_for_deleted_topics(struct kl_coordinator_context *context,
                                          const struct kl_image *old_image)
{
    const struct kl_group_shard *shard = context->state;
    struct kl_map deleted = { 0 };
    if (old_image) {
        kl_tree_diff(&old_image->topics_by_id, &context->image->topics_by_id, note_deleted,
                     &deleted);
    }
    KL_MAP_EACH(struct kl_group, group, &shard->groups) {
        if (!old_image || has_offsets_of(group, &deleted)) {
            struct deletion deletion = { .image = context->image, .old_image = old_image };
            kl_offsets_delete_if(context, group, is_of_deleted_topic, &deletion);
        }
    }
    kl_map_fini(&deleted);
}
