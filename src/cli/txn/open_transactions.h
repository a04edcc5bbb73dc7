/* Reads transactions from both places that know of them: the coordinators, and the leaders of the
 * partitions. A transaction hangs if a partition has it open and no coordinator will end it
 * (KIP-664).
 * Threads: the main thread. */
#pragma once

#include "client/partitions.h"
#include "klamm/protocol/messages/describe_producers.h"
#include "klamm/protocol/messages/describe_transactions.h"
#include "klamm/protocol/messages/list_transactions.h"

struct kl_listed_txn {
    int32_t coordinator_id;
    struct kl_list_transactions_response_transaction state;
};

KL_DEFINE_ARRAY(kl_listed_txn, struct kl_listed_txn, NULL)

/* Asks every broker. If the list is incomplete, that is reported. */
struct kl_listed_txn_array kl_txns_list(struct kl_cli *cli,
                                        const struct kl_list_transactions_request *request);

/* Returns NULL after reporting an error. */
const struct kl_describe_transactions_response_transaction *kl_txn_read_state(struct kl_cli *cli,
                                                                              struct kl_str id);

/* A transaction as one partition's leader sees it. */
struct kl_open_txn {
    struct kl_named_partition partition;
    int32_t leader_id;
    struct kl_describe_producers_response_producer producer;
    /* Set by kl_open_txns_classify. */
    struct kl_str transactional_id; /* Null if no coordinator knows the producer. */
    bool is_hanging;
};

KL_DEFINE_ARRAY(kl_open_txn, struct kl_open_txn, NULL)

/* partitions must be grouped by topic. A partition that cannot be asked is reported. */
struct kl_open_txn_array kl_open_txns_read(struct kl_cli *cli,
                                           struct kl_named_partition_array partitions);

/* Decides which of the transactions hang. Ends the process if a coordinator or an id may have been
 * missed, since a live transaction would then seem to hang. */
void kl_open_txns_classify(struct kl_cli *cli, struct kl_open_txn_array txns);
