/* Handles AddRaftVoter and RemoveRaftVoter: checks that the change is safe, commits the new
 * VotersRecord, and responds once libraft's configuration matches it. */
#include "membership/voter_change.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "klamm/base/alloc.h"
#include "klamm/base/logging.h"
#include "klamm/metadata/features.h"
#include "klamm/quorum/serve.h"
#include "membership/greeting.h"
#include "membership/voters_record.h"
#include "observers/observers.h"

#define POLL_INTERVAL_MS 20
#define UPKEEP_INTERVAL_MS 1000
#define PROBE_TIMEOUT_MS 2000

/* Below the 25 s for which a broker waits for the response to a request that it forwards. */
#define MAX_TIMEOUT_MS 20000

/* How many requests for the same change may wait for it. */
#define MAX_WAITERS 16

enum change_state {
    CHANGE_NONE,
    CHANGE_CHECKING,     /* Waiting to hear from the voters, and from the node to be added. */
    CHANGE_TRANSFERRING, /* The leader is to be removed, so another voter must lead first. */
    CHANGE_RECORDING,    /* The VotersRecord is proposed. */
    CHANGE_APPLYING,     /* It is committed, and libraft's configuration does not match it yet. */
};

struct waiter {
    kl_quorum_reply_fn *on_reply;
    void *arg;
};

/* What a request asks for. */
struct change_request {
    const struct kl_add_raft_voter_request *addition; /* NULL for a removal. */
    struct kl_str cluster_id;
    struct kl_voter voter;
};

struct kl_voter_changes {
    const struct kl_quorum_context *context;
    struct kl_timer timer;
    enum change_state state;

    /* The last VotersRecord that this node proposed, and the epoch in which it did. */
    int64_t record_end_offset;
    int32_t record_epoch;

    /* The change in progress. */
    struct change_request request;
    struct kl_voter voter; /* The request's, with the directory id that the node reports. */
    struct waiter waiters[MAX_WAITERS];
    size_t waiter_count;
    int32_t epoch;
    int64_t started_wall_ms;
    int64_t started_offset; /* The high watermark when the request arrived. */
    int64_t deadline_ms;

    /* For an addition: greets the new voter at the address that will be recorded. */
    struct kl_client *probe;
    bool is_probing;
    bool is_voter_ready;
    struct kl_error probe_result; /* Why is_voter_ready is false. */
};

static void reply(const struct change_request *request, struct waiter waiter,
                  enum kl_wire_error code, const char *message)
{
    struct kl_add_raft_voter_response added = { .error_code = (int16_t)code,
                                                .error_message = kl_str_from(message) };
    struct kl_remove_raft_voter_response removed = { .error_code = (int16_t)code,
                                                     .error_message = kl_str_from(message) };
    waiter.on_reply(waiter.arg, request->addition ? (void *)&added : (void *)&removed);
}

static void close_probe(struct kl_voter_changes *changes)
{
    if (changes->probe) {
        kl_client_close(changes->probe);
        changes->probe = NULL;
    }
}

static void finish(struct kl_voter_changes *changes, enum kl_wire_error code, const char *message)
{
    close_probe(changes);
    changes->state = CHANGE_NONE;

    /* A reply can start the connection's next request, which may be another change. */
    const struct kl_voter_changes ended = *changes;
    for (size_t i = 0; i < ended.waiter_count; i++) {
        reply(&ended.request, ended.waiters[i], code, message);
    }
}

KL_PRINTF(3, 4)
static void refuse(struct kl_voter_changes *changes, enum kl_wire_error code, const char *format,
                   ...)
{
    char message[sizeof(changes->probe_result.message)];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    finish(changes, code, message);
}

static bool is_leader_in(const struct kl_voter_changes *changes, int32_t epoch)
{
    return kl_quorum_check_epoch(changes->context->quorum, epoch) == KL_WIRE_NONE;
}

static int64_t committed_offset(const struct kl_voter_changes *changes)
{
    return kl_metadata_log_committed(changes->context->metadata_log).offset;
}

static bool is_record_uncommitted(const struct kl_voter_changes *changes)
{
    return is_leader_in(changes, changes->record_epoch) &&
           committed_offset(changes) < changes->record_end_offset;
}

static void propose(struct kl_voter_changes *changes, const struct kl_voters_record *record)
{
    changes->record_epoch = kl_quorum_epoch(changes->context->quorum);
    changes->record_end_offset = kl_quorum_propose_voters(changes->context->quorum, record);
}

