/* A controller channel: sends requests to the active controller in arrival order, and retries each
 * after a failure. A channel has up to four connections with one request in flight on each, so a
 * slow response does not delay the other requests.
 * Threads: the control loop. */
#pragma once

#include "context.h"
#include "klamm/base/list.h"
#include "klamm/base/loop.h"
#include "klamm/net/client.h"

#define KL_CHANNEL_MAX_CONNECTIONS 4

struct kl_channel;

/* Embedded in the sender's own state. It may be reused once on_done runs. */
struct kl_controller_request {
    const struct kl_api_schema *api;
    struct kl_versions versions;
    /* Encoded again for each attempt, so a retry includes later changes. */
    const void *request;
    int64_t deadline_ms;

    /* status is as for kl_cluster_reply_fn, and reply is NULL unless it is KL_OK. */
    void (*on_done)(struct kl_controller_request *pending, enum kl_status status,
                    struct kl_reply *reply);

    /* Private. */
    struct kl_channel *channel;
    struct kl_list link;
    struct kl_timer timer;
    enum kl_status failure;
};

struct kl_channel_options {
    const char *purpose; /* Part of the client id. */
    size_t connection_count;
    int64_t attempt_timeout_ms;
};

/* Copies options. Threads: any. */
struct kl_channel *kl_channel_new(struct kl_cluster_context *context,
                                  const struct kl_locator *locator,
                                  const struct kl_channel_options *options);
/* Threads: any. */
void kl_channel_free(struct kl_channel *channel);

/* Queues a request. on_done never runs inside this call. The client must not have stopped. */
void kl_channel_send(struct kl_channel *channel, struct kl_controller_request *pending);

/* Call when the locator has confirmed a leader. Reconnects if the target has changed, and sends the
 * queued requests. */
void kl_channel_resume(struct kl_channel *channel);

/* Call when the client has stopped. Every request completes with KL_CLOSED before the loop next
 * sleeps. */
void kl_channel_close(struct kl_channel *channel);
