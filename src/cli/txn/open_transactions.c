/* Compares the partitions' open transactions with the coordinators' state. */
#include "txn/open_transactions.h"

#include "klamm/protocol/messages/describe_acls.h"
#include "klamm/security/acl.h"

static void check_coordinators_are_online(struct kl_cli *cli,
                                          const struct kl_metadata_response *metadata)
{
    KL_EACH(topic, metadata->topics) {
        KL_EACH(partition, topic->partitions) {
            if (partition->leader_id < 0) {
                kl_cli_problem(cli, KL_EXIT_UNREACHABLE,
                               "some transactions have no coordinator, because %.*s:%d is offline",
                               KL_STR_ARG(topic->name), partition->partition_index);
                return;
            }
        }
    }
}

/* The leaders of this topic's partitions are the coordinators. */
static const struct kl_metadata_response *read_coordinators(struct kl_cli *cli)
{
    return kl_admin_metadata(cli->admin,
                             &(struct kl_str_array){ &KL_STR("__transaction_state"), 1 });
}

static struct kl_listed_txn_array ask_brokers(struct kl_cli *cli,
                                              const struct kl_metadata_response *metadata,
                                              const struct kl_list_transactions_request *request)
{
    check_coordinators_are_online(cli, metadata);
    const int64_t deadline_ms = kl_admin_deadline_ms(cli->admin);
    struct kl_listed_txn_array all = { 0 };
    KL_EACH(broker, metadata->brokers) {
        const struct kl_list_transactions_response *response;
        do {
            response =
                kl_admin_try(cli->admin, broker->node_id, &kl_list_transactions_schema, request);
        } while (response && kl_wire_error_is_retriable(response->error_code) &&
                 kl_admin_may_retry(cli->admin, deadline_ms));
        if (!response ||
            !kl_cli_succeeded(cli, response->error_code, KL_STR_NULL,
                              "cannot list the transactions of broker %d", broker->node_id)) {
            continue;
        }
        KL_EACH(state, response->unknown_state_filters) {
            kl_cli_die(cli, KL_EXIT_USAGE, "there is no state '%.*s'", KL_STR_ARG(*state));
        }
        KL_EACH(state, response->transaction_states) {
            *kl_listed_txn_push(cli->arena, &all) =
                (struct kl_listed_txn){ broker->node_id, *state };
        }
    }
    return all;
}

struct kl_listed_txn_array kl_txns_list(struct kl_cli *cli,
                                        const struct kl_list_transactions_request *request)
{
    return ask_brokers(cli, read_coordinators(cli), request);
}

const struct kl_describe_transactions_response_transaction *kl_txn_read_state(struct kl_cli *cli,
                                                                              struct kl_str id)
{
    const struct kl_describe_transactions_request request = { .transactional_ids = { &id, 1 } };
    const struct kl_describe_transactions_response *response =
        kl_admin_ask_txn_coordinator(cli->admin, id, &kl_describe_transactions_schema, &request);
    for (size_t i = 0; response && i < response->transaction_states.count; i++) {
        if (kl_cli_succeeded(cli, response->transaction_states.items[i].error_code, KL_STR_NULL,
                             "transactional id %.*s", KL_STR_ARG(id))) {
            return &response->transaction_states.items[i];
        }
    }
    return NULL;
}

static void read_from_leader(struct kl_cli *cli, int32_t leader_id,
                             const struct kl_describe_producers_request *request,
                             struct kl_open_txn_array *txns)
{
    const struct kl_describe_producers_response *response =
        kl_admin_try(cli->admin, leader_id, &kl_describe_producers_schema, request);
    for (size_t i = 0; response && i < response->topics.count; i++) {
        const struct kl_describe_producers_response_topic *topic = &response->topics.items[i];
        KL_EACH(result, topic->partitions) {
            const struct kl_named_partition partition = { kl_arena_str(cli->arena, topic->name),
                                                          result->partition_index };
            kl_cli_succeeded(cli, result->error_code, result->error_message,
                             "cannot read the producers of %s:%d", partition.topic.data,
                             partition.index);
            KL_EACH(producer, result->active_producers) {
                if (producer->current_txn_start_offset >= 0) {
                    *kl_open_txn_push(cli->arena, txns) =
                        (struct kl_open_txn){ partition, leader_id, *producer };
                }
            }
        }
    }
}

