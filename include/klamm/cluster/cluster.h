/* The controller client: a broker's connection to the active controller, which may be Klamm's or
 * Apache Kafka's. It replays the metadata log into an image, registers the broker and sends
 * heartbeats. klamm/cluster/calls.h sends requests through the client, and
 * klamm/cluster/lifecycle.h starts and stops it. Threads: the control loop, except where a function
 * says otherwise. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "klamm/base/list.h"
#include "klamm/base/rcu.h"
#include "klamm/base/uuid.h"

struct kl_cluster;
struct kl_image;

/* The RCU pointer to the current struct kl_image, which is empty until the first records arrive.
 * The pointer is valid until kl_cluster_free.
 * Threads: any. */
struct kl_rcu_pointer *kl_cluster_images(const struct kl_cluster *cluster);

/* Embedded in a component that reacts to metadata changes. */
struct kl_cluster_subscriber {
    /* Runs on the control loop right after new_image was published. Both images are borrowed for
     * the call. One call may cover many records, or a whole snapshot. */
    void (*on_image)(struct kl_cluster_subscriber *subscriber, const struct kl_image *old_image,
                     const struct kl_image *new_image);

    /* If true, on_image runs just before publication instead. Use this for state that must be ready
     * by the time other loops see the image. */
    bool is_early;

    struct kl_list link; /* Private. */
};

/* Subscribers are called in the order in which they subscribed. This function calls on_image once
 * itself, with an empty old image and the current image. Subscribe after on_caught_up to skip the
 * history: an older image may lack topics that exist, or show outdated leaders. */
void kl_cluster_subscribe(struct kl_cluster *cluster, struct kl_cluster_subscriber *subscriber);

/* Does nothing if the subscriber is zeroed or has already unsubscribed. */
void kl_cluster_unsubscribe(struct kl_cluster_subscriber *subscriber);

/* The broker epoch, or -1 until this process has registered. Threads: any. */
int64_t kl_cluster_broker_epoch(const struct kl_cluster *cluster);

/* The cluster id as a C string, or NULL until it is known. It never changes afterwards.
 * Threads: any. */
const char *kl_cluster_id(const struct kl_cluster *cluster);

/* The time since the last successful heartbeat response; INT64_MAX if there has been none. A leader
 * that hears from neither the controller nor its followers should redirect its clients.
 * Threads: any. */
int64_t kl_cluster_heartbeat_age_ms(const struct kl_cluster *cluster);

/* Whether no heartbeat has succeeded for broker.session.timeout.ms. It stays true for one more
 * session timeout after heartbeats resume, because a heartbeat response may arrive before the
 * metadata records that the broker missed.
 * Threads: any loop. */
bool kl_cluster_may_be_fenced(const struct kl_cluster *cluster);

/* Tells the controller, at once and in every later heartbeat, that a log directory has failed.
 * Threads: any. */
void kl_cluster_report_failed_dir(struct kl_cluster *cluster, struct kl_uuid directory_id);

/* Whether the controller that answered the last heartbeat has the balancer. True before the first.
 * Threads: any. */
bool kl_cluster_controller_has_balancer(const struct kl_cluster *cluster);

/* Sets the function that is called after each heartbeat response that asks for a ReportLoad. NULL
 * removes it. Retains arg. */
void kl_cluster_on_load_report_wanted(struct kl_cluster *cluster,
                                      void (*on_wanted)(void *arg, int64_t report_id), void *arg);
