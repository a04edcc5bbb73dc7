/* Carries errands to the active controller, in order of arrival and again after each failure.
 * A channel has a few connections with one errand on each, so a slow answer delays no other.
 * Threads: the control loop. */
#pragma once

#include "klamm/base/list.h"
#include "klamm/base/loop.h"
#include "klamm/net/client.h"

#define KL_CHANNEL_MAX_LANES 4

struct kl_cluster;

/* Embedded in whoever sends it, and idle again once on_done runs. */
struct kl_controller_request {
    const struct kl_api_schema *api;
    struct kl_versions versions;
    const void *request; /* Encoded at each attempt, so changes in between take effect. */
    int64_t deadline_ms;

    /* status is as for kl_cluster_reply_fn, and reply is NULL unless it is KL_OK. */
    void (*on_done)(struct kl_controller_request *errand, enum kl_status status,
                    struct kl_reply *reply);

    /* Private. */
    struct kl_channel *channel;
    struct kl_list link;
    struct kl_timer timer;
    enum kl_status failure;
};

struct kl_channel_connection {
    struct kl_channel *channel;
    struct kl_client *client;
    struct kl_controller_request *errand;
};

struct kl_channel {
    struct kl_cluster *cluster;
    const char *purpose; /* Part of the client id. */
    int64_t attempt_timeout_ms;
    size_t lane_count;

    /* Private. */
    struct kl_channel_connection lanes[KL_CHANNEL_MAX_LANES];
    uint64_t generation; /* The locator's, when the lanes were last aimed. */
    struct kl_list queue;
    size_t queued_count;
    struct kl_timer pause;
    int64_t backoff_ms;
};

/* The first four fields are set. Threads: any. */
void kl_channel_init(struct kl_channel *channel);

/* on_done never runs inside this call. The cluster must not have stopped. */
void kl_channel_send(struct kl_channel *channel, struct kl_controller_request *errand);

/* The locator has confirmed a leader. */
void kl_channel_resume(struct kl_channel *channel);

/* The cluster has stopped. Every errand ends with KL_CLOSED, before the loop next sleeps. */
void kl_channel_close(struct kl_channel *channel);
