/* What the coordinator reads of the consumer protocol that classic members embed in their
 * metadata, and the topics that a group's members subscribe to. */
#pragma once

#include "group.h"
#include "klamm/base/name_counts.h"

/* Good until the group's members change. */
struct kl_subscriptions {
    bool are_unknown; /* The members' metadata is not ours to read: any topic may be in use. */
    struct kl_map topics;
    const struct kl_name_counts *counts; /* A consumer group's, in place of the map. */
};

void kl_subscriptions_init(struct kl_subscriptions *subscriptions, struct kl_group *group);
void kl_subscriptions_fini(struct kl_subscriptions *subscriptions);
bool kl_subscriptions_have(const struct kl_subscriptions *subscriptions, struct kl_str topic);
