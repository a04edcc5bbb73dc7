/* TLS handshakes take turns. One costs as much as a hundred requests, so a processor spends only
 * a slice of each pass on them, and a storm of reconnects cannot starve its other connections.
 *
 * One that has begun holds tens of KiB, which are charged to the budget. When a processor's have
 * its share of that, new ones wait, and those that have been stalling make room.
 * Threads: the processor's loop. */
#pragma once

#include "klamm/base/list.h"
#include "klamm/base/loop.h"

struct kl_conn;

/* A connection's part. */
struct kl_tls_handshake {
    struct kl_list waiting_link;
    struct kl_list in_progress_link;
    int64_t started_ms;
    size_t charged_bytes;
};

struct kl_tls_handshake_queue {
    struct kl_list priority; /* Both wait for a turn. */
    struct kl_list waiting;
    struct kl_list in_progress; /* Oldest first. */
    size_t charged_bytes;
    struct kl_timer timer;
    struct kl_conn *resumed; /* Whose turn it is, having waited. */
    int64_t iteration_ms;
    int64_t spent_ns; /* In that pass. */
    int64_t read_began_ns;
};

void kl_tls_handshake_queue_init(struct kl_tls_handshake_queue *queue, struct kl_loop *loop);

/* Whether the connection may read now. If not, it is queued, and made to read in its turn. */
bool kl_tls_handshake_begin_read(struct kl_conn *conn);

/* For a connection that closes. Harmless if it has no handshake under way. */
void kl_tls_handshake_remove(struct kl_conn *conn);

/* Follows the read, and returns its status or a failure of its own. A handshake that is through
 * gives the connection its principal. */
enum kl_status kl_tls_handshake_end_read(struct kl_conn *conn, enum kl_status status,
                                         struct kl_error *error);
