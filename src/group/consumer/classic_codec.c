/* Converts the subscriptions and assignments of classic members in a consumer group. */
#include "consumer/classic_codec.h"

#include "classic/consumer_protocol.h"
#include "klamm/base/endian.h"
#include "klamm/metadata/image.h"

static void add_topic(struct kl_coordinator_context *context, struct kl_assignment_set *set,
                      struct kl_str name, struct kl_i32_array partitions, int32_t epoch)
{
    const struct kl_topic_image *topic = kl_image_topic(context->image, name);
    if (topic) {
        kl_assignment_set_add_topic(&context->scratch, set, topic->id, partitions, epoch);
    }
}

bool kl_classic_codec_read_subscription(struct kl_coordinator_context *context,
                                        struct kl_bytes encoded,
                                        struct kl_modern_metadata *metadata,
                                        struct kl_assignment_set *owned)
{
    const struct kl_schema *schema = &kl_consumer_subscription_schema;
    struct kl_consumer_subscription subscription;
    if (kl_consumer_protocol_decode(schema, schema->versions.max, encoded, &context->scratch,
                                    &subscription) < 0) {
        return false;
    }
    metadata->topics = kl_names_sorted(&context->scratch, subscription.topics);
    metadata->rack_id = subscription.rack_id.size > 0 ? subscription.rack_id : KL_STR_NULL;
    *owned = (struct kl_assignment_set){ 0 };
    KL_EACH(topic, subscription.owned_partitions) {
        add_topic(context, owned, topic->topic, topic->partitions, 0);
    }
    kl_assignment_set_sort(owned);
    return true;
}

bool kl_classic_codec_read_assignment(struct kl_coordinator_context *context,
                                      struct kl_bytes assignment, int32_t epoch,
                                      struct kl_assignment_set *set)
{
    const struct kl_schema *schema = &kl_consumer_assignment_schema;
    struct kl_consumer_assignment decoded = kl_consumer_assignment_defaults;
    if (assignment.size > 0 &&
        (kl_consumer_protocol_decode(schema, schema->versions.max, assignment, &context->scratch,
                                     &decoded) < 0 ||
         decoded.user_data.size > 0)) {
        return false;
    }
    *set = (struct kl_assignment_set){ 0 };
    KL_EACH(topic, decoded.assigned_partitions) {
        add_topic(context, set, topic->topic, topic->partitions, epoch);
    }
    kl_assignment_set_sort(set);
    return true;
}

struct kl_bytes kl_classic_codec_write_assignment(struct kl_coordinator_context *context,
                                                  struct kl_arena *arena,
                                                  const struct kl_modern_member *member)
{
    const struct kl_schema *schema = &kl_consumer_assignment_schema;
    struct kl_consumer_assignment assignment = kl_consumer_assignment_defaults;
    struct kl_assignment_set rest = member->current.assigned;
    for (struct kl_assignment_topic run;
         kl_assignment_set_next_topic(&rest, &context->scratch, &run);) {
        const struct kl_topic_image *topic = kl_image_topic_by_id(context->image, run.topic_id);
        if (topic) {
            *kl_consumer_assignment_assigned_partition_push(&context->scratch,
                                                            &assignment.assigned_partitions) =
                (struct kl_consumer_assignment_assigned_partition){ topic->name, run.partitions };
        }
    }
    const struct kl_bytes encoded = kl_consumer_fields(member)->protocols.items[0].metadata;
    const int16_t theirs = (int16_t)(encoded.size >= 2 ? kl_load_i16(encoded.data) : 0);
    const int16_t version =
        (int16_t)(kl_versions_have(schema->versions, theirs) ? theirs : schema->versions.max);
    struct kl_buf buf = { 0 };
    kl_encode_i16(&buf, version);
    kl_encode_buf(&buf, schema, version, &assignment);
    const struct kl_bytes bytes = kl_arena_bytes(arena, kl_buf_bytes(&buf));
    kl_buf_fini(&buf);
    return bytes;
}
