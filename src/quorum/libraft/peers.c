/* Sends QuorumMessage requests to the other voters, and learns their incarnation ids from the
 * responses. */
#include "libraft/peers.h"

#include "klamm/base/logging.h"
#include "klamm/config/config.h"
#include "klamm/log/log.h"
#include "klamm/net/client.h"
#include "libraft/raft_id.h"
#include "membership/greeting.h"

#define MAX_OUTSTANDING 256
#define RECONNECT_PAUSE_MS 20
#define WARNING_INTERVAL_MS 60000

/* The slowest expected transfer rate. A request's timeout is extended by its size divided by this
 * rate. */
#define SLOWEST_BYTES_PER_MS 1000

static struct kl_peer_voter *find(struct kl_peers *peers, int32_t node_id)
{
    for (size_t i = 0; i < KL_COUNT_OF(peers->items); i++) {
        if (peers->items[i].client && peers->items[i].node_id == node_id) {
            return &peers->items[i];
        }
    }
    return NULL;
}

static void record_responder(struct kl_peer_voter *peer,
                             const struct kl_quorum_message_response *response)
{
    struct kl_incarnations *incarnations = peer->peers->context->incarnations;
    kl_incarnations_set_current(incarnations, peer->node_id, response->incarnation_id);
    if (!peer->is_verifying || peer->completed_count < peer->verify_from) {
        return;
    }
    peer->is_verifying = false;

    /* Declare a duplicate only after a successful response. A process that responds with an error
     * may be shutting down, and the unverified process may be its replacement. */
    if (response->error_code == KL_WIRE_NONE &&
        !kl_uuid_equal(peer->unverified_id, response->incarnation_id)) {
        KL_LOG_LIMITED(QUORUM, WARN,
                       "ignoring a second process that claims to be voter %d, and is not the one "
                       "at that voter's address",
                       peer->node_id);
        kl_incarnations_set_duplicate(incarnations, peer->node_id, peer->unverified_id);
    }
}

/* Returns whether the response says that this voter was removed. */
static bool record_removal(struct kl_peer_voter *peer,
                           const struct kl_quorum_message_response *response)
{
    struct kl_peers *peers = peer->peers;
    const bool is_same_cluster =
        response->cluster_id.data &&
        kl_quorum_check_cluster(peers->context->quorum, response->cluster_id) == KL_WIRE_NONE;
    const int32_t other_epoch = is_same_cluster ? response->other_quorum_epoch : -1;
    const int32_t epoch = response->is_sender_removed ? INT32_MAX : other_epoch;
    if (epoch > peers->removal_epoch) {
        peers->removal_reported_by = peer->node_id;
        peers->removal_epoch = epoch;
    }
    return response->is_sender_removed;
}

static void on_acknowledged(void *arg, struct kl_reply *reply)
{
    struct kl_peer_voter *peer = arg;
    peer->completed_count++;
    if (reply->outcome == KL_REPLY_CANCELLED || !peer->client) {
        return;
    }
    const struct kl_quorum_message_response *response = reply->body;
    const bool is_answered = reply->outcome == KL_REPLY_OK;
    peer->has_failed |= !is_answered || response->error_code != KL_WIRE_NONE;
    if (is_answered && record_removal(peer, response)) {
        return;
    }
    if (is_answered && (response->error_code == KL_WIRE_NONE ||
                        response->error_code == KL_WIRE_BROKER_NOT_AVAILABLE)) {
        peer->next_warning_ms = 0;
        record_responder(peer, response);
        return;
    }
    if (is_answered && response->error_code == KL_WIRE_DUPLICATE_VOTER) {
        peer->peers->duplicate_reported_by = peer->node_id;
    }
    peer->is_verifying = false;
    const int64_t now_ms = kl_loop_now_ms(peer->peers->loop);
    peer->paused_until_ms = now_ms + RECONNECT_PAUSE_MS;
    if (reply->outcome == KL_REPLY_REFUSED || reply->outcome == KL_REPLY_DISCONNECTED) {
        peer->raft_id = 0;
    }
    if (now_ms >= peer->next_warning_ms) {
        peer->next_warning_ms = now_ms + WARNING_INTERVAL_MS;
        KL_WARN(QUORUM, "voter %d %s: %s", peer->node_id,
                is_answered ? "refuses this node" : "is out of reach",
                is_answered ? kl_wire_error_name(response->error_code) : reply->cause);
    }
    /* The address may now belong to another node. Reconnecting resolves the host name again. */
    if (is_answered) {
        kl_client_reset(peer->client);
    }
}

void kl_peers_send(struct kl_peers *peers, int32_t node_id,
                   struct kl_quorum_message_request *request)
{
    struct kl_peer_voter *peer = find(peers, node_id);
    if (!peer || kl_loop_now_ms(peers->loop) < peer->paused_until_ms ||
        kl_client_outstanding(peer->client) >= MAX_OUTSTANDING) {
        return;
    }
    request->quorum_id = peers->membership->bootstrap_config.quorum_id;
    request->epoch_base = peers->membership->bootstrap_config.epoch_base;
    request->from_raft_id = peers->membership->raft_id;
    request->to_node_id = node_id;
    request->protocol_level = KL_QUORUM_PROTOCOL_LEVEL;
    request->host = kl_str_from(peers->own_address.host);
    request->port = peers->own_address.port;
    request->incarnation_id = peers->context->incarnations->own;
    request->directory_id = peers->context->directory_id;
    request->end_offset =
        kl_log_offsets(kl_metadata_log_partition(peers->context->metadata_log)).high_watermark;