struct kl_open_txn_array kl_open_txns_read(struct kl_cli *cli,
                                           struct kl_named_partition_array partitions)
{
    const struct kl_str_array topics = kl_partitions_topics(cli->arena, partitions);
    const struct kl_metadata_response *metadata = kl_admin_metadata(cli->admin, &topics);
    int32_t *leader_ids = KL_ARENA_ARRAY(cli->arena, int32_t, partitions.count);
    for (size_t i = 0; i < partitions.count; i++) {
        const struct kl_metadata_response_partition *state =
            kl_partitions_find(metadata, partitions.items[i]);
        leader_ids[i] = state ? state->leader_id : -1;
        if (leader_ids[i] < 0) {
            kl_cli_problem(cli, KL_EXIT_UNREACHABLE, "%s:%d has no leader, and was not checked",
                           partitions.items[i].topic.data, partitions.items[i].index);
        }
    }
    struct kl_open_txn_array txns = { 0 };
    KL_EACH(broker, metadata->brokers) {
        struct kl_describe_producers_request request = kl_describe_producers_request_defaults;
        for (size_t i = 0; i < partitions.count; i++) {
            if (leader_ids[i] == broker->node_id) {
                struct kl_describe_producers_request_topic *topic =
                    KL_TOPIC_ENTRY(cli->arena, kl_describe_producers_request_topic_push,
                                   request.topics, name, partitions.items[i].topic);
                *kl_i32_push(cli->arena, &topic->partition_indexes) = partitions.items[i].index;
            }
        }
        if (request.topics.count > 0) {
            read_from_leader(cli, broker->node_id, &request, &txns);
        }
    }
    return txns;
}

static bool includes(const struct kl_describe_transactions_response_transaction *state,
                     struct kl_named_partition partition)
{
    KL_EACH(topic, state->topics) {
        KL_EACH(index, topic->partitions) {
            if (*index == partition.index && kl_str_equal(topic->topic, partition.topic)) {
                return true;
            }
        }
    }
    return false;
}

/* The coordinator may have ended the transaction since its partition was read. */
static bool is_still_open(struct kl_cli *cli, struct kl_open_txn *txn)
{
    const struct kl_open_txn_array now =
        kl_open_txns_read(cli, (struct kl_named_partition_array){ &txn->partition, 1 });
    KL_EACH(other, now) {
        if (other->producer.producer_id == txn->producer.producer_id &&
            other->producer.current_txn_start_offset == txn->producer.current_txn_start_offset) {
            return true;
        }
    }
    return false;
}

/* A coordinator that moved while the brokers were asked may have been missed at both ends. A user
 * who may not describe the topic would notice neither that nor a coordinator that is offline. */
static void check_coordinators_are_unchanged(struct kl_cli *cli,
                                             const struct kl_metadata_response *before)
{
    const struct kl_metadata_response *after = read_coordinators(cli);
    KL_EACH(topic, after->topics) {
        if (topic->error_code != KL_WIRE_UNKNOWN_TOPIC_OR_PARTITION) {
            kl_cli_succeeded(cli, topic->error_code, KL_STR_NULL,
                             "cannot find the coordinators in topic %.*s", KL_STR_ARG(topic->name));
        }
        KL_EACH(now, topic->partitions) {
            const struct kl_metadata_response_partition *then = kl_partitions_find(
                before, (struct kl_named_partition){ topic->name, now->partition_index });
            if (!then || then->leader_epoch != now->leader_epoch) {
                kl_cli_problem(cli, KL_EXIT_UNREACHABLE, "a coordinator has just moved; try again");
                return;
            }
        }
    }
}

