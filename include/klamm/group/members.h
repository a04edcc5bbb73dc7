/* Lists the members of a group of any type, for the status page.
 * Threads: the shard's loop. */
#pragma once

#include "klamm/base/uuid.h"
#include "klamm/group/calls.h"

/* A member's partition. A classic member names the topic, and any other gives its id. */
struct kl_member_partition {
    struct kl_str topic;
    struct kl_uuid topic_id;
    int32_t index;
};

/* Everything that a callback gets is borrowed for the call. A callback returns false to skip the
 * remaining members, or the member's remaining partitions. */
struct kl_member_visitor {
    bool (*on_member)(void *arg, struct kl_str member_id, struct kl_str instance_id,
                      struct kl_group_client client);
    /* Follows on_member. It is not called for a Streams member, whose assignment is of tasks. */
    bool (*on_partition)(void *arg, const struct kl_member_partition *partition);
    void *arg;
};

/* Does nothing if the shard has no such group. */
void kl_group_visit_members(const void *state, struct kl_str group_id,
                            const struct kl_member_visitor *visitor);
