/* Counts a broker's replicas and leaderships once, and then adjusts them for each change. */
#include "balancer/usage.h"

#include "klamm/metadata/balancer.h"

static void count(struct kl_broker_usage *usage, const struct kl_partition_image *partition,
                  int32_t sign)
{
    if (partition) {
        usage->replicas += kl_broker_ids_contain(partition->replicas, usage->broker_id) ? sign : 0;
        usage->leaders += partition->leader == usage->broker_id ? sign : 0;
    }
}

static void count_topic(struct kl_broker_usage *usage, const struct kl_topic_image *topic,
                        int32_t sign)
{
    if (topic) {
        KL_TREE_EACH(struct kl_partition_image, partition, &topic->partitions) {
            count(usage, partition, sign);
        }
    }
}

struct kl_broker_usage kl_broker_usage_count(const struct kl_image *image, int32_t broker_id)
{
    struct kl_broker_usage usage = { .broker_id = broker_id };
    KL_TREE_EACH(struct kl_topic_image, topic, &image->topics) {
        count_topic(&usage, topic, 1);
    }
    return usage;
}

static void on_partition_change(void *usage, const void *before, const void *after)
{
    count(usage, before, -1);
    count(usage, after, 1);
}

static void on_topic_change(void *usage, const void *before, const void *after)
{
    const struct kl_topic_image *old_topic = before;
    const struct kl_topic_image *new_topic = after;
    if (old_topic && new_topic) {
        kl_tree_diff(&old_topic->partitions, &new_topic->partitions, on_partition_change, usage);
    } else {
        count_topic(usage, old_topic, -1);
        count_topic(usage, new_topic, 1);
    }
}

void kl_broker_usages_update(struct kl_broker_usages *usages, const struct kl_image *image)
{
    size_t kept = 0;
    KL_EACH(usage, usages->all) {
        if (kl_image_broker_mark(image, usage->broker_id) != KL_MARK_NONE) {
            kl_tree_diff(&usages->image->topics, &image->topics, on_topic_change, usage);
            usages->all.items[kept++] = *usage;
        }
    }
    usages->all.count = kept;
    const struct kl_image *counted = kept > 0 ? kl_image_retain(image) : NULL;
    kl_image_release(usages->image);
    usages->image = counted;
}

struct kl_broker_usage kl_broker_usages_get(struct kl_broker_usages *usages,
                                            const struct kl_image *image, int32_t broker_id)
{
    kl_broker_usages_update(usages, image);
    KL_EACH(usage, usages->all) {
        if (usage->broker_id == broker_id) {
            return *usage;
        }
    }
    const struct kl_broker_usage usage = kl_broker_usage_count(image, broker_id);
    KL_VEC_PUSH(&usages->all, usage);
    usages->image = usages->image ? usages->image : kl_image_retain(image);
    return usage;
}

void kl_broker_usages_fini(struct kl_broker_usages *usages)
{
    kl_image_release(usages->image);
    usages->image = NULL;
    KL_VEC_FINI(&usages->all);
}