/* Whether the voter has a vote, and has sent a message since the request arrived. An earlier
 * message could be from a voter that has just died. */
static bool is_up(const struct kl_voter_changes *changes, int32_t node_id)
{
    struct kl_replica_progress progress;
    return kl_quorum_describe_voter(changes->context->quorum, node_id, INT64_MAX, &progress) &&
           progress.heard_at_ms > changes->started_wall_ms;
}

/* Whether libraft's configuration still has a node that an earlier change removed. */
static bool is_removal_pending(const struct kl_voter_changes *changes)
{
    const struct kl_raft_membership raft =
        kl_voter_registry_raft_membership(changes->context->voters);
    KL_EACH(id, raft.nodes) {
        if (!kl_voter_registry_is_voter(changes->context->voters, *id)) {
            return true;
        }
    }
    return false;
}

/* The id of a voter that stays and cannot follow a VotersRecord, or -1. */
static int32_t find_outdated_voter(const struct kl_voter_changes *changes, int32_t except_id)
{
    const struct kl_node_ids ids = kl_voter_registry_ids(changes->context->voters);
    KL_EACH(id, ids) {
        if (*id != except_id && kl_quorum_voter_is_outdated(changes->context->quorum, *id)) {
            return *id;
        }
    }
    return -1;
}

/* The id of a broker that cannot read the first VotersRecord, or -1. */
static int32_t find_outdated_broker(const struct kl_voter_changes *changes)
{
    const struct kl_image *image = kl_metadata_log_image(changes->context->metadata_log);
    KL_TREE_EACH(struct kl_node_image, broker, &image->brokers) {
        bool is_supported = kl_image_voters_record(image) != NULL;
        KL_EACH(feature, broker->features) {
            is_supported |=
                kl_str_equal(feature->name, KL_FEATURE_KRAFT) && feature->max_level >= 1;
        }
        if (!is_supported) {
            return broker->id;
        }
    }
    return -1;
}

static void on_probe_reply(void *arg, struct kl_reply *reply)
{
    struct kl_voter_changes *changes = arg;
    const struct kl_quorum_context *context = changes->context;
    const struct kl_quorum_greeting_response *response = reply->body;
    struct kl_error *result = &changes->probe_result;
    changes->is_probing = false;
    if (reply->outcome == KL_REPLY_CANCELLED) {
        /* The request has ended. */
    } else if (reply->outcome != KL_REPLY_OK) {
        kl_fail(result, KL_IO, "%s", reply->cause);
    } else if (response->error_code != KL_WIRE_NONE) {
        kl_fail(result, KL_IO, "it answers %s", kl_wire_error_name(response->error_code));
    } else if (response->protocol_level < KL_QUORUM_PROTOCOL_LEVEL) {
        refuse(changes, KL_WIRE_UNSUPPORTED_VERSION, "Node %d runs an earlier release. Upgrade it.",
               response->node_id);
    } else if (response->node_id != changes->voter.id) {
        refuse(changes, KL_WIRE_INVALID_REQUEST, "Node %d answers at %s:%u, and not node %d.",
               response->node_id, changes->voter.address.host, changes->voter.address.port,
               changes->voter.id);
    } else if (kl_quorum_check_cluster(context->quorum, response->cluster_id) != KL_WIRE_NONE) {
        refuse(changes, KL_WIRE_INCONSISTENT_CLUSTER_ID,
               "Node %d belongs to another cluster. Start it with empty directories, and with this "
               "cluster's controllers in controller.quorum.bootstrap.servers.",
               response->node_id);
    } else if (!kl_uuid_is_zero(changes->voter.directory_id) &&
               !kl_uuid_equal(changes->voter.directory_id, response->directory_id)) {
        refuse(changes, KL_WIRE_INVALID_VOTER_KEY, "The directory id of node %d is %s.",
               response->node_id, kl_uuid_format(response->directory_id).text);
    } else if (response->is_sole_voter || response->bootstrap_config.data) {
        kl_fail(result, KL_AGAIN, "it is still a voter of its own accord");
    } else if (response->leader_id != context->node->id ||
               response->committed_offset < changes->started_offset) {
        kl_fail(result, KL_AGAIN, "it has copied the metadata up to offset %" PRId64 " of %" PRId64,
                response->committed_offset, changes->started_offset);
    } else {
        changes->voter.directory_id = response->directory_id;
        changes->is_voter_ready = true;
    }
    kl_quorum_end_work(context->quorum);
}

