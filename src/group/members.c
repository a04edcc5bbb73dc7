/* Lists a group's members and their partitions, in one form for classic and modern groups. */
#include "klamm/group/members.h"

#include "classic/classic_group.h"
#include "classic/consumer_protocol.h"
#include "klamm/base/vec.h"
#include "modern/modern_group.h"

/* The assignment comes from the group's leader. One that cannot be decoded has no partitions. */
static void visit_classic_partitions(struct kl_bytes bytes, const struct kl_member_visitor *visitor)
{
    struct kl_arena arena = { 0 };
    struct kl_consumer_assignment assignment;
    if (kl_consumer_protocol_decode(&kl_consumer_assignment_schema, 0, bytes, &arena,
                                    &assignment) >= 0) {
        bool wants_more = true;
        KL_EACH(topic, assignment.assigned_partitions) {
            for (size_t i = 0; wants_more && i < topic->partitions.count; i++) {
                const struct kl_member_partition partition = {
                    .topic = topic->topic,
                    .index = topic->partitions.items[i],
                };
                wants_more = visitor->on_partition(visitor->arg, &partition);
            }
        }
    }
    kl_arena_fini(&arena);
}

static void visit_classic(const struct kl_classic_group *classic,
                          const struct kl_member_visitor *visitor)
{
    KL_MAP_EACH(struct kl_classic_member, member, &classic->members) {
        const struct kl_group_client client = { member->client_id, member->client_host };
        if (!visitor->on_member(visitor->arg, member->id, member->instance_id, client)) {
            return;
        }
        if (kl_str_equal(classic->protocol_type, KL_CONSUMER_PROTOCOL_TYPE)) {
            visit_classic_partitions(member->assignment, visitor);
        }
    }
}

static void visit_modern(const struct kl_group *group, const struct kl_member_visitor *visitor)
{
    KL_MAP_EACH(struct kl_modern_member, member, &kl_modern_of(group)->members) {
        if (!visitor->on_member(visitor->arg, member->id, member->metadata.instance_id,
                                member->metadata.client)) {
            return;
        }
        bool wants_more = group->type != KL_GROUP_TYPE_STREAMS;
        for (size_t i = 0; wants_more && i < member->current.assigned.count; i++) {
            const struct kl_assigned_partition *entry = &member->current.assigned.items[i];
            const struct kl_member_partition partition = { .topic_id = entry->topic_id,
                                                           .index = entry->partition };
            wants_more = visitor->on_partition(visitor->arg, &partition);
        }
    }
}

void kl_group_visit_members(const void *state, struct kl_str group_id,
                            const struct kl_member_visitor *visitor)
{
    const struct kl_group *group = kl_group_find(state, group_id);
    if (kl_modern_of(group)) {
        visit_modern(group, visitor);
    } else if (group) {
        visit_classic(kl_classic_of(group), visitor);
    }
}
