/* The API table's rows and handlers for the metadata quorum: Fetch and FetchSnapshot of the
 * metadata log, DescribeQuorum, Vote, changes of the voters, and Klamm's own requests between
 * voters. */
#include "klamm/quorum/serve.h"
#include "table.h"
#include "vote.h"

static void on_reply(void *request, void *response)
{
    kl_request_finish(request, response);
}

static void on_fetch_abandoned(void *fetch)
{
    kl_quorum_fetch_stop_waiting(fetch);
}

static void handle_fetch(struct kl_request *request)
{
    if (!kl_request_authorize_cluster(request, KL_ACL_CLUSTER_ACTION)) {
        struct kl_fetch_response response = kl_fetch_response_defaults;
        response.error_code = KL_WIRE_CLUSTER_AUTHORIZATION_FAILED;
        kl_request_finish(request, &response);
        return;
    }
    struct kl_quorum_fetch *fetch =
        kl_quorum_fetch(request->services->quorum, request->body, on_reply, request);
    kl_request_on_abandoned(request, on_fetch_abandoned, fetch);
}

static void handle_fetch_snapshot(struct kl_request *request)
{
    if (!kl_request_authorize_cluster(request, KL_ACL_CLUSTER_ACTION)) {
        struct kl_fetch_snapshot_response response = kl_fetch_snapshot_response_defaults;
        response.error_code = KL_WIRE_CLUSTER_AUTHORIZATION_FAILED;
        kl_request_finish(request, &response);
        return;
    }
    kl_quorum_fetch_snapshot(request->services->quorum, request->body, on_reply, request);
}

static void refuse_describe_quorum(struct kl_request *request, enum kl_wire_error error)
{
    struct kl_describe_quorum_response response = kl_describe_quorum_response_defaults;
    response.error_code = (int16_t)error;
    response.error_message = kl_str_from(kl_wire_error_message(error));
    kl_request_finish(request, &response);
}

static void handle_describe_quorum(struct kl_request *request)
{
    /* Reporting log directories requires ClusterAction, and a node that has it does not also need
     * Describe. */
    const struct kl_describe_quorum_request *body = request->body;
    if (body->klamm_node_id >= 0 && kl_request_authorize_cluster(request, KL_ACL_CLUSTER_ACTION)) {
        kl_quorum_report_log_dirs(request->services->quorum, body);
    } else if (!kl_request_authorize_cluster(request, KL_ACL_DESCRIBE)) {
        refuse_describe_quorum(request, KL_WIRE_CLUSTER_AUTHORIZATION_FAILED);
        return;
    }
    struct kl_describe_quorum_response response =
        kl_quorum_describe(request->services->quorum, request->body, request->arena);
    response.klamm_is_klamm = true;
    kl_request_finish(request, &response);
}

static void refuse_add_voter(struct kl_request *request, enum kl_wire_error error)
{
    kl_request_finish(request,
                      &(struct kl_add_raft_voter_response){ .error_code = (int16_t)error });
}

static void handle_add_voter(struct kl_request *request)
{
    if (kl_request_authorize_cluster(request, KL_ACL_ALTER)) {
        kl_quorum_add_voter(request->services->quorum, request->body, on_reply, request);
    } else {
        refuse_add_voter(request, KL_WIRE_CLUSTER_AUTHORIZATION_FAILED);
    }
}

static void refuse_remove_voter(struct kl_request *request, enum kl_wire_error error)
{
    kl_request_finish(request,
                      &(struct kl_remove_raft_voter_response){ .error_code = (int16_t)error });
}

static void handle_remove_voter(struct kl_request *request)
{
    if (kl_request_authorize_cluster(request, KL_ACL_ALTER)) {
        kl_quorum_remove_voter(request->services->quorum, request->body, on_reply, request);
    } else {
        refuse_remove_voter(request, KL_WIRE_CLUSTER_AUTHORIZATION_FAILED);
    }
}

static void handle_greeting(struct kl_request *request)
{
    if (!kl_request_authorize_cluster(request, KL_ACL_CLUSTER_ACTION)) {
        struct kl_quorum_greeting_response response = kl_quorum_greeting_response_defaults;
        response.error_code = KL_WIRE_CLUSTER_AUTHORIZATION_FAILED;
        kl_request_finish(request, &response);
        return;
    }
    kl_quorum_handle_greeting(request->services->quorum, request->body, on_reply, request);
}

static void handle_message(struct kl_request *request)
{
    struct kl_quorum_message_response response = kl_quorum_message_response_defaults;
    response.error_code = KL_WIRE_CLUSTER_AUTHORIZATION_FAILED;
    if (kl_request_authorize_cluster(request, KL_ACL_CLUSTER_ACTION)) {
        response = kl_quorum_handle_message(request->services->quorum, request->body);
    }
    kl_request_finish(request, &response);
}

const struct kl_api kl_quorum_apis[] = {
    {
        /* As on Kafka's controllers, the metadata log is identified only by topic id, which Fetch
         * has from version 13. */
        .schema = &kl_fetch_schema,
        .versions = { 13, 18 },
        .listeners = KL_ON_CONTROLLER,
        .handle = handle_fetch,
    },
    {
        .schema = &kl_fetch_snapshot_schema,
        .versions = { 0, 1 },
        .listeners = KL_ON_CONTROLLER,
        .handle = handle_fetch_snapshot,
    },
    {
        .schema = &kl_describe_quorum_schema,
        .versions = { 0, 2 },
        .listeners = KL_ON_CONTROLLER,
        .is_forwarded = true,
        .handle = handle_describe_quorum,
        .refuse = refuse_describe_quorum,
    },
    {
        .schema = &kl_vote_schema,
        .versions = { 0, 2 },
        .listeners = KL_ON_CONTROLLER,
        .handle = kl_api_vote,
    },
    {
        .schema = &kl_add_raft_voter_schema,
        .versions = { 0, 1 },
        .listeners = KL_ON_CONTROLLER,
        .is_forwarded = true,
        .handle = handle_add_voter,
        .refuse = refuse_add_voter,
    },
    {
        .schema = &kl_remove_raft_voter_schema,
        .versions = { 0, 0 },
        .listeners = KL_ON_CONTROLLER,
        .is_forwarded = true,
        .handle = handle_remove_voter,
        .refuse = refuse_remove_voter,
    },
    {
        .schema = &kl_quorum_greeting_schema,
        .versions = { 0, 0 },
        .listeners = KL_ON_CONTROLLER,
        .handle = handle_greeting,
    },
    {
        .schema = &kl_quorum_message_schema,
        .versions = { 0, 0 },
        .listeners = KL_ON_CONTROLLER,
        .handle = handle_message,
    },
    { 0 },
};