/* Whether more than half of the voters after the change are up. *down lists the others. */
static bool keeps_majority(const struct kl_voter_changes *changes, struct kl_buf *down)
{
    const struct kl_node_ids ids = kl_voter_registry_ids(changes->context->voters);
    size_t count = changes->request.addition ? 1 : 0;
    size_t up_count = count;
    KL_EACH(id, ids) {
        if (*id == changes->voter.id) {
            continue;
        }
        count++;
        if (is_up(changes, *id)) {
            up_count++;
        } else {
            kl_buf_printf(down, "%s%d", down->size > 0 ? ", " : "", *id);
        }
    }
    return up_count > count / 2;
}

static void record_change(struct kl_voter_changes *changes)
{
    struct kl_arena arena = { 0 };
    struct kl_voters_record record = kl_voters_record_current(changes->context, &arena);
    if (changes->request.addition) {
        struct kl_voters_record_voter *voter =
            kl_voters_record_add(&record, changes->voter.id, changes->voter.directory_id, &arena);
        KL_EACH(listener, changes->request.addition->listeners) {
            *kl_voters_record_endpoint_push(&arena, &voter->endpoints) =
                (struct kl_voters_record_endpoint){ listener->name, listener->host,
                                                    listener->port };
        }
    } else {
        kl_voters_record_remove(&record, changes->voter.id);
    }
    KL_INFO(QUORUM, "%s voter %d, which makes %zu voters",
            changes->request.addition ? "adding" : "removing", changes->voter.id,
            record.voters.count);
    propose(changes, &record);
    kl_arena_fini(&arena);
    close_probe(changes);
    changes->state = CHANGE_RECORDING;
    if (changes->request.addition && !changes->request.addition->ack_when_committed) {
        finish(changes, KL_WIRE_NONE, NULL);
    }
}

static void check(struct kl_voter_changes *changes, bool is_overdue)
{
    const struct kl_quorum_context *context = changes->context;
    const int64_t waited_ms = kl_wall_ms() - changes->started_wall_ms;
    const int32_t outdated_id = find_outdated_voter(changes, changes->voter.id);
    struct kl_buf down = { 0 };
    if (outdated_id >= 0) {
        refuse(
            changes, KL_WIRE_UNSUPPORTED_VERSION,
            "Voter %d runs an earlier release, which cannot change the voters. Upgrade it first.",
            outdated_id);
    } else if (!keeps_majority(changes, &down)) {
        if (is_overdue || waited_ms > kl_quorum_voter_timeout_ms(context)) {
            refuse(changes, KL_WIRE_INVALID_REQUEST,
                   "The change would leave the quorum without a majority, because these voters are "
                   "down or cannot vote yet: %.*s. Start them, or remove them first.",
                   KL_STR_ARG(kl_buf_str(&down)));
        }
    } else if (is_record_uncommitted(changes) || is_removal_pending(changes)) {
        if (is_overdue) {
            refuse(changes, KL_WIRE_REQUEST_TIMED_OUT, "The previous change is not complete.");
        }
    } else if (changes->request.addition && !changes->is_voter_ready) {
        if (is_overdue) {
            refuse(changes, KL_WIRE_REQUEST_TIMED_OUT,
                   "Node %d is not ready to be a voter: %.200s.", changes->voter.id,
                   changes->probe_result.message);
        } else if (!changes->is_probing) {
            changes->is_probing = true;
            kl_greeting_send(context, changes->probe, PROBE_TIMEOUT_MS, on_probe_reply, changes);
        }
    } else if (changes->voter.id == context->node->id) {
        changes->state = CHANGE_TRANSFERRING;
        kl_quorum_start_leadership_transfer(context->quorum);
    } else {
        record_change(changes);
    }
    kl_buf_fini(&down);
}

static bool is_recorded(const struct kl_voter_changes *changes)
{
    return kl_voter_registry_is_voter(changes->context->voters, changes->voter.id) ==
           (changes->request.addition != NULL);
}

/* This node may have lost the leadership meanwhile, but a follower knows the configuration too. */
static bool is_applied(const struct kl_voter_changes *changes)
{
    const struct kl_raft_membership raft =
        kl_voter_registry_raft_membership(changes->context->voters);
    return kl_quorum_leader_id(changes->context->quorum) >= 0 &&
           (changes->request.addition ? kl_node_ids_contain(&raft.voting_nodes, changes->voter.id)
                                      : !kl_node_ids_contain(&raft.nodes, changes->voter.id));
}

