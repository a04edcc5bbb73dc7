/* Declares what the persister's files share. persister.c routes and retries calls, and
 * batcher.c sends them to other brokers.
 * Threads: a kl_persister_loop belongs to its loop; the rest is immutable. */
#pragma once

#include "klamm/base/map.h"
#include "klamm/coordinator/broker_clients.h"
#include "klamm/share/persister.h"

/* A partition as a map key. */
struct kl_persister_partition {
    struct kl_uuid topic_id;
    int32_t index;
};

struct kl_persister_loop {
    struct kl_persister *persister;
    struct kl_loop *loop; /* NULL in an entry that belongs to no processor. */
    bool is_stopped;
    bool is_creating_topic;
    struct kl_list backing_off; /* The calls that wait to be retried. */
    struct kl_map batchers;     /* By broker id. */
};

struct kl_persister {
    int32_t node_id;
    struct kl_rcu_pointer *images;
    struct kl_replica_manager *replicas;
    struct kl_share_coordinator *coordinator;
    struct kl_broker_clients *clients;
    struct kl_persister_loop per_loop[KL_MAX_LOOPS]; /* By kl_loop_index. */
};

/* Ends one attempt of the call, whose request has its outcome. Retries the call or completes it. */
void kl_persister_end_attempt(struct kl_persister_call *call);

/* Adds the call to a request for the broker. kl_persister_end_attempt is called later. */
void kl_persister_send(struct kl_persister_call *call, int32_t broker_id);

/* Frees the loop's batchers, which must have no calls left. */
void kl_persister_free_batchers(struct kl_persister_loop *per_loop);
