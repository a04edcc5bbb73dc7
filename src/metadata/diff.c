/* The partitions that differ between two images. */
#include "klamm/metadata/image.h"

struct walk {
    void (*on_change)(void *arg, const struct kl_topic_image *topic,
                      const struct kl_partition_image *before,
                      const struct kl_partition_image *after);
    void *arg;
    const struct kl_topic_image *topic;
};

static const struct kl_tree no_partitions;

static void on_partition(void *arg, const void *before, const void *after)
{
    const struct walk *walk = arg;
    walk->on_change(walk->arg, walk->topic, before, after);
}

static void report_if_deleted(void *arg, const void *before, const void *after)
{
    struct walk *walk = arg;
    if (!after) {
        walk->topic = before;
        kl_tree_diff(&walk->topic->partitions, &no_partitions, on_partition, walk);
    }
}

static void report_unless_deleted(void *arg, const void *before, const void *after)
{
    struct walk *walk = arg;
    const struct kl_topic_image *old = before;
    if (after) {
        walk->topic = after;
        kl_tree_diff(old ? &old->partitions : &no_partitions, &walk->topic->partitions,
                     on_partition, walk);
    }
}

void kl_image_diff_partitions(const struct kl_image *before, const struct kl_image *after,
                              void (*on_change)(void *arg, const struct kl_topic_image *topic,
                                                const struct kl_partition_image *before,
                                                const struct kl_partition_image *after),
                              void *arg)
{
    struct walk walk = { .on_change = on_change, .arg = arg };
    kl_tree_diff(&before->topics_by_id, &after->topics_by_id, report_if_deleted, &walk);
    kl_tree_diff(&before->topics_by_id, &after->topics_by_id, report_unless_deleted, &walk);
}
