/* Holds the broker's current metadata image, and announces each new image to the subscribers.
 * Threads: the control loop, except where a function says otherwise. */
#pragma once

#include "klamm/cluster/cluster.h"
#include "klamm/metadata/image.h"

struct kl_metadata_publisher;

/* Starts with an empty image. on_published runs after the subscribers have seen each new image.
 * Threads: any. */
struct kl_metadata_publisher *kl_metadata_publisher_new(void (*on_published)(void *arg), void *arg);
void kl_metadata_publisher_free(struct kl_metadata_publisher *publisher);

/* Retains image. Does nothing unless its offset is higher than that of the current image. */
void kl_metadata_publisher_publish(struct kl_metadata_publisher *publisher,
                                   const struct kl_image *image);

/* The current image, borrowed until the next one is published. */
const struct kl_image *kl_metadata_publisher_image(const struct kl_metadata_publisher *publisher);

/* Implements kl_cluster_images. Threads: any. */
struct kl_rcu_pointer *kl_metadata_publisher_images(const struct kl_metadata_publisher *publisher);

/* Implements kl_cluster_subscribe. */
void kl_metadata_publisher_subscribe(struct kl_metadata_publisher *publisher,
                                     struct kl_cluster_subscriber *subscriber);