/* Returns an id that stands for each resource that has ACLs, and one for all other ids. */
static struct kl_str_array sample_ids(struct kl_cli *cli)
{
    const struct kl_uuid_text random = kl_uuid_format(kl_uuid_random());
    struct kl_str_array ids = { 0 };
    *kl_str_push(cli->arena, &ids) = kl_arena_str(cli->arena, kl_str_from(random.text));
    const struct kl_describe_acls_request request = {
        .resource_type_filter = KL_RESOURCE_TRANSACTIONAL_ID,
        .pattern_type_filter = KL_PATTERN_ANY,
        .operation = KL_ACL_ANY,
        .permission_type = KL_PERMISSION_ANY,
    };
    const struct kl_describe_acls_response *response =
        kl_admin_ask(cli->admin, KL_ANY_BROKER, &kl_describe_acls_schema, &request);
    if (response->error_code != KL_WIRE_SECURITY_DISABLED) {
        kl_cli_succeeded(cli, response->error_code, response->error_message,
                         "cannot list the ACLs, which may hide a transactional id");
    }
    KL_EACH(resource, response->resources) {
        *kl_str_push(cli->arena, &ids) =
            kl_arena_format(cli->arena, "%.*s%s", KL_STR_ARG(resource->resource_name),
                            resource->pattern_type == KL_PATTERN_PREFIXED ? random.text : "");
    }
    return ids;
}

/* ListTransactions silently leaves out the ids that the user may not describe, whereas
 * DescribeTransactions refuses them, even if they do not exist. */
static void check_ids_are_visible(struct kl_cli *cli)
{
    const struct kl_describe_transactions_request request = { .transactional_ids =
                                                                  sample_ids(cli) };
    const struct kl_describe_transactions_response *response =
        kl_admin_ask(cli->admin, KL_ANY_BROKER, &kl_describe_transactions_schema, &request);
    KL_EACH(state, response->transaction_states) {
        if (state->error_code == KL_WIRE_TRANSACTIONAL_ID_AUTHORIZATION_FAILED) {
            kl_cli_succeeded(cli, state->error_code, KL_STR_NULL,
                             "this needs Describe on every transactional id");
            return;
        }
    }
}

void kl_open_txns_classify(struct kl_cli *cli, struct kl_open_txn_array txns)
{
    if (txns.count == 0) {
        return;
    }
    const enum kl_exit earlier_status = cli->status;
    cli->status = KL_EXIT_OK;
    struct kl_list_transactions_request request = kl_list_transactions_request_defaults;
    KL_EACH(txn, txns) {
        *kl_i64_push(cli->arena, &request.producer_id_filters) = txn->producer.producer_id;
    }
    const struct kl_metadata_response *coordinators = read_coordinators(cli);
    const struct kl_listed_txn_array known = ask_brokers(cli, coordinators, &request);
    bool has_unlisted = false;
    KL_EACH(txn, txns) {
        KL_EACH(listed, known) {
            if (listed->state.producer_id == txn->producer.producer_id) {
                txn->transactional_id = listed->state.transactional_id;
            }
        }
        const struct kl_describe_transactions_response_transaction *state =
            txn->transactional_id.data ? kl_txn_read_state(cli, txn->transactional_id) : NULL;
        txn->is_hanging = !(state && includes(state, txn->partition)) && is_still_open(cli, txn);
        has_unlisted |= txn->is_hanging && !txn->transactional_id.data;
    }
    if (has_unlisted) {
        check_coordinators_are_unchanged(cli, coordinators);
        check_ids_are_visible(cli);
    }
    if (cli->status != KL_EXIT_OK) {
        kl_cli_die(cli, cli->status, "cannot tell which transactions hang");
    }
    cli->status = earlier_status;
}
