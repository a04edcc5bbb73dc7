/* Compares two metadata images, and adds and drops tiered partitions to match. */
#include "klamm/metadata/properties.h"
#include "klamm/replica/replica_manager.h"
#include "manager/internal.h"
#include "manager/replayer.h"

struct change {
    struct kl_tiering *tiering;
    const struct kl_image *before;
    const struct kl_topic_image *topic; /* The one whose partitions are being compared. */
};

bool kl_tiering_is_tiered(const struct kl_image *image, struct kl_uuid topic_id)
{
    const struct kl_topic_image *topic = kl_image_topic_by_id(image, topic_id);
    return topic &&
           kl_config_image_is_tiered(kl_image_config(image, KL_IMAGE_TOPIC_CONFIG, topic->name));
}

static bool deletes_on_disable(const struct kl_config_image *configs)
{
    const struct kl_str value =
        kl_config_image_get(configs, KL_STR("remote.log.delete.on.disable"));
    return kl_str_is_nocase(kl_str_trim(value), "true");
}

bool kl_tiering_is_retired(const struct kl_image *image, struct kl_uuid topic_id)
{
    const struct kl_topic_image *topic = kl_image_topic_by_id(image, topic_id);
    if (!topic) {
        return true;
    }
    const struct kl_config_image *configs =
        kl_image_config(image, KL_IMAGE_TOPIC_CONFIG, topic->name);
    return !kl_config_image_is_tiered(configs) && deletes_on_disable(configs);
}

struct kl_topic_config kl_tiering_topic_config(const struct kl_tiering *tiering,
                                               struct kl_str topic)
{
    const struct kl_image *image = kl_rcu_read(kl_cluster_images(tiering->options.cluster));
    struct kl_arena arena = { 0 };
    const struct kl_topic_config config = kl_topic_config_resolve(
        kl_tiering_config(tiering),
        kl_config_image_properties(kl_image_config(image, KL_IMAGE_TOPIC_CONFIG, topic), &arena));
    kl_arena_fini(&arena);
    return config;
}

static void host_partition(const struct change *change, const struct kl_partition_image *image)
{
    struct kl_tiering *tiering = change->tiering;
    const struct kl_tiered_key key = { change->topic->id, image->index };
    struct kl_partition *replica =
        kl_broker_ids_contain(image->replicas, tiering->node_id)
            ? kl_replica_manager_find_by_id(tiering->options.replicas, key.topic_id, key.index,
                                            NULL)
            : NULL;
    struct kl_tiered_partition *partition = kl_map_get(&tiering->partitions, KL_BYTES_OF(key));
    if (partition && partition->is_hosted && partition->replica == replica) {
        partition->next_expiry_ms = 0; /* Its retention may have changed. */
        kl_tiered_partition_update_in(partition, 0);
        return;
    }
    if (partition) {
        kl_tiered_partition_drop(partition);
    }
    if (!replica) {
        return;
    }
    partition = kl_tiered_partition_add(tiering, change->topic->name, key, replica);
    kl_replayer_add(partition);
    if (deletes_on_disable(
            kl_image_config(tiering->image, KL_IMAGE_TOPIC_CONFIG, change->topic->name))) {
        kl_purge_fence_raise(partition);
    }
}

static void on_partition_changed(void *arg, const void *before, const void *after)
{
    (void)before;
    if (after) {
        host_partition(arg, after);
    }
}

/* For a topic that was deleted or is no longer tiered. Each leader deletes its partition's segments
 * at once. In case it is down or fails, the leaders of __remote_log_metadata look for leftovers. */
static void retire_topic(const struct change *change, const struct kl_topic_image *topic)
{
    struct kl_tiering *tiering = change->tiering;
    KL_TREE_EACH(struct kl_partition_image, image, &topic->partitions) {
        const struct kl_tiered_key key = { topic->id, image->index };
        struct kl_tiered_partition *partition = kl_map_get(&tiering->partitions, KL_BYTES_OF(key));
        if (partition && image->leader == tiering->node_id) {
            kl_tiered_partition_unhost(partition);
        } else if (partition) {
            kl_tiered_partition_drop(partition);
        }
        kl_replayer_request_sweep(tiering->replayer, key);
    }
}

static void on_topic_changed(void *arg, const void *before, const void *after)
{
    struct change *change = arg;
    const struct kl_topic_image *old = before;
    change->topic = after;
    if (!after) {
        if (kl_tiering_is_tiered(change->before, old->id)) {
            retire_topic(change, old);
        }
    } else if (kl_tiering_is_tiered(change->tiering->image, change->topic->id)) {
        const struct kl_tree none = { .compare = change->topic->partitions.compare };
        kl_tree_diff(old ? &old->partitions : &none, &change->topic->partitions,
                     on_partition_changed, change);
    }
}

/* If tiering was off a moment ago, the record that purges the old copies may still be on its way.
 */
static void expect_purge(const struct change *change, int32_t index)
{
    struct kl_tiering *tiering = change->tiering;
    const struct kl_tiered_key key = { change->topic->id, index };
    struct kl_tiered_partition *partition = kl_map_get(&tiering->partitions, KL_BYTES_OF(key));
    if (partition) {
        kl_purge_fence_raise(partition);
    }
}

static void on_config_changed(void *arg, const void *before, const void *after)
{
    struct change *change = arg;
    const struct kl_config_image *config = after ? after : before;
    change->topic = config->resource_type == KL_IMAGE_TOPIC_CONFIG
                        ? kl_image_topic(change->tiering->image, config->resource_name)
                        : NULL;
    if (!change->topic) {
        return;
    }
    if (kl_tiering_is_tiered(change->tiering->image, change->topic->id)) {
        KL_TREE_EACH(struct kl_partition_image, image, &change->topic->partitions) {
            host_partition(change, image);
            /* This broker may have missed the image in which tiering was off. */
            if (deletes_on_disable(before) || deletes_on_disable(after)) {
                expect_purge(change, image->index);
            }
        }
    } else if (kl_tiering_is_tiered(change->before, change->topic->id)) {
        retire_topic(change, kl_image_topic_by_id(change->before, change->topic->id));
    }
}

void kl_tiering_apply_image(struct kl_tiering *tiering, const struct kl_image *image)
{
    struct change change = { .tiering = tiering, .before = tiering->image };
    tiering->image = image;
    kl_replayer_on_image(tiering->replayer);
    kl_tree_diff(&change.before->topics_by_id, &image->topics_by_id, on_topic_changed, &change);
    kl_tree_diff(&change.before->configs, &image->configs, on_config_changed, &change);
    kl_image_release(change.before);
}
