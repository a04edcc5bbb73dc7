/* Limits the CPU time and memory of server-side TLS handshakes. A handshake costs as much as a
 * hundred requests, so a processor spends only a slice of each loop iteration on handshakes. A
 * storm of reconnects then cannot starve established connections.
 *
 * A handshake in progress holds tens of KiB, which are charged to the memory budget. When a
 * processor's handshakes reach their share of the budget, new ones wait, and stalled ones are
 * closed.
 * Threads: the processor's loop. */
#pragma once

#include "klamm/base/list.h"
#include "klamm/base/loop.h"

struct kl_conn;

/* The handshake state of one connection. */
struct kl_tls_handshake {
    struct kl_list waiting_link;
    struct kl_list in_progress_link;
    int64_t started_ms;
    size_t charged_bytes;
};

struct kl_tls_handshake_queue {
    /* Handshakes that wait to read. Those in priority go before those in waiting, and do not
     * wait for memory. */
    struct kl_list priority;
    struct kl_list waiting;
    struct kl_list in_progress; /* Oldest first. */
    size_t charged_bytes;
    struct kl_timer timer;
    struct kl_conn *resumed; /* The queued connection that is being resumed right now. */
    int64_t iteration_ms;
    int64_t spent_ns; /* The time spent on handshakes in the iteration at iteration_ms. */
    int64_t read_began_ns;
};

void kl_tls_handshake_queue_init(struct kl_tls_handshake_queue *queue, struct kl_loop *loop);

/* Returns whether the connection may read handshake data now. If not, it is queued and resumed
 * later. */
bool kl_tls_handshake_begin_read(struct kl_conn *conn);

/* Removes the connection from the queues, and refunds its handshake memory. Does nothing if it
 * has no handshake in progress. */
void kl_tls_handshake_remove(struct kl_conn *conn);

/* Call it after the read, with the read's status. Returns that status, or KL_DENIED if the
 * client's certificate yields no valid principal. Once the handshake is complete, advances the
 * connection's authentication state and, without SASL, sets its principal. */
enum kl_status kl_tls_handshake_end_read(struct kl_conn *conn, enum kl_status status,
                                         struct kl_error *error);
