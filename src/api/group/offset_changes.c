/* Authorises and looks up the partitions of a request that commits or deletes offsets. */
#include "offset_changes.h"

#include "klamm/metadata/image.h"

struct kl_offset_topic kl_offset_changes_check_topic(const struct kl_request *request,
                                                     enum kl_wire_error refusal, struct kl_str name,
                                                     const struct kl_uuid *id)
{
    if (refusal != KL_WIRE_NONE) {
        return (struct kl_offset_topic){ .error = refusal };
    }
    const struct kl_image *image = kl_request_image(request);
    const struct kl_topic_image *topic =
        id ? kl_image_topic_by_id(image, *id) : kl_image_topic(image, name);
    if (id && !topic) {
        return (struct kl_offset_topic){ .error = KL_WIRE_UNKNOWN_TOPIC_ID };
    }
    if (!kl_request_authorize(request, KL_ACL_READ, KL_RESOURCE_TOPIC,
                              topic ? topic->name : name)) {
        return (struct kl_offset_topic){ .error = KL_WIRE_TOPIC_AUTHORIZATION_FAILED };
    }
    if (!topic) {
        return (struct kl_offset_topic){ .error = KL_WIRE_UNKNOWN_TOPIC_OR_PARTITION };
    }
    return (struct kl_offset_topic){ .image = topic };
}

struct kl_offset_changes kl_offset_changes_new(const struct kl_request *request,
                                               size_t partition_count)
{
    return (struct kl_offset_changes){
        .items = KL_ARENA_ARRAY(request->arena, struct kl_offset_change, partition_count),
    };
}

void kl_offset_changes_add(const struct kl_request *request, struct kl_offset_changes *changes,
                           struct kl_offset_topic topic, struct kl_offset_change change)
{
    if (!topic.image) {
        *change.error_code = (int16_t)topic.error;
        return;
    }
    if (!kl_topic_image_partition(topic.image, change.partition)) {
        *change.error_code = KL_WIRE_UNKNOWN_TOPIC_OR_PARTITION;
        return;
    }
    /* The topic name is copied because the metadata image is only borrowed. Consecutive partitions
     * of a topic share one copy. */
    const size_t count = changes->count;
    change.topic_id = topic.image->id;
    change.topic = count > 0 && kl_uuid_equal(changes->items[count - 1].topic_id, change.topic_id)
                       ? changes->items[count - 1].topic
                       : kl_arena_str(request->arena, topic.image->name);
    changes->items[changes->count++] = change;
}

void kl_offset_changes_refuse(struct kl_offset_changes changes, enum kl_wire_error error)
{
    if (error != KL_WIRE_NONE) {
        KL_EACH(change, changes) {
            *change->error_code = (int16_t)error;
        }
    }
}
