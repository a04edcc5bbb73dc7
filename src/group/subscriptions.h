/* What the coordinator reads of the consumer protocol that classic members embed in their
 * metadata, and the topics that a group's members subscribe to. */
#pragma once

#include "group.h"
#include "klamm/protocol/messages/consumer_protocol.h"

#define KL_CONSUMER_PROTOCOL_TYPE KL_STR("consumer")

/* Decodes a version and a kl_consumer_subscription or kl_consumer_assignment, which then points
 * into bytes and arena. Versions above max_version are read as that one, since each only adds
 * fields at the end. Returns the version as it was read, or -1 if the bytes are malformed. */
int16_t kl_consumer_protocol_decode(const struct kl_schema *schema, int16_t max_version,
                                    struct kl_bytes bytes, struct kl_arena *arena, void *message);

/* Good until the group's members change. */
struct kl_subscriptions {
    bool are_unknown; /* The members' metadata is not ours to read: any topic may be in use. */
    struct kl_map topics;
    const struct kl_name_counts *tally; /* A consumer group's, in place of the map. */
};

void kl_subscriptions_init(struct kl_subscriptions *subscriptions, struct kl_group *group);
void kl_subscriptions_fini(struct kl_subscriptions *subscriptions);
bool kl_subscriptions_have(const struct kl_subscriptions *subscriptions, struct kl_str topic);
