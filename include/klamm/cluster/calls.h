/* Sends requests from a broker to the active controller. A request is retried until its deadline
 * when the connection breaks or the response says NOT_CONTROLLER.
 * Threads: any loop. Each call completes exactly once, on the loop that made it, and never inside
 * the function that started it. Stopping the controller client completes the pending calls. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "klamm/base/slice.h"
#include "klamm/base/status.h"
#include "klamm/cluster/cluster.h"

struct kl_api_schema;

/* With KL_OK, response is the decoded body, valid during the callback. Otherwise response is NULL
 * and status is KL_TIMEOUT, KL_CLOSED, KL_LIMIT (too many requests are queued) or KL_UNSUPPORTED
 * (the controller lacks the API). After KL_TIMEOUT or KL_CLOSED the request may still have taken
 * effect. */
typedef void kl_cluster_reply_fn(void *arg, enum kl_status status, const void *response);

struct kl_cluster_call {
    const struct kl_api_schema *schema;
    /* The request and everything it points to must stay valid until on_reply. It is encoded again
     * for each attempt, at the highest version that both sides support. */
    const void *request;
    int64_t timeout_ms; /* INT64_MAX for no deadline. */
    kl_cluster_reply_fn *on_reply;
    void *arg;
};

/* Copies call. AlterPartition and AllocateProducerIds have a channel of their own, so they never
 * queue behind other requests. */
void kl_cluster_send(struct kl_cluster *cluster, const struct kl_cluster_call *call);

/* A client's request, forwarded for the controller to authorise and handle (KIP-590). */
struct kl_cluster_forward {
    struct kl_bytes request; /* Header and body, without the size in front. */
    struct kl_str principal_type;
    struct kl_str principal_name;
    bool token_authenticated;
    struct kl_bytes client_address; /* 4 or 16 bytes. */
    int64_t timeout_ms;

    /* With KL_OK, response is the response for the client, with its header but without the size
     * prefix, valid during the callback. KL_UNSUPPORTED means that the controller lacks the
     * request's version, and the client must be disconnected. KL_DENIED means that this broker is
     * not authorised to forward. KL_INVALID is any other Envelope error. The other statuses are as
     * for kl_cluster_reply_fn. */
    void (*on_reply)(void *arg, enum kl_status status, struct kl_bytes response);
    void *arg;
};

/* Copies forward and its slices into an Envelope request. on_reply is delayed, for at most a
 * second, until this broker has published an image with everything that the controller had
 * committed, so that the client can read its own write here. */
void kl_cluster_forward(struct kl_cluster *cluster, const struct kl_cluster_forward *forward);

/* Waits until the published image has everything that the controller had committed before this
 * call. is_synced is false if that could not be confirmed within 30 seconds. */
void kl_cluster_sync_image(struct kl_cluster *cluster, void (*on_done)(void *arg, bool is_synced),
                           void *arg);

struct kl_topic_setting {
    const char *name;
    const char *value;
};

/* A topic that the broker creates on its own behalf: an internal topic, or one that a client
 * requested metadata for and is allowed to auto-create. */
struct kl_topic_creation {
    struct kl_str name;
    int32_t partition_count;    /* -1 for the controller's default. */
    int16_t replication_factor; /* -1 for the controller's default. */
    const struct kl_topic_setting *settings;
    size_t setting_count;

    /* May be NULL. error is an enum kl_wire_error: KL_WIRE_NONE once the topic is in the published
     * image, whoever created it; otherwise the controller's error, or REQUEST_TIMED_OUT. */
    void (*on_done)(void *arg, int16_t error);
    void *arg;
};

/* Copies creation. Concurrent creations are batched into one CreateTopics request, in which each
 * name appears once. Errors are logged at a limited rate. While 10,000 creations are pending,
 * further ones fail at once with REQUEST_TIMED_OUT. */
void kl_cluster_create_topic(struct kl_cluster *cluster, const struct kl_topic_creation *creation);

/* Allocates a producer id from the current block, and prefetches the next block before the current
 * one runs out. Returns false if no id is available: use kl_cluster_await_producer_id then.
 * Threads: any. */
bool kl_cluster_take_producer_id(struct kl_cluster *cluster, int64_t *producer_id);

/* Like kl_cluster_take_producer_id, but waits for a block. producer_id is -1 after a timeout;
 * respond to the client with COORDINATOR_LOAD_IN_PROGRESS then. */
void kl_cluster_await_producer_id(struct kl_cluster *cluster, int64_t timeout_ms,
                                  void (*on_done)(void *arg, int64_t producer_id), void *arg);
