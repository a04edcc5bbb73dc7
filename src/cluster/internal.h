/* What the parts of the link share.
 * Threads: the control loop, except for the atomic fields and those that never change. */
#pragma once

#include <stdatomic.h>

#include "controller/channel.h"
#include "controller/locator.h"
#include "controller/log_fetch.h"
#include "klamm/base/latch.h"
#include "klamm/base/vec.h"
#include "klamm/cluster/lifecycle.h"
#include "klamm/config/config.h"
#include "klamm/metadata/image.h"
#include "klamm/metrics/metrics.h"

enum kl_channel_use {
    KL_CHANNEL_LEASE,
    KL_CHANNEL_PROBE,
    KL_CHANNEL_URGENT,
    KL_CHANNEL_ADMIN,
    KL_CHANNEL_COUNT,
};

struct kl_cluster {
    /* These never change once the link has started. */
    struct kl_cluster_options options;
    struct kl_config *first_config; /* For the settings that are static. */
    const struct kl_node_config *node;
    int64_t request_timeout_ms;
    struct kl_socket_server *broker_net;
    struct kl_socket_server *controller_net;
    struct kl_rcu_pointer *images;
    struct kl_metadata_fetcher *follower;
    struct kl_scout *scout;
    struct kl_lease *lease;
    struct kl_sync *sync;
    struct kl_topic_maker *topic_maker;
    struct kl_id_supply *id_supply;

    _Atomic(char *) id;
    _Atomic int64_t broker_epoch;
    _Atomic int64_t answered_at_ms;   /* INT64_MIN before the first heartbeat. */
    _Atomic int64_t suspect_until_ms; /* See kl_cluster_may_be_fenced. */
    atomic_bool is_stopped;

    struct kl_locator locator;
    struct kl_channel channels[KL_CHANNEL_COUNT];
    const struct kl_image *image;
    struct kl_list subscribers;
    bool has_failed;

    size_t work_count;     /* Requests and jobs that will call back. */
    struct kl_latch *idle; /* Opened once there are none, while kl_cluster_stop waits. */
};

/* A client for the locator's target, or for another node's address. */
struct kl_client *kl_cluster_connect(struct kl_cluster *cluster, const char *purpose);
struct kl_client *kl_cluster_connect_to(struct kl_cluster *cluster,
                                        const struct kl_host_port *address, const char *purpose);

/* The pause after one more failure, which it counts. */
int64_t kl_cluster_backoff_ms(const struct kl_cluster *cluster, int64_t *backoff_ms);

void kl_cluster_begin_work(struct kl_cluster *cluster);
void kl_cluster_end_work(struct kl_cluster *cluster);

/* A controller has answered a heartbeat. */
void kl_cluster_note_answer(struct kl_cluster *cluster);

void kl_cluster_publish(struct kl_cluster *cluster, const struct kl_image *image);
void kl_cluster_fail(struct kl_cluster *cluster, const char *format, ...) KL_PRINTF(2, 3);

/* A call's way from the loop that made it to the control loop and back. Embedded in the call. */
struct kl_trip {
    struct kl_cluster *cluster;
    void (*on_control)(struct kl_trip *trip); /* Left out once the cluster has stopped. */
    void (*on_home)(struct kl_trip *trip);

    /* Private. */
    struct kl_loop *home;
    struct kl_task task;
};

/* Threads: any loop. */
void kl_trip_start(struct kl_trip *trip);
void kl_trip_return(struct kl_trip *trip);

/* The parts. Each new and free may run on any thread, and each stop follows is_stopped. */

/* follower.c: follows the metadata log, and with it the leader. */
struct kl_metadata_fetcher *kl_metadata_fetcher_new(struct kl_cluster *cluster);
void kl_metadata_fetcher_start(struct kl_metadata_fetcher *follower);
void kl_metadata_fetcher_stop(struct kl_metadata_fetcher *follower);
void kl_metadata_fetcher_free(struct kl_metadata_fetcher *follower);

/* Makes fetch ask, anonymously and without waiting, for what follows the follower's log. */
void kl_metadata_fetcher_fill_fetch(const struct kl_metadata_fetcher *follower,
                                    struct kl_log_fetch *fetch);

/* Abandons the request that is on its way, if the hint shows that another node leads. */
void kl_metadata_fetcher_turn_to(struct kl_metadata_fetcher *follower,
                                 const struct kl_controller_hint *hint);

/* scout.c: while it is out, it tells the follower whom the controllers name as their leader. */
struct kl_scout *kl_scout_new(struct kl_cluster *cluster);
void kl_scout_send_out(struct kl_scout *scout, int64_t delay_ms);
void kl_scout_recall(struct kl_scout *scout);
void kl_scout_keep_out(struct kl_scout *scout); /* From now on, whoever recalls it. */
void kl_scout_stop(struct kl_scout *scout);
void kl_scout_free(struct kl_scout *scout);

/* Whether so many controllers refuse connections that none can lead. */
bool kl_scout_finds_quorum_down(const struct kl_scout *scout);

/* lease.c: registration and heartbeats. */
struct kl_lease *kl_lease_new(struct kl_cluster *cluster);
void kl_lease_begin(struct kl_lease *lease); /* The image is current; harmless to repeat. */
void kl_lease_on_image(struct kl_lease *lease);
void kl_lease_stop(struct kl_lease *lease);
void kl_lease_free(struct kl_lease *lease);

/* sync.c: waits for the image to catch up with the controller. */
struct kl_sync_wait {
    int64_t deadline_ms;
    void (*on_done)(struct kl_sync_wait *wait); /* Also at the deadline, or at a stop. */

    /* Private. */
    struct kl_list link;
    struct kl_timer timer;
    int64_t end_offset;
};

struct kl_sync *kl_sync_new(struct kl_cluster *cluster);
void kl_sync_add(struct kl_sync *sync, struct kl_sync_wait *wait);
void kl_sync_on_image(struct kl_sync *sync);
void kl_sync_stop(struct kl_sync *sync);
void kl_sync_free(struct kl_sync *sync);

/* topic_maker.c, whose orders end with its errand or its wait. */
struct kl_topic_maker *kl_topic_maker_new(struct kl_cluster *cluster);
void kl_topic_maker_stop(struct kl_topic_maker *maker);
void kl_topic_maker_free(struct kl_topic_maker *maker);

/* id_supply.c: producer ids. */
struct kl_id_supply *kl_id_supply_new(struct kl_cluster *cluster);
void kl_id_supply_refill(struct kl_id_supply *supply);
void kl_id_supply_stop(struct kl_id_supply *supply);
void kl_id_supply_free(struct kl_id_supply *supply);
