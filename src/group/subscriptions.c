#include "subscriptions.h"

#include "consumer/consumer_group.h"

int16_t kl_consumer_protocol_decode(const struct kl_schema *schema, int16_t max_version,
                                    struct kl_bytes bytes, struct kl_arena *arena, void *message)
{
    /* Real names take less room decoded than this allows; a run of empty ones takes more. */
    struct kl_decoder decoder = {
        .rest = bytes,
        .arena = arena,
        .arena_limit = (64 * KL_KIB) + (bytes.size * 4),
    };
    int16_t version = 0;
    if (!kl_decode_i16(&decoder, &version) || version < 0) {
        return -1;
    }
    if (version > max_version) {
        version = max_version;
    }
    if (!kl_decode(&decoder, schema, version, message)) {
        return -1;
    }
    return version;
}

static bool add_member(struct kl_subscriptions *subscriptions, struct kl_classic_member *member)
{
    /* During a rebalance a member may no longer offer the group's protocol. */
    const struct kl_protocol *protocol =
        kl_protocols_find(member->protocols, member->group->classic.protocol);
    const struct kl_bytes metadata = (protocol ? protocol : member->protocols.items)->metadata;
    struct kl_arena arena = { 0 };
    struct kl_consumer_subscription subscription;
    const bool is_valid = kl_consumer_protocol_decode(&kl_consumer_subscription_schema, 0, metadata,
                                                      &arena, &subscription) >= 0;
    if (is_valid) {
        KL_EACH(topic, subscription.topics) {
            kl_map_put(&subscriptions->topics, kl_str_bytes(*topic), member);
        }
    }
    kl_arena_fini(&arena);
    return is_valid;
}

void kl_subscriptions_init(struct kl_subscriptions *subscriptions, struct kl_group *group)
{
    *subscriptions =
        (struct kl_subscriptions){ .tally = group->consumer ? &group->consumer->topics : NULL };
    const bool has_consumers =
        kl_str_equal(group->classic.protocol_type, KL_CONSUMER_PROTOCOL_TYPE);
    KL_MAP_EACH(struct kl_classic_member, member, &group->classic.members) {
        if (!has_consumers || !add_member(subscriptions, member)) {
            subscriptions->are_unknown = true;
            return;
        }
    }
}

void kl_subscriptions_fini(struct kl_subscriptions *subscriptions)
{
    kl_map_fini(&subscriptions->topics);
}

bool kl_subscriptions_have(const struct kl_subscriptions *subscriptions, struct kl_str topic)
{
    if (subscriptions->tally) {
        return kl_name_counts_get(subscriptions->tally, topic) > 0;
    }
    return subscriptions->are_unknown || kl_map_get(&subscriptions->topics, kl_str_bytes(topic));
}
