/* What every part of the controller client is given: the settings, the cluster id, and whether the
 * client has stopped or failed. The context refers to none of the parts. Threads: the control loop,
 * except for the atomic fields and the fields that never change. */
#pragma once

#include <stdatomic.h>

#include "controller/locator.h"
#include "klamm/base/alloc.h"
#include "klamm/base/latch.h"
#include "klamm/cluster/lifecycle.h"
#include "klamm/config/config.h"
#include "klamm/net/client.h"

struct kl_cluster_context {
    /* These fields never change once the client has started. */
    struct kl_cluster_options options;
    struct kl_config *static_config; /* The settings at startup. */
    const struct kl_node_config *node;
    int64_t request_timeout_ms;
    struct kl_socket_server *broker_net;
    struct kl_socket_server *controller_net;

    _Atomic(char *) cluster_id; /* NULL until the metadata fetcher sets it, once. */
    atomic_bool is_stopped;     /* Set before the stop function of any part is called. */
    bool has_failed;
    size_t work_count;     /* Requests and worker jobs whose callbacks have yet to run. */
    struct kl_latch *idle; /* Set by kl_cluster_stop, and opened when work_count is zero. */
};

/* context must be zeroed. Threads: any. */
void kl_cluster_context_init(struct kl_cluster_context *context,
                             const struct kl_cluster_options *options);
void kl_cluster_context_fini(struct kl_cluster_context *context);

/* Creates a client for the locator's current target. purpose becomes part of the client id. */
struct kl_client *kl_cluster_context_connect(struct kl_cluster_context *context,
                                             const struct kl_locator *locator, const char *purpose);
/* Creates a client for the controller at address. */
struct kl_client *kl_cluster_context_connect_to(struct kl_cluster_context *context,
                                                const struct kl_host_port *address,
                                                const char *purpose);

/* Returns the delay before the next retry, and advances the back-off state in *backoff_ms. */
int64_t kl_cluster_context_backoff_ms(const struct kl_cluster_context *context,
                                      int64_t *backoff_ms);

/* Call these around each request and worker job, so that kl_cluster_stop waits for its callback. */
void kl_cluster_context_begin_work(struct kl_cluster_context *context);
void kl_cluster_context_end_work(struct kl_cluster_context *context);

/* Reports a fatal error through options.on_failed. Only the first error is reported. */
void kl_cluster_context_fail(struct kl_cluster_context *context, const char *format, ...)
    KL_PRINTF(2, 3);
