/* The fields of a processor, for the files of this folder.
 * Threads: the processor's loop, except where a field says otherwise. */
#pragma once

#include "connection/input.h"
#include "connection/processor.h"
#include "connection/tls_handshake.h"

enum kl_processor_state {
    KL_PROCESSOR_RUNNING,
    KL_PROCESSOR_DRAINING, /* Each connection closes as soon as it has no request in progress. */
    KL_PROCESSOR_STOPPED,
};

/* The connections of one listener on one processor. */
struct kl_conn_set {
    struct kl_list link;
    struct kl_processor *processor;
    const struct kl_listener_policy *listener_policy; /* Points into the processor's policy. */
    struct kl_list conns;                             /* Least recently used first. */
    struct kl_timer idle_timer;
};

struct kl_processor {
    struct kl_socket_server *server;
    struct kl_loop *loop;
    atomic_size_t load; /* See kl_processor_load. Threads: any. */

    struct kl_socket_policy *policy;
    struct kl_list conn_sets;
    struct kl_shared_read_buffer shared_buffer;
    struct kl_list spare_calls;
    size_t spare_call_count;

    /* The connection that was active last, which is only compared, and may have been freed. */
    const void *latest_conn;
    int64_t latest_active_ns;
    int64_t others_active_ns; /* The last activity of any other connection. */

    struct kl_new_conn_queue *new_conns;
    struct kl_tls_handshake_queue tls_handshakes;

    struct kl_conn_move *move; /* NULL unless connections are being moved from here. */

    enum kl_processor_state state;
    struct kl_timer drain_timer;
};

/* Finds or creates the listener's set. The processor's policy must have the listener. */
struct kl_conn_set *kl_processor_conn_set(struct kl_processor *processor,
                                          const struct kl_listener *listener);

/* Decrements the load after a connection has closed or moved, and ends draining if none is left. */
void kl_processor_remove_load(struct kl_processor *processor);

static inline struct kl_conn_set *kl_conn_set_of(struct kl_list *link)
{
    return KL_CONTAINER_OF(link, struct kl_conn_set, link);
}
