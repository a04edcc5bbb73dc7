/* Answers whether a group subscribes to a topic, for groups of every type. */
#include "subscriptions.h"

void kl_subscriptions_init(struct kl_subscriptions *subscriptions, struct kl_group *group)
{
    *subscriptions = (struct kl_subscriptions){ 0 };
    kl_group_ops(group)->list_subscriptions(group, subscriptions);
}

void kl_subscriptions_fini(struct kl_subscriptions *subscriptions)
{
    kl_map_fini(&subscriptions->topics);
}

bool kl_subscriptions_have(const struct kl_subscriptions *subscriptions, struct kl_str topic)
{
    if (subscriptions->counts) {
        return kl_name_counts_get(subscriptions->counts, topic) > 0;
    }
    return subscriptions->are_unknown || kl_map_get(&subscriptions->topics, kl_str_bytes(topic));
}
