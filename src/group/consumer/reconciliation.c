#include "consumer/reconciliation.h"

#include "klamm/metadata/image.h"

/* A target can be older than the member's subscription, or than a topic's deletion. */
static struct kl_slots keep_subscribed(struct kl_coordinator_context *context,
                                       const struct kl_consumer_member *member,
                                       struct kl_slots slots)
{
    const struct kl_str_array matched = kl_consumer_matched_topics(member);
    struct kl_slots kept = { 0 };
    bool is_subscribed = false;
    for (size_t i = 0; i < slots.count; i++) {
        if (i == 0 || !kl_uuid_equal(slots.items[i].topic_id, slots.items[i - 1].topic_id)) {
            const struct kl_topic_image *topic =
                kl_image_topic_by_id(context->image, slots.items[i].topic_id);
            is_subscribed = topic && (kl_names_have(member->profile.topics, topic->name) ||
                                      kl_names_have(matched, topic->name));
        }
        if (is_subscribed) {
            kl_slots_add(&context->scratch, &kept, slots.items[i]);
        }
    }
    return kept;
}

static bool may_hold_any(const struct kl_slots *owned, struct kl_slots slots)
{
    return owned ? kl_slots_count_common(slots, *owned) > 0 : slots.count > 0;
}

static bool is_held_by_another(const struct kl_consumer_member *member, const struct kl_slot *slot)
{
    const void *owner = kl_map_get(&kl_consumer_of(member->group)->owners, kl_slot_key(slot));
    return owner && owner != member;
}

/* Leaves the member what is wanted of its assignment, and adds the rest to next->revoking. */
static void split(struct kl_coordinator_context *context, const struct kl_consumer_member *member,
                  struct kl_slots wanted, struct kl_consumer_progress *next)
{
    KL_EACH(slot, member->progress.assigned) {
        kl_slots_add(&context->scratch,
                     kl_slots_find(wanted, slot) ? &next->assigned : &next->revoking, *slot);
    }
    kl_slots_sort(&next->revoking);
}

static void enter_epoch(struct kl_coordinator_context *context,
                        const struct kl_consumer_member *member, struct kl_slots wanted,
                        struct kl_consumer_progress *next)
{
    const int32_t epoch = kl_consumer_of(member->group)->assignment_epoch;
    *next = (struct kl_consumer_progress){
        .epoch = epoch,
        .previous_epoch = epoch == next->epoch ? next->previous_epoch : next->epoch,
        .state = KL_PROGRESS_STABLE,
    };
    KL_EACH(slot, wanted) {
        const struct kl_slot *kept = kl_slots_find(member->progress.assigned, slot);
        if (kept || !is_held_by_another(member, slot)) {
            kl_slots_add(
                &context->scratch, &next->assigned,
                (struct kl_slot){ slot->topic_id, slot->partition, kept ? kept->epoch : epoch });
        } else {
            next->state = KL_PROGRESS_WAITING;
        }
    }
}

bool kl_reconcile(struct kl_coordinator_context *context, const struct kl_consumer_member *member,
                  const struct kl_slots *owned, struct kl_consumer_progress *next)
{
    const struct kl_consumer_progress *now = &member->progress;
    *next = (struct kl_consumer_progress){
        .epoch = now->epoch,
        .previous_epoch = now->previous_epoch,
        .state = KL_PROGRESS_REVOKING,
    };
    if (may_hold_any(owned, now->revoking)) {
        /* Newer targets wait until it has finished, but what it has unsubscribed from goes. */
        next->revoking = kl_slots_copy(&context->scratch, now->revoking);
        split(context, member, keep_subscribed(context, member, now->assigned), next);
    } else {
        const struct kl_slots wanted = keep_subscribed(context, member, member->target);
        split(context, member, wanted, next);
        if (!may_hold_any(owned, next->revoking)) {
            enter_epoch(context, member, wanted, next);
        } else if (next->epoch <= 0) {
            /* It has taken another's place, and would be taken for joining again in epoch 0. */
            next->epoch = kl_consumer_of(member->group)->assignment_epoch;
        }
    }
    return next->epoch != now->epoch || next->state != now->state ||
           !kl_slots_equal(next->assigned, now->assigned) ||
           !kl_slots_equal(next->revoking, now->revoking);
}

bool kl_reconcile_can_finish(const struct kl_consumer_member *member)
{
    if (member->progress.state != KL_PROGRESS_WAITING) {
        return false;
    }
    KL_EACH(slot, member->target) {
        if (is_held_by_another(member, slot) && !kl_slots_find(member->progress.assigned, slot)) {
            return false;
        }
    }
    return true;
}
