/* Connects to the other voters, passes their requests to the backend, and reports their
 * progress. */
#include "internal.h"
#include "klamm/base/clock.h"
#include "klamm/net/client.h"
#include "klamm/quorum/serve.h"

const struct kl_voter_config *kl_quorum_voter(const struct kl_quorum_context *context,
                                              int32_t node_id)
{
    KL_EACH(voter, context->node->voters) {
        if (voter->id == node_id && voter->address.host) {
            return voter;
        }
    }
    return NULL;
}

struct kl_client *kl_quorum_connect(const struct kl_quorum_context *context, struct kl_loop *loop,
                                    const struct kl_voter_config *voter)
{
    const struct kl_quorum *quorum = context->quorum;
    char *client_id = kl_format("voter-%d", quorum->context.node->id);
    const struct kl_client_options options = {
        .loop = loop,
        .executors = quorum->options.executors,
        .config = quorum->options.config,
        .target = KL_TO_CONTROLLER,
        .host = voter->address.host,
        .port = voter->address.port,
        .local = voter->id == quorum->context.node->id ? quorum->socket_server : NULL,
        .client_id = client_id,
    };
    struct kl_client *client = kl_client_new(&options);
    free(client_id);
    return client;
}

static enum kl_wire_error check_sender(const struct kl_quorum *quorum)
{
    if (quorum->context.node->is_sole_voter) {
        return KL_WIRE_INCONSISTENT_VOTER_SET;
    }
    return quorum->is_stopping || quorum->has_failed ? KL_WIRE_BROKER_NOT_AVAILABLE : KL_WIRE_NONE;
}

void kl_quorum_handle_greeting(struct kl_quorum *quorum,
                               const struct kl_quorum_greeting_request *request,
                               kl_quorum_reply_fn *on_reply, void *arg)
{
    KL_ASSERT_OWNER(quorum->options.loop);
    struct kl_quorum_greeting_response error_response = kl_quorum_greeting_response_defaults;
    error_response.error_code = (int16_t)check_sender(quorum);
    if (!kl_quorum_voter(&quorum->context, request->node_id)) {
        error_response.error_code = KL_WIRE_INCONSISTENT_VOTER_SET;
    }
    if (error_response.error_code == KL_WIRE_NONE) {
        quorum->backend->handle_greeting(quorum->backend, on_reply, arg);
    } else {
        on_reply(arg, &error_response);
    }
}

struct kl_quorum_message_response
kl_quorum_handle_message(struct kl_quorum *quorum, const struct kl_quorum_message_request *request)
{
    KL_ASSERT_OWNER(quorum->options.loop);
    enum kl_wire_error error = check_sender(quorum);
    if (error == KL_WIRE_NONE) {
        error = quorum->backend->receive(quorum->backend, request);
    }
    return (struct kl_quorum_message_response){
        .error_code = (int16_t)error,
        .incarnation_id = quorum->incarnations.own,
    };
}

void kl_quorum_record_voter_contact(struct kl_quorum *quorum, int32_t node_id)
{
    if (node_id == quorum->other_leader_id) {
        quorum->other_leader_heard_at_ms = kl_monotonic_ms();
    }
}

int64_t kl_quorum_leader_silence_ms(const struct kl_quorum *quorum, int32_t node_id)
{
    return node_id >= 0 && node_id == quorum->other_leader_id
               ? kl_monotonic_ms() - quorum->other_leader_heard_at_ms
               : 0;
}

bool kl_quorum_describe_voter(struct kl_quorum *quorum, int32_t node_id, int64_t wall_ms,
                              struct kl_replica_progress *progress)
{
    if (node_id == quorum->context.node->id) {
        *progress = (struct kl_replica_progress){ node_id, quorum->context.directory_id,
                                                  quorum->next_offset, wall_ms, wall_ms };
        return true;
    }
    *progress = kl_replica_progress_unknown(node_id);
    return quorum->backend->describe(quorum->backend, progress);
}
