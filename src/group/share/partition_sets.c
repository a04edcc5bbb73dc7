/* Computes with the sets of partitions that a share group keeps. */
#include "share/partition_sets.h"

struct kl_assignment_set kl_share_set_union(struct kl_coordinator_context *context,
                                            struct kl_assignment_set a, struct kl_assignment_set b)
{
    struct kl_assignment_set set = kl_assignment_set_copy(&context->scratch, a);
    KL_EACH(entry, b) {
        if (!kl_assignment_set_find(a, entry)) {
            kl_assignment_set_add(&context->scratch, &set, *entry);
        }
    }
    kl_assignment_set_sort(&set);
    return set;
}

struct kl_assignment_set kl_share_set_difference(struct kl_coordinator_context *context,
                                                 struct kl_assignment_set a,
                                                 struct kl_assignment_set b)
{
    struct kl_assignment_set set = { 0 };
    KL_EACH(entry, a) {
        if (!kl_assignment_set_find(b, entry)) {
            kl_assignment_set_add(&context->scratch, &set, *entry);
        }
    }
    return set;
}

struct kl_assignment_set kl_share_set_topics(struct kl_coordinator_context *context,
                                             struct kl_assignment_set partitions)
{
    struct kl_assignment_set set = { 0 };
    KL_EACH(entry, partitions) {
        if (set.count == 0 || !kl_uuid_equal(set.items[set.count - 1].topic_id, entry->topic_id)) {
            kl_assignment_set_add(&context->scratch, &set,
                                  (struct kl_assigned_partition){ .topic_id = entry->topic_id });
        }
    }
    return set;
}

void kl_share_set_add_topic(struct kl_coordinator_context *context, struct kl_assignment_set *set,
                            const struct kl_topic_image *topic)
{
    for (int32_t index = 0; topic && (size_t)index < topic->partitions.count; index++) {
        kl_assignment_set_add(&context->scratch, set,
                              (struct kl_assigned_partition){ topic->id, index, 0 });
    }
}

struct kl_assignment_set kl_share_set_of_requests(struct kl_coordinator_context *context,
                                                  struct kl_share_requests requests,
                                                  bool (*matches)(const struct kl_share_request *))
{
    struct kl_assignment_set set = { 0 };
    KL_EACH(request, requests) {
        if (!matches || matches(request)) {
            kl_assignment_set_add(
                &context->scratch, &set,
                (struct kl_assigned_partition){ request->key.topic_id, request->key.partition, 0 });
        }
    }
    kl_assignment_set_sort(&set);
    return set;
}

struct kl_assignment_set kl_share_known_topics(struct kl_coordinator_context *context,
                                               const struct kl_share_partitions *partitions)
{
    const struct kl_assignment_set live =
        kl_share_set_union(context, kl_share_set_topics(context, partitions->initializing),
                           kl_share_set_topics(context, partitions->initialized));
    return kl_share_set_union(context, live, partitions->deleting);
}
