/* Waits until the published image contains everything that the controller has committed so far,
 * so that a client can read its own write from this broker.
 * Threads: the control loop; any for new and free. */
#pragma once

#include "controller/channel.h"
#include "metadata/metadata_fetcher.h"

struct kl_metadata_sync;

/* Embedded in the caller's own state. */
struct kl_metadata_sync_wait {
    int64_t deadline_ms;
    /* Runs once: when the image has caught up, the deadline passes, or the client stops. */
    void (*on_done)(struct kl_metadata_sync_wait *wait);
    bool is_synced; /* Set before on_done if the image has caught up. */
    /* Private. */
    struct kl_list link;
    struct kl_timer timer;
    int64_t end_offset;
};

struct kl_metadata_sync *kl_metadata_sync_new(struct kl_cluster_context *context,
                                              struct kl_channel *channel,
                                              const struct kl_metadata_publisher *publisher,
                                              const struct kl_metadata_fetcher *fetcher);
void kl_metadata_sync_add(struct kl_metadata_sync *sync, struct kl_metadata_sync_wait *wait);
/* Call after each image is published. */
void kl_metadata_sync_on_image(struct kl_metadata_sync *sync);
void kl_metadata_sync_stop(struct kl_metadata_sync *sync);
void kl_metadata_sync_free(struct kl_metadata_sync *sync);
