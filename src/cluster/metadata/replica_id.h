/* Decides whether the broker names itself when it fetches the metadata log.
 *
 * Kafka's leader takes any fetch that carries a voter's id as that voter's acknowledgement, but a
 * Klamm broker stores nothing. The broker of a split node has a voter's id, and so has a combined
 * node that was started among Kafka's voters by mistake. So the broker fetches with replica id -1,
 * and is not listed as an observer, until the leader of the epoch has shown that its id is safe.
 * Threads: the control loop. */
#pragma once

#include "klamm/metadata/image.h"
#include "klamm/net/client.h"
#include "klamm/protocol/messages/describe_quorum.h"

enum kl_replica_id_verdict {
    KL_REPLICA_ID_UNCHECKED,
    KL_REPLICA_ID_KLAMM_LEADER, /* The leader is Klamm's, and counts no fetch as a voter's. */
    KL_REPLICA_ID_OBSERVER,     /* Kafka's leader does not list the id among its voters. */
    KL_REPLICA_ID_UNSAFE,       /* Kafka's leader lists the id, or did not say. */
};

/* A zeroed struct is unchecked. */
struct kl_replica_id_check {
    int32_t epoch; /* The leader epoch for which the verdict holds. */
    enum kl_replica_id_verdict verdict;
};

/* Call it with a client that is connected to the leader of epoch. If it returns true, it has
 * filled in a DescribeQuorum request, in arena, whose response goes to the next function. */
bool kl_replica_id_check_begin(struct kl_replica_id_check *check, int32_t epoch,
                               const struct kl_client *leader, struct kl_arena *arena,
                               struct kl_client_request *request);
void kl_replica_id_check_end(struct kl_replica_id_check *check, int32_t node_id,
                             const struct kl_describe_quorum_response *response);

/* The replica id for a Fetch or FetchSnapshot request in epoch: node_id, or -1. */
int32_t kl_replica_id_for(const struct kl_replica_id_check *check, int32_t epoch, int32_t node_id,
                          const struct kl_image *image);