/* After a transfer, the client is sent on only once the new leader has committed a batch. Kafka's
 * admin client looks the leader up once, and waits for its timeout if there is none yet. */
static bool needs_other_leader(const struct kl_voter_changes *changes)
{
    if (changes->state == CHANGE_TRANSFERRING) {
        /* If the transfer fails, the client's next attempt starts another. */
        return kl_metadata_log_committed(changes->context->metadata_log).epoch > changes->epoch ||
               kl_wall_ms() - changes->started_wall_ms >
                   2 * (int64_t)kl_quorum_voter_timeout_ms(changes->context);
    }
    return changes->state != CHANGE_APPLYING && !is_leader_in(changes, changes->epoch);
}

static void advance(struct kl_voter_changes *changes)
{
    const struct kl_quorum_context *context = changes->context;
    const bool is_overdue = kl_loop_now_ms(context->loop) >= changes->deadline_ms;
    if (changes->state == CHANGE_RECORDING && is_recorded(changes)) {
        changes->state = CHANGE_APPLYING;
    }
    if (changes->state == CHANGE_APPLYING && is_applied(changes)) {
        finish(changes, KL_WIRE_NONE, NULL);
    } else if (kl_quorum_is_stopping(context->quorum) || needs_other_leader(changes)) {
        finish(changes, KL_WIRE_NOT_CONTROLLER, NULL);
    } else if (changes->state == CHANGE_CHECKING) {
        check(changes, is_overdue);
    } else if (is_overdue) {
        finish(changes, KL_WIRE_REQUEST_TIMED_OUT,
               changes->state == CHANGE_APPLYING
                   ? "The change is committed, and takes effect when the voters have caught up."
                   : "The change is not committed yet.");
    }
}

static void keep_record_current(struct kl_voter_changes *changes)
{
    const struct kl_quorum_context *context = changes->context;
    struct kl_arena arena = { 0 };
    const struct kl_voters_record record = kl_voters_record_current(context, &arena);
    bool is_complete = true;
    KL_EACH(voter, record.voters) {
        is_complete &= voter->endpoints.count > 0 && !kl_uuid_is_zero(voter->voter_directory_id);
    }
    const bool is_authoritative = kl_voter_registry_is_authoritative(context->voters);
    if ((is_complete || is_authoritative) && !is_record_uncommitted(changes) &&
        kl_voters_record_is_due(context, &record) && find_outdated_voter(changes, -1) < 0 &&
        find_outdated_broker(changes) < 0) {
        propose(changes, &record);
    }
    kl_arena_fini(&arena);
}

static void on_timer(struct kl_timer *timer)
{
    struct kl_voter_changes *changes = KL_CONTAINER_OF(timer, struct kl_voter_changes, timer);
    const struct kl_quorum_context *context = changes->context;
    if (changes->state != CHANGE_NONE) {
        advance(changes);
    }
    if (changes->state != CHANGE_NONE) {
        kl_timer_start(timer, POLL_INTERVAL_MS);
    } else if (is_leader_in(changes, kl_quorum_epoch(context->quorum))) {
        keep_record_current(changes);
        /* A sole voter's record changes only at a restart or a request, so it needs no timer. */
        if (kl_voter_registry_ids(context->voters).count > 1) {
            kl_timer_start(timer, UPKEEP_INTERVAL_MS);
        }
    }
}

void kl_voter_changes_poll(struct kl_voter_changes *changes)
{
    if (kl_quorum_is_stopping(changes->context->quorum)) {
        kl_timer_stop(&changes->timer);
        on_timer(&changes->timer);
    } else {
        kl_timer_start(&changes->timer, 0);
    }
}

static bool is_same_change(const struct change_request *a, const struct change_request *b)
{
    return (a->addition != NULL) == (b->addition != NULL) && a->voter.id == b->voter.id &&
           kl_uuid_equal(a->voter.directory_id, b->voter.directory_id) &&
           kl_voter_address_equal(&a->voter.address, &b->voter.address) &&
           kl_str_equal(a->cluster_id, b->cluster_id) &&
           (!a->addition || a->addition->ack_when_committed == b->addition->ack_when_committed);
}

