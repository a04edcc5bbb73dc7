/* Everything with which a node observes itself and its cluster: the health checks, the lag
 * measurements, the reports for other nodes' status pages, and the HTTP listener.
 * Threads: the main thread. */
#pragma once

#include "klamm/api/services.h"
#include "klamm/base/loop.h"
#include "klamm/config/node.h"

struct kl_monitoring;

struct kl_monitoring_options {
    struct kl_services *services; /* Gets the handlers of DescribeNode and RelayOverview. */
    const struct kl_node_config *node;
    struct kl_loop *control;

    /* As in kl_node_health_options. Threads: any. */
    const char *(*why_starting)(void *arg);
    void *arg;
};

/* Call it when the roles have been opened, and before they start. Sets *monitoring even if the HTTP
 * listener cannot be opened. */
KL_MUST_USE enum kl_status kl_monitoring_open(const struct kl_monitoring_options *options,
                                              struct kl_monitoring **monitoring,
                                              struct kl_error *error);

/* Call it when the roles have started. */
void kl_monitoring_start(struct kl_monitoring *monitoring);

/* Call it before the roles stop. Accepts NULL. */
void kl_monitoring_stop(struct kl_monitoring *monitoring);

/* Call it once the loops have stopped and their pending completions have run. Accepts NULL. */
void kl_monitoring_free(struct kl_monitoring *monitoring);
