/* The partition leader's part of share groups (KIP-932), like Kafka's SharePartitionManager: share
 * sessions, share fetches and acknowledgements.
 *
 * All of a group's state on this broker belongs to one processor loop, the one whose connection
 * first opened a session for the group. A request from another loop is passed there and back, but
 * the records are not: the connection's loop sends them from the page cache.
 * Threads: any processor loop, except where a function says otherwise. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "klamm/base/arena.h"
#include "klamm/coordinator/coordinator.h"
#include "klamm/protocol/messages/share_fetch.h"

struct kl_call;
struct kl_share_fetch;
struct kl_share_partition_manager;

/* Everything is retained until kl_share_partition_manager_free. */
struct kl_share_partition_manager_options {
    struct kl_coordinator_host host;
    struct kl_executors *executors;
    struct kl_persister *persister;
    struct kl_socket_server *socket_server; /* Takes the dead letters for this broker. */
};

/* Threads: any. */
struct kl_share_partition_manager *
kl_share_partition_manager_new(const struct kl_share_partition_manager_options *options);

/* Threads: the control loop. */
void kl_share_partition_manager_start(struct kl_share_partition_manager *manager);

/* Cancels the writes of dead letters. The rest of the state goes away afterwards, as the partitions
 * are removed and the connections close.
 * Threads: any thread other than a loop or an executor's, while the loops are still running. */
void kl_share_partition_manager_stop(struct kl_share_partition_manager *manager);

/* Threads: any, once the loops have been freed. */
void kl_share_partition_manager_free(struct kl_share_partition_manager *manager);

/* A ShareFetch request, or a ShareAcknowledge request in the same form. */
struct kl_share_fetch_options {
    const struct kl_share_fetch_request *request; /* Retained until on_done. */
    /* The request is a ShareAcknowledge, so it neither fetches nor changes the partitions of its
     * session. */
    bool is_acknowledge;
    /* A session that the request opens ends with this call's connection. The call's arena holds
     * the fetch and its response, and must not be used until on_done. */
    struct kl_call *call;
    size_t max_partitions; /* A session that would grow past this is closed. */

    /* Runs on the group's loop. */
    bool (*may_read)(void *arg, struct kl_str topic);

    /* Runs exactly once, on the calling loop, never inside kl_share_fetch_start, and may end the
     * call. The caller must still add the current leader to partitions with errors (KIP-951). */
    void (*on_done)(void *arg, struct kl_share_fetch_response *response);
    void *arg;
};

/* Applies the request's acknowledgements, waits until they are stored, and then acquires records.
 * The result is valid until on_done. */
struct kl_share_fetch *kl_share_fetch_start(struct kl_share_partition_manager *manager,
                                            const struct kl_share_fetch_options *options);

/* Call at most once, when the response will not be sent. The fetch stops waiting for records. */
void kl_share_fetch_abandon(struct kl_share_fetch *fetch);