/* A broker sends its request again when it loses its connection or the leader, so a request for the
 * change in progress waits for the same result. Any other is refused, as by Kafka. */
static void join_or_refuse(struct kl_voter_changes *changes, const struct change_request *request,
                           struct waiter waiter)
{
    if (!is_same_change(request, &changes->request) || changes->waiter_count == MAX_WAITERS) {
        reply(request, waiter, KL_WIRE_REQUEST_TIMED_OUT,
              "Another change of the voters is in progress.");
        return;
    }
    changes->waiters[changes->waiter_count++] = waiter;

    /* This node leads again, so the transfer has failed, and the check starts another. */
    if (changes->state == CHANGE_TRANSFERRING) {
        changes->state = CHANGE_CHECKING;
    }
}

/* Returns whether the request has started a new change, and has not been refused. */
static bool begin(struct kl_voter_changes *changes, const struct change_request *request,
                  struct waiter waiter)
{
    const struct kl_quorum_context *context = changes->context;
    const struct kl_add_raft_voter_request *addition = request->addition;
    KL_ASSERT_OWNER(context->loop);
    if (!is_leader_in(changes, kl_quorum_epoch(context->quorum))) {
        reply(request, waiter, KL_WIRE_NOT_CONTROLLER, NULL);
        return false;
    }
    if (changes->state != CHANGE_NONE) {
        join_or_refuse(changes, request, waiter);
        return false;
    }
    changes->state = CHANGE_CHECKING;
    changes->request = *request;
    changes->voter = request->voter;
    changes->waiters[0] = waiter;
    changes->waiter_count = 1;
    changes->epoch = kl_quorum_epoch(context->quorum);
    changes->started_wall_ms = kl_wall_ms();
    changes->started_offset = committed_offset(changes);
    changes->deadline_ms =
        kl_loop_now_ms(context->loop) +
        (addition ? KL_MIN(addition->timeout_ms, MAX_TIMEOUT_MS) : MAX_TIMEOUT_MS);
    kl_timer_start(&changes->timer, 0);

    const int32_t broker_id = find_outdated_broker(changes);
    if (request->cluster_id.size > 0 &&
        kl_quorum_check_cluster(context->quorum, request->cluster_id) != KL_WIRE_NONE) {
        refuse(changes, KL_WIRE_INCONSISTENT_CLUSTER_ID, "This cluster's id is %s.",
               kl_quorum_cluster_id(context->quorum));
    } else if (broker_id >= 0) {
        refuse(changes, KL_WIRE_UNSUPPORTED_VERSION,
               "Broker %d does not support kraft.version 1. Upgrade or unregister it first.",
               broker_id);
    }
    return changes->state != CHANGE_NONE;
}

/* The address for the first controller listener. It is unknown if the request has none, or if any
 * listener is malformed or named twice. */
static struct kl_voter_address requested_address(const struct kl_add_raft_voter_request *request,
                                                 const char *listener_name)
{
    enum {
        MAX_LISTENERS = 16
    };
    struct kl_voter_address found = { 0 };
    bool is_valid = request->listeners.count <= MAX_LISTENERS;
    for (size_t i = 0; is_valid && i < request->listeners.count; i++) {
        const struct kl_add_raft_voter_request_listener *listener = &request->listeners.items[i];
        const struct kl_voter_address address = kl_voter_address_of(listener->host, listener->port);
        is_valid = address.host[0] && listener->name.size > 0 && listener->name.size < KL_HOST_SIZE;
        for (size_t earlier = 0; earlier < i; earlier++) {
            is_valid &= !kl_str_equal(request->listeners.items[earlier].name, listener->name);
        }
        found = kl_str_is(listener->name, listener_name) ? address : found;
    }
    return is_valid ? found : (struct kl_voter_address){ 0 };
}

