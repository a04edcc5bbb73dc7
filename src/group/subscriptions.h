/* Defines the set of topics that a group subscribes to. Offsets of those topics neither expire nor
 * can be deleted. */
#pragma once

#include "group.h"
#include "klamm/base/name_counts.h"

/* Valid until the group's members change. */
struct kl_subscriptions {
    /* The members' subscriptions cannot be decoded, so every topic counts as subscribed. */
    bool are_unknown;
    struct kl_map topics;
    /* If set, the group's own topic counts, used instead of topics. */
    const struct kl_name_counts *counts;
};

void kl_subscriptions_init(struct kl_subscriptions *subscriptions, struct kl_group *group);
void kl_subscriptions_fini(struct kl_subscriptions *subscriptions);
bool kl_subscriptions_have(const struct kl_subscriptions *subscriptions, struct kl_str topic);
