/* Requests from a broker to the active controller. A call finds the controller, and is sent again
 * when the connection breaks or the answer says NOT_CONTROLLER, until its deadline.
 * Threads: any loop. Each call completes exactly once, on the loop that made it, and never inside
 * the function that started it. Stopping the cluster completes what is pending. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "klamm/base/slice.h"
#include "klamm/base/status.h"
#include "klamm/cluster/cluster.h"

struct kl_api_schema;

/* status is KL_OK, and response is the decoded body, borrowed for the call; or response is NULL
 * and status is KL_TIMEOUT, KL_CLOSED, KL_LIMIT (too many calls are waiting) or KL_UNSUPPORTED
 * (the controller lacks the API). After the first two the request may still have taken effect. */
typedef void kl_cluster_reply_fn(void *arg, enum kl_status status, const void *response);

struct kl_cluster_call {
    const struct kl_api_schema *schema;
    /* Retained, with all that it points to, until on_reply: it is encoded for each attempt, at
     * the highest version that both sides know. */
    const void *request;
    int64_t timeout_ms; /* INT64_MAX for no deadline. */
    kl_cluster_reply_fn *on_reply;
    void *arg;
};

/* Copies call. AlterPartition and AllocateProducerIds never wait behind other requests. */
void kl_cluster_send(struct kl_cluster *cluster, const struct kl_cluster_call *call);

/* A client's request, for the controller to authorise and answer. */
struct kl_cluster_forward {
    struct kl_bytes request; /* Header and body, without the size in front. */
    struct kl_str principal_type;
    struct kl_str principal_name;
    bool token_authenticated;
    struct kl_bytes client_address; /* 4 or 16 bytes. */
    int64_t timeout_ms;

    /* With KL_OK, response is the client's reply, header included and size not, borrowed for the
     * call. KL_UNSUPPORTED means that the controller lacks that version, and the client must be
     * disconnected; KL_DENIED that this broker may not forward; KL_INVALID any other refusal of
     * the envelope. The rest are as for kl_cluster_reply_fn. */
    void (*on_reply)(void *arg, enum kl_status status, struct kl_bytes response);
    void *arg;
};

/* Copies forward and its slices into an Envelope. The reply is held back, for a second at most,
 * until the subscribers have been given an image with all that the controller had committed by
 * then, so that the client can read its own write on this broker. */
void kl_cluster_forward(struct kl_cluster *cluster, const struct kl_cluster_forward *forward);

struct kl_topic_setting {
    const char *name;
    const char *value;
};

/* A topic that the broker creates in its own name: an internal one, or one that a client asked
 * about and may create. */
struct kl_topic_creation {
    struct kl_str name;
    int32_t partition_count;    /* -1 for the controller's default. */
    int16_t replication_factor; /* Likewise. */
    const struct kl_topic_setting *settings;
    size_t setting_count;

    /* May be NULL. error is an enum kl_wire_error: none once the topic is in the published image,
     * whoever created it; else the controller's refusal, or REQUEST_TIMED_OUT. */
    void (*on_done)(void *arg, int16_t error);
    void *arg;
};

/* Copies order. Orders for one name share one request, and orders made together share one too.
 * A refusal is logged, at a limited rate. While 10,000 orders wait, more time out at once. */
void kl_cluster_create_topic(struct kl_cluster *cluster, const struct kl_topic_creation *creation);

/* Takes an id from the block at hand, and fetches the next block before that runs out. False if
 * there is none just now: use kl_cluster_await_producer_id. Threads: any. */
bool kl_cluster_take_producer_id(struct kl_cluster *cluster, int64_t *producer_id);

/* Like kl_cluster_take_producer_id, waiting for a block. producer_id is -1 if none came in time;
 * answer COORDINATOR_LOAD_IN_PROGRESS then. */
void kl_cluster_await_producer_id(struct kl_cluster *cluster, int64_t timeout_ms,
                                  void (*on_done)(void *arg, int64_t producer_id), void *arg);
