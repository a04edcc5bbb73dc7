/* Checks for a broker process with a TCP connection and then an ApiVersions request. */
#include "broker/peer_check.h"

#include "klamm/net/client.h"
#include "klamm/net/probe.h"
#include "klamm/protocol/messages/api_versions.h"

#define TIMEOUT_MS 1000

/* A plain TCP connection is tried first, because a request timeout does not show whether the
 * connection was made. A request follows, because a proxy may accept connections for a dead
 * broker. */
struct kl_peer_check {
    struct kl_cluster_context *context;
    struct kl_probe *probe;   /* NULL once the request has been sent. */
    struct kl_client *client; /* NULL once the check is cancelled. */
    void (*on_done)(void *arg, enum kl_peer_state state);
    void *arg;
};

static void finish(struct kl_peer_check *check, enum kl_peer_state state)
{
    if (check->client) {
        kl_client_close(check->client);
        check->on_done(check->arg, state);
    }
    free(check);
}

static void on_reply(void *arg, struct kl_reply *reply)
{
    struct kl_peer_check *check = arg;
    struct kl_cluster_context *context = check->context;
    const bool is_present = reply->outcome == KL_REPLY_OK || reply->outcome == KL_REPLY_TIMEOUT;
    finish(check, is_present ? KL_PEER_PRESENT : KL_PEER_GONE);
    kl_cluster_context_end_work(context);
}

static void on_probed(void *arg, enum kl_probe_result result)
{
    struct kl_peer_check *check = arg;
    check->probe = NULL;
    if (result != KL_PROBE_CONNECTED) {
        finish(check, result == KL_PROBE_REFUSED ? KL_PEER_GONE : KL_PEER_UNREACHABLE);
        return;
    }
    const struct kl_client_request request = {
        .api = &kl_api_versions_schema,
        .versions = { 0, 0 },
        .body = &kl_api_versions_request_defaults,
        .timeout_ms = TIMEOUT_MS,
        .on_reply = on_reply,
        .arg = check,
    };
    kl_cluster_context_begin_work(check->context);
    kl_client_send(check->client, &request);
}

struct kl_peer_check *kl_peer_check_start(struct kl_cluster_context *context,
                                          const struct kl_node_endpoint *endpoint,
                                          void (*on_done)(void *, enum kl_peer_state), void *arg)
{
    struct kl_peer_check *check = KL_NEW(struct kl_peer_check);
    *check = (struct kl_peer_check){ .context = context, .on_done = on_done, .arg = arg };
    char *client_id = kl_format("broker-%d-peer-check", context->node->id);
    check->client = kl_client_new(&(struct kl_client_options){
        .loop = context->options.loop,
        .executors = context->options.executors,
        .config = context->options.config,
        .target = KL_TO_BROKER,
        .host = endpoint->host.data,
        .port = endpoint->port,
        .client_id = client_id,
    });
    free(client_id);
    check->probe =
        kl_probe_start(context->options.loop, context->options.executors, endpoint->host.data,
                       endpoint->port, TIMEOUT_MS, on_probed, check);
    return check;
}

void kl_peer_check_cancel(struct kl_peer_check *check)
{
    kl_client_close(check->client);
    check->client = NULL;
    /* If the probe has finished, a request is in flight, and its callback frees the check. */
    if (check->probe) {
        kl_probe_cancel(check->probe);
        free(check);
    }
}