    struct kl_buf body = { 0 };
    kl_encode_buf(&body, &kl_quorum_message_schema.request, 0, request);
    const struct kl_client_request outgoing = {
        .api = &kl_quorum_message_schema,
        .versions = { 0, 0 },
        .raw_body = kl_buf_bytes(&body),
        .is_unadvertised = true,
        .timeout_ms = peers->timeout_ms + (int64_t)(body.size / SLOWEST_BYTES_PER_MS),
        .on_reply = on_acknowledged,
        .arg = peer,
    };
    peer->sent_count++;
    peer->was_sent_to = true;
    kl_client_send(peer->client, &outgoing);
    kl_buf_fini(&body);
}

bool kl_peers_verify(struct kl_peers *peers, int32_t node_id, struct kl_uuid incarnation_id)
{
    struct kl_peer_voter *peer = find(peers, node_id);
    if (!peer || peer->is_verifying) {
        return false;
    }
    peer->is_verifying = true;
    peer->verify_from = peer->sent_count + 1;
    peer->unverified_id = incarnation_id;
    return true;
}

bool kl_peers_is_alive(struct kl_peers *peers, int64_t raft_id)
{
    const struct kl_peer_voter *peer = find(peers, kl_raft_id_node(raft_id));
    return peer && raft_id != 0 && peer->raft_id == raft_id &&
           kl_loop_now_ms(peers->loop) - peer->heard_at_ms < peers->liveness_timeout_ms;
}

bool kl_peers_is_down(struct kl_peers *peers, int32_t node_id)
{
    const struct kl_peer_voter *peer = find(peers, node_id);
    return peer && peer->raft_id == 0;
}

bool kl_peers_record_contact(struct kl_peers *peers, int64_t raft_id, int8_t protocol_level)
{
    struct kl_peer_voter *peer = find(peers, kl_raft_id_node(raft_id));
    if (peer && (peer->raft_id == raft_id || !kl_peers_is_alive(peers, peer->raft_id))) {
        peer->raft_id = raft_id;
        peer->heard_at_ms = kl_loop_now_ms(peers->loop);
        peer->protocol_level = protocol_level;
    }
    return peer != NULL;
}

int8_t kl_peers_protocol_level(struct kl_peers *peers, int32_t node_id)
{
    const struct kl_peer_voter *peer = find(peers, node_id);
    return peer ? peer->protocol_level : (int8_t)0;
}

void kl_peers_open(struct kl_peers *peers, const struct kl_quorum_context *context,
                   const struct kl_membership *membership, struct kl_loop *loop,
                   int64_t liveness_timeout_ms)
{
    *peers = (struct kl_peers){
        .liveness_timeout_ms = liveness_timeout_ms,
        .duplicate_reported_by = -1,
        .removal_reported_by = -1,
        .context = context,
        .membership = membership,
        .loop = loop,
        .timeout_ms = kl_config_long(context->config, KL_SET_CONTROLLER_QUORUM_REQUEST_TIMEOUT_MS),
    };
}

static void disconnect(struct kl_peer_voter *peer)
{
    if (peer->client) {
        kl_client_close(peer->client);
        peer->client = NULL;
    }
}

/* A slot is free once the callbacks of its cancelled requests have run. */
static struct kl_peer_voter *take_free_slot(struct kl_peers *peers, int32_t node_id)
{
    for (size_t i = 0; i < KL_COUNT_OF(peers->items); i++) {
        struct kl_peer_voter *peer = &peers->items[i];
        if (!peer->client && peer->completed_count == peer->sent_count) {
            *peer = (struct kl_peer_voter){ .node_id = node_id, .peers = peers };
            return peer;
        }
    }
    return NULL;
}

static void update_peer(struct kl_peers *peers, int32_t node_id)
{
    struct kl_peer_voter *peer = find(peers, node_id);
    peer = peer ? peer : take_free_slot(peers, node_id);
    if (!peer) {
        return;
    }
    peer->failure_count += peer->has_failed;
    peer->has_failed = false;
    struct kl_voter_address address;
    if (!kl_voter_registry_address(peers->context->voters, node_id, peer->failure_count,
                                   &address)) {
        KL_LOG_LIMITED(QUORUM, WARN,
                       "the address of voter %d is unknown; add it to controller.quorum.voters",
                       node_id);
    } else if (!peer->client || !kl_voter_address_equal(&address, &peer->address)) {
        disconnect(peer);
        peer->address = address;
        peer->is_verifying = false;
        peer->client = kl_quorum_connect(peers->context, peers->loop, node_id, &address);
    }
}

void kl_peers_update(struct kl_peers *peers, const struct kl_node_ids *ids)
{
    for (size_t i = 0; i < KL_COUNT_OF(peers->items); i++) {
        if (!kl_node_ids_contain(ids, peers->items[i].node_id)) {
            disconnect(&peers->items[i]);
        }
    }
    KL_EACH(id, *ids) {
        update_peer(peers, *id);
    }
    const struct kl_quorum_context *context = peers->context;
    if (!kl_voter_registry_is_authoritative(context->voters) ||
        !kl_voter_registry_is_voter(context->voters, context->node->id) ||
        !kl_voter_registry_address(context->voters, context->node->id, 0, &peers->own_address)) {
        peers->own_address = (struct kl_voter_address){ 0 };
    }
}

void kl_peers_close(struct kl_peers *peers)
{
    for (size_t i = 0; i < KL_COUNT_OF(peers->items); i++) {
        disconnect(&peers->items[i]);
    }
}