void kl_quorum_add_voter(struct kl_quorum *quorum, const struct kl_add_raft_voter_request *request,
                         kl_quorum_reply_fn *on_reply, void *arg)
{
    struct kl_voter_changes *changes = kl_quorum_voter_changes(quorum);
    const struct kl_quorum_context *context = changes->context;
    const char *listener_name = context->node->controller_listener_name;
    const struct change_request change = {
        .addition = request,
        .cluster_id = request->cluster_id,
        .voter = { request->voter_id, request->voter_directory_id,
                   requested_address(request, listener_name) },
    };
    if (!begin(changes, &change, (struct waiter){ on_reply, arg })) {
        return;
    }
    if (!kl_quorum_has_libraft(quorum)) {
        refuse(changes, KL_WIRE_UNSUPPORTED_VERSION,
               "The controller was built without libraft, so it can only be the sole voter.");
        return;
    }
    if (!kl_quorum_own_address(quorum).host[0]) {
        refuse(changes, KL_WIRE_INVALID_REQUEST,
               "Node %d has no controller listener. Give it one, and restart it.",
               context->node->id);
        return;
    }
    const struct kl_voter *voter = &changes->voter;
    struct kl_voter_set voters;
    kl_voter_registry_voters(context->voters, &voters);
    const struct kl_voter *existing = kl_voter_set_find(&voters, voter->id);
    if (voter->id < 0 || !voter->address.host[0]) {
        refuse(changes, KL_WIRE_INVALID_REQUEST,
               "A voter needs an id of 0 or more, and one host and port for each listener, "
               "including %s.",
               listener_name);
    } else if (existing && voters.count > 1 && !kl_uuid_is_zero(voter->directory_id) &&
               kl_uuid_equal(existing->directory_id, voter->directory_id) &&
               kl_voter_address_equal(&existing->address, &voter->address)) {
        /* A broker sends its request again if the leader changes before the response. */
        changes->state = CHANGE_APPLYING;
    } else if (existing) {
        refuse(changes, KL_WIRE_DUPLICATE_VOTER,
               "Node %d is a voter already. To give it another address, remove it first.",
               voter->id);
    } else if (voters.count == KL_MAX_VOTERS) {
        refuse(changes, KL_WIRE_INVALID_REQUEST, "A quorum has at most %d voters.", KL_MAX_VOTERS);
    } else {
        changes->is_voter_ready = false;
        kl_fail(&changes->probe_result, KL_AGAIN, "it has not answered");
        changes->probe = kl_quorum_connect(context, context->loop, voter->id, &voter->address);
    }
}

void kl_quorum_remove_voter(struct kl_quorum *quorum,
                            const struct kl_remove_raft_voter_request *request,
                            kl_quorum_reply_fn *on_reply, void *arg)
{
    struct kl_voter_changes *changes = kl_quorum_voter_changes(quorum);
    const struct change_request change = {
        .cluster_id = request->cluster_id,
        .voter = { .id = request->voter_id, .directory_id = request->voter_directory_id },
    };
    if (!begin(changes, &change, (struct waiter){ on_reply, arg })) {
        return;
    }
    struct kl_arena arena = { 0 };
    const struct kl_voters_record record = kl_voters_record_current(changes->context, &arena);
    const struct kl_voters_record_voter *leaving = NULL;
    int32_t unlocated_id = -1;
    KL_EACH(voter, record.voters) {
        if (voter->voter_id == request->voter_id) {
            leaving = voter;
        } else if (voter->endpoints.count == 0) {
            unlocated_id = voter->voter_id;
        }
    }
    if (!leaving) {
        refuse(changes, KL_WIRE_VOTER_NOT_FOUND, "Node %d is not a voter.", request->voter_id);
    } else if (!kl_uuid_is_zero(request->voter_directory_id) &&
               !kl_uuid_is_zero(leaving->voter_directory_id) &&
               !kl_uuid_equal(request->voter_directory_id, leaving->voter_directory_id)) {
        refuse(changes, KL_WIRE_VOTER_NOT_FOUND, "The directory id of voter %d is %s.",
               request->voter_id, kl_uuid_format(leaving->voter_directory_id).text);
    } else if (record.voters.count == 1) {
        refuse(changes, KL_WIRE_INVALID_REQUEST, "Node %d is the only voter.", request->voter_id);
    } else if (unlocated_id >= 0) {
        refuse(changes, KL_WIRE_INVALID_REQUEST,
               "The address of voter %d is unknown. Start that voter first.", unlocated_id);
    }
    kl_arena_fini(&arena);
}

struct kl_voter_changes *kl_voter_changes_new(const struct kl_quorum_context *context)
{
    struct kl_voter_changes *changes = KL_NEW(struct kl_voter_changes);
    changes->context = context;
    changes->record_epoch = -1;
    kl_timer_init(&changes->timer, context->loop, on_timer);
    return changes;
}

void kl_voter_changes_free(struct kl_voter_changes *changes)
{
    free(changes);
}
