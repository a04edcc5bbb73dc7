/* The broker's link to the active controller, which may be Klamm's or Apache Kafka's: the link
 * follows the metadata log into an image, registers the broker and keeps its lease.
 * klamm/cluster/calls.h sends requests over the link, and klamm/cluster/lifecycle.h runs it.
 * Threads: the control loop, except where a function says otherwise. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "klamm/base/list.h"
#include "klamm/base/rcu.h"
#include "klamm/base/uuid.h"

struct kl_cluster;
struct kl_image;

/* Publishes a struct kl_image, which is empty until the first records arrive. The cell lasts as
 * long as the cluster. Threads: any. */
struct kl_rcu_pointer *kl_cluster_images(const struct kl_cluster *cluster);

/* Embedded in whoever acts on changes of metadata. */
struct kl_cluster_subscriber {
    /* Runs on the control loop right after new_image was published. Both images are borrowed for
     * the call. One call may cover many records, or a whole snapshot. */
    void (*on_image)(struct kl_cluster_subscriber *subscriber, const struct kl_image *old_image,
                     const struct kl_image *new_image);

    /* Runs on_image just before publication instead, for state that must be in place by the time
     * that other loops see the image. */
    bool is_early;

    struct kl_list link; /* Private. */
};

/* Subscribers are called in the order in which they subscribed. The first call, made inside this
 * one, leads from an empty image to the current one. Subscribe once on_caught_up has run to be
 * spared the history: an older image may lack topics that exist, or show leaderships long lost. */
void kl_cluster_subscribe(struct kl_cluster *cluster, struct kl_cluster_subscriber *subscriber);

/* Harmless on a subscriber that is zeroed or has unsubscribed. */
void kl_cluster_unsubscribe(struct kl_cluster_subscriber *subscriber);

/* The epoch of this process's registration, or -1 before it. Threads: any. */
int64_t kl_cluster_broker_epoch(const struct kl_cluster *cluster);

/* Terminated, or NULL until it is known; then it never changes. Threads: any. */
const char *kl_cluster_id(const struct kl_cluster *cluster);

/* How long ago a controller last answered a heartbeat; INT64_MAX if none has. A leader that hears
 * from neither the controller nor its followers should send its clients away. Threads: any. */
int64_t kl_cluster_silence_ms(const struct kl_cluster *cluster);

/* Whether that silence has outlasted a session. It stays true for another session afterwards, since
 * a heartbeat's answer may overtake the metadata that tells what was missed. Threads: any loop. */
bool kl_cluster_may_be_fenced(const struct kl_cluster *cluster);

/* Tells the controller, at once and in every later heartbeat, that a log directory has failed.
 * Threads: any. */
void kl_cluster_report_failed_dir(struct kl_cluster *cluster, struct kl_uuid directory_id);
