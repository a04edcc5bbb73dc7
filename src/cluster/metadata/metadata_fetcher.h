/* Fetches the metadata log from the active controller as a Raft observer (KIP-595), and publishes
 * the committed records as images. The responses also keep the locator pointed at the leader.
 * Threads: the control loop; any for new and free. */
#pragma once

#include "controller/discovery.h"
#include "metadata/metadata_publisher.h"

struct kl_metadata_fetcher;

struct kl_metadata_fetcher_options {
    struct kl_locator *locator; /* Only the fetcher changes the locator. */
    struct kl_discovery *discovery;
    struct kl_metadata_publisher *publisher;
    /* The locator's target has responded as the leader, so other requests may be sent to it. */
    void (*on_leader_confirmed)(void *arg);
    /* Runs after each fetch that leaves the published image at the leader's high watermark. */
    void (*on_metadata_current)(void *arg);
    /* Until the broker is registered, a controller of another cluster is a fatal error. */
    bool (*is_registered)(void *arg);
    void *arg;
};

struct kl_metadata_fetcher *
kl_metadata_fetcher_new(struct kl_cluster_context *context,
                        const struct kl_metadata_fetcher_options *options);
void kl_metadata_fetcher_start(struct kl_metadata_fetcher *fetcher);
void kl_metadata_fetcher_stop(struct kl_metadata_fetcher *fetcher);
void kl_metadata_fetcher_free(struct kl_metadata_fetcher *fetcher);

/* Builds a Fetch request at the fetcher's log end offset. It has no replica id and no wait time,
 * so the controller responds at once with its leader and high watermark. */
void kl_metadata_fetcher_fill_fetch(const struct kl_metadata_fetcher *fetcher,
                                    struct kl_log_fetch *fetch);

/* If hint names another leader in a current epoch, cancels the request in flight and fetches from
 * that leader. A new epoch for the same leader only ends a back-off. */
void kl_metadata_fetcher_apply_hint(struct kl_metadata_fetcher *fetcher,
                                    const struct kl_controller_hint *hint);
