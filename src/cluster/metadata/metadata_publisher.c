/* Publishes each new metadata image to the other threads and to the subscribers. */
#include "metadata/metadata_publisher.h"

#include "klamm/base/alloc.h"
#include "klamm/base/clock.h"
#include "klamm/metrics/metrics.h"

KL_METRIC(offset_gauge, "klamm_cluster_metadata_offset", KL_GAUGE,
          .help = "The offset of the last metadata record that this broker has applied.");
KL_METRIC(publish_seconds, "klamm_cluster_metadata_publish_seconds", KL_HISTOGRAM,
          .buckets = &kl_latency_buckets, .per_unit = KL_FROM_NS,
          .help = "Time that the broker's parts took to act on a new metadata image.");

struct kl_metadata_publisher {
    struct kl_rcu_pointer *images;
    const struct kl_image *image;
    struct kl_list subscribers;
    void (*on_published)(void *arg);
    void *arg;
};

struct kl_metadata_publisher *kl_metadata_publisher_new(void (*on_published)(void *arg), void *arg)
{
    struct kl_metadata_publisher *publisher = KL_NEW(struct kl_metadata_publisher);
    publisher->images = kl_image_rcu_new();
    publisher->image = kl_rcu_acquire(publisher->images);
    publisher->on_published = on_published;
    publisher->arg = arg;
    kl_list_init(&publisher->subscribers);
    return publisher;
}

void kl_metadata_publisher_free(struct kl_metadata_publisher *publisher)
{
    kl_image_release(publisher->image);
    kl_rcu_free(publisher->images);
    free(publisher);
}

const struct kl_image *kl_metadata_publisher_image(const struct kl_metadata_publisher *publisher)
{
    return publisher->image;
}

struct kl_rcu_pointer *kl_metadata_publisher_images(const struct kl_metadata_publisher *publisher)
{
    return publisher->images;
}

static void notify_subscribers(struct kl_metadata_publisher *publisher,
                               const struct kl_image *old_image, const struct kl_image *new_image,
                               bool is_early)
{
    KL_LIST_EACH(link, &publisher->subscribers) {
        struct kl_cluster_subscriber *subscriber =
            KL_CONTAINER_OF(link, struct kl_cluster_subscriber, link);
        if (subscriber->is_early == is_early) {
            subscriber->on_image(subscriber, old_image, new_image);
        }
    }
}

void kl_metadata_publisher_publish(struct kl_metadata_publisher *publisher,
                                   const struct kl_image *image)
{
    const struct kl_image *old_image = publisher->image;
    if (image->offset <= old_image->offset) {
        return;
    }
    const int64_t started_ns = kl_monotonic_ns();
    notify_subscribers(publisher, old_image, image, true);
    publisher->image = kl_image_retain(image);
    kl_rcu_publish(publisher->images, (void *)kl_image_retain(image));
    notify_subscribers(publisher, old_image, image, false);
    kl_image_release(old_image);
    kl_series_set(kl_metric_series(&offset_gauge), image->offset);
    kl_series_observe(kl_metric_series(&publish_seconds), kl_monotonic_ns() - started_ns);

    publisher->on_published(publisher->arg);
}

void kl_metadata_publisher_subscribe(struct kl_metadata_publisher *publisher,
                                     struct kl_cluster_subscriber *subscriber)
{
    kl_list_push_back(&publisher->subscribers, &subscriber->link);
    const struct kl_image *empty = kl_image_new_empty();
    subscriber->on_image(subscriber, empty, publisher->image);
    kl_image_release(empty);
}
