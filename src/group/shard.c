/* Implements the callbacks of the group state machine: creation, activation and topic changes. */
#include "klamm/group/shard.h"

#include "klamm/metadata/image.h"
#include "offsets/expiration.h"
#include "offsets/offsets.h"
#include "records.h"

static void *create(void *arg, struct kl_deadline_heap *timers)
{
    struct kl_group_shard *shard = KL_NEW(struct kl_group_shard);
    shard->timers = timers;
    shard->memory = arg;
    return shard;
}

static void destroy(void *state)
{
    struct kl_group_shard *shard = state;
    KL_MAP_EACH(struct kl_group, group, &shard->groups) {
        kl_group_free(group);
    }
    KL_ASSERT(shard->charged_bytes == 0 && shard->transactions.count == 0);
    kl_map_fini(&shard->groups);
    kl_map_fini(&shard->transactions);
    free(shard);
}

static void activate(struct kl_coordinator_context *context)
{
    struct kl_group_shard *shard = context->state;
    shard->topics_offset = context->image->offset;
    /* The previous coordinator may have stopped before it processed a topic deletion. */
    kl_offsets_delete_for_deleted_topics(context, NULL);
    KL_MAP_EACH(struct kl_group, group, &shard->groups) {
        kl_offsets_schedule_expiration(context, group);
        kl_group_ops(group)->activate(context, group);
    }
}

struct topic_changes {
    bool any_deleted;
    bool any_resized; /* A topic was created, deleted or given more partitions. */
};

static void note_change(void *arg, const void *before, const void *after)
{
    struct topic_changes *changes = arg;
    const struct kl_topic_image *old = before;
    const struct kl_topic_image *new = after;
    if (!new) {
        changes->any_deleted = true;
    }
    if (!old || !new || old->partitions.count != new->partitions.count) {
        changes->any_resized = true;
    }
}

static void on_topics_changed(struct kl_coordinator_context *context,
                              const struct kl_image *old_image)
{
    struct kl_group_shard *shard = context->state;
    if (shard->groups.count == 0) {
        /* With no groups, skip the comparison but assume that topics changed: a first heartbeat may
         * be about to return with regular expression matches from an older image. */
        shard->topics_offset = context->image->offset;
        return;
    }
    struct topic_changes changes = { 0 };
    kl_tree_diff(&old_image->topics_by_id, &context->image->topics_by_id, note_change, &changes);
    if (changes.any_resized) {
        shard->topics_offset = context->image->offset;
    }
    if (changes.any_deleted) {
        kl_offsets_delete_for_deleted_topics(context, old_image);
        KL_MAP_EACH(struct kl_group, group, &shard->groups) {
            if (kl_group_ops(group)->on_topics_deleted) {
                kl_group_ops(group)->on_topics_deleted(context, group);
            }
        }
    }
}

const struct kl_state_machine kl_group_state_machine = {
    .create = create,
    .destroy = destroy,
    .replay = kl_group_replay,
    .replay_marker = kl_offsets_replay_marker,
    .activate = activate,
    .on_topics_changed = on_topics_changed,
};

static void visit_group(void *arg, void *group)
{
    const struct kl_group_visitor *visitor = arg;
    const struct kl_group_summary summary = kl_group_summarise(group);
    visitor->on_group(visitor->arg, &summary);
    kl_offsets_visit(group, visitor);
}

void kl_group_shard_scan(const void *state, struct kl_map_scan *scan,
                         struct kl_group_visitor *visitor)
{
    const struct kl_group_shard *shard = state;
    kl_map_scan(&shard->groups, scan, visit_group, visitor);
}
