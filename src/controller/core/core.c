/* The controller's state machine: runs operations, proposes their records, holds responses until
 * the commit, and handles leadership changes and timers. */
#include "klamm/controller/core.h"

#include "brokers/broker_heartbeat.h"
#include "core/internal.h"
#include "core/soft_state.h"
#include "klamm/base/assert.h"
#include "klamm/base/clock.h"
#include "klamm/base/logging.h"
#include "klamm/config/config.h"
#include "partitions/bulk_update.h"
#include "security/delegation_tokens.h"

struct kl_controller_core {
    struct kl_config *config;
    struct kl_raft_client *raft_client;
    struct kl_controller_host host;
    struct kl_list waiting; /* Calls that wait for a commit, in offset order. */
    struct kl_list ready;

    /* These fields are valid for one leader epoch. */
    const struct kl_image *image; /* NULL unless this node is the active controller. */
    struct kl_soft_state soft;
    int64_t next_offset;
    int64_t committed_offset;
    int64_t rebalance_at_ms;
    int64_t token_check_at_ms;
    struct kl_str next_token_id; /* Null unless a check of the delegation tokens is under way. */
};

void *kl_decision_refusal(const struct kl_decision *decision, const void *request,
                          struct kl_api_error outcome, struct kl_arena *arena)
{
    void *response = kl_message_new(&decision->api->response, arena);
    decision->refuse(request, outcome, arena, response);
    return response;
}

static int64_t now_ms(const struct kl_controller_core *core)
{
    return core->host.now_ms(core->host.arg);
}

static void begin_operation(struct kl_controller_core *core, struct kl_operation *op,
                            struct kl_proposal *proposal, bool may_span_batches)
{
    op->config = core->config;
    op->now_ms = now_ms(core);
    op->wall_ms = core->host.wall_ms(core->host.arg);
    op->soft = &core->soft;
    kl_operation_begin(op, proposal, core->image, core->next_offset, may_span_batches);
}

/* Proposes the operation's records, unless it failed or is a dry run. Returns its final outcome. */
static struct kl_api_error finish_operation(struct kl_controller_core *core,
                                            struct kl_operation *op, struct kl_api_error outcome)
{
    outcome = outcome.error ? outcome : op->proposal->failure;
    if (!outcome.error && !op->is_dry_run && op->proposal->sizes.count > 0) {
        kl_operation_propose(op, core->raft_client);
        core->next_offset = kl_operation_next_offset(op);
        kl_balancer_on_change(op, core->image);
        kl_image_release(core->image);
        core->image = kl_image_retain(op->image);
        kl_controller_update_gauges(core->image);
    } else {
        kl_sessions_limit_reply_offsets(&core->soft.sessions, core->next_offset);
        kl_sessions_on_committed(&core->soft.sessions, core->committed_offset, op->now_ms);
    }
    kl_operation_end(op);
    return outcome;
}

/* Runs an operation that the controller starts itself, without a request. */
static void run_internal_operation(struct kl_controller_core *core,
                                   void (*action)(struct kl_operation *op, void *arg), void *arg)
{
    struct kl_arena arena = { 0 };
    struct kl_operation op = { .arena = &arena };
    struct kl_proposal proposal;
    begin_operation(core, &op, &proposal, true);
    action(&op, arg);
    finish_operation(core, &op, KL_SUCCESS);
    kl_arena_fini(&arena);
}

static int64_t next_token_check_ms(const struct kl_controller_core *core)
{
    return core->image && core->image->delegation_tokens.count > 0 ? core->token_check_at_ms
                                                                   : INT64_MAX;
}

/* Schedules the next kl_controller_core_run. The leader rebalance is scheduled only while some
 * partition is not led by its first replica. */
static void schedule_wakeup(struct kl_controller_core *core)
{
    if (!core->image || core->image->partition_counts.imbalanced == 0 ||
        !kl_config_bool(core->config, KL_SET_AUTO_LEADER_REBALANCE_ENABLE)) {
        core->rebalance_at_ms = INT64_MAX;
    } else if (core->rebalance_at_ms == INT64_MAX) {
        const int64_t seconds =
            kl_config_long(core->config, KL_SET_LEADER_IMBALANCE_CHECK_INTERVAL_SECONDS);
        core->rebalance_at_ms =
            kl_deadline_ms(now_ms(core), KL_MIN(seconds, INT64_MAX / 1000) * 1000);
    }
    const int64_t check_at_ms =
        KL_MIN(kl_sessions_next_check_ms(&core->soft.sessions), next_token_check_ms(core));
    const int64_t due_ms =
        KL_MIN(KL_MIN(core->rebalance_at_ms, core->soft.balancer.run_at_ms), check_at_ms);
    core->host.wake_at(core->host.arg, kl_list_is_empty(&core->ready) ? due_ms : now_ms(core));
}

static struct kl_controller_call *call_of(struct kl_list *link)
{
    return KL_CONTAINER_OF(link, struct kl_controller_call, link);
}

static void complete_ready_calls(struct kl_controller_core *core)
{
    for (struct kl_list *link; (link = kl_list_pop_front(&core->ready));) {
        call_of(link)->on_done(call_of(link), call_of(link)->response);
    }
}

static void fail_not_controller(struct kl_controller_core *core, struct kl_controller_call *call)
{
    call->response = kl_decision_refusal(call->decision, call->request,
                                         kl_api_error_of(KL_WIRE_NOT_CONTROLLER), call->arena);
    kl_list_push_back(&core->ready, &call->link);
}

void kl_controller_core_submit(struct kl_controller_core *core, struct kl_controller_call *call)
{
    if (!core->image) {
        fail_not_controller(core, call);
        schedule_wakeup(core);
        return;
    }
    const struct kl_decision *decision = call->decision;
    struct kl_operation op = { .arena = call->arena,
                               .version = call->version,
                               .permissions = call->permissions };
    struct kl_proposal proposal;
    begin_operation(core, &op, &proposal, decision->may_span_batches);
    proposal.is_for_client = true;
    call->response = kl_message_new(&decision->api->response, call->arena);
    const struct kl_api_error outcome =
        finish_operation(core, &op, decision->decide(&op, call->request, call->response));
    if (outcome.error) {
        call->response = kl_decision_refusal(decision, call->request, outcome, call->arena);
    }

    /* Even an error or a read-only response depends on earlier uncommitted records, which a
     * failover could lose. So every response waits until those are committed. */
    call->end_offset = core->next_offset;
    kl_list_push_back(call->end_offset > core->committed_offset ? &core->waiting : &core->ready,
                      &call->link);
    schedule_wakeup(core);
}

struct fencing {
    int32_t broker_id;
    enum kl_fence_cause cause;
};

static void fence_and_close_session(struct kl_operation *op, void *arg)
{
    const struct fencing *fencing = arg;
    kl_sessions_close(&op->soft->sessions, fencing->broker_id);
    kl_fence_broker(op, fencing->broker_id, fencing->cause);
}

static void on_session_checked(void *arg, int32_t broker_id, enum kl_session_state state)
{
    struct kl_controller_core *core = arg;
    const struct kl_node_image *broker = kl_image_broker(core->image, broker_id);
    if (state == KL_SESSION_EXPIRED) {
        run_internal_operation(core, fence_and_close_session,
                               &(struct fencing){ broker_id, KL_FENCE_TIMED_OUT });
    } else if (state == KL_SESSION_OVERDUE && broker && !broker->fenced) {
        core->host.on_overdue(core->host.arg, broker);
    }
}

void kl_controller_core_on_connection_refused(struct kl_controller_core *core, int32_t broker_id,
                                              int64_t broker_epoch)
{
    const enum kl_session_state state =
        kl_sessions_state_of(&core->soft.sessions, broker_id, now_ms(core));
    if (state == KL_SESSION_NONE || state == KL_SESSION_LIVE) {
        return;
    }
    const struct kl_node_image *broker = kl_image_broker(core->image, broker_id);
    if (broker && broker->epoch == broker_epoch) {
        run_internal_operation(core, fence_and_close_session,
                               &(struct fencing){ broker_id, KL_FENCE_CRASHED });
        schedule_wakeup(core);
    }
}

static void rebalance_leaders(struct kl_operation *op, void *arg)
{
    (void)arg;
    const size_t moved = kl_elect_preferred_leaders(op);
    if (moved > 0) {
        KL_INFO(CONTROLLER, "elected the preferred leaders of %zu partitions", moved);
    }
}

/* The check stays due until its last step, so other work runs between the steps. */
static void check_tokens(struct kl_operation *op, void *arg)
{
    struct kl_controller_core *core = arg;
    kl_remove_expired_tokens(op, &core->next_token_id);
    if (!core->next_token_id.data) {
        core->token_check_at_ms = kl_deadline_ms(
            op->now_ms, kl_config_long(core->config, KL_SET_TOKEN_EXPIRY_CHECK_INTERVAL_MS));
    }
}

static void run_balancer(struct kl_operation *op, void *arg)
{
    (void)arg;
    kl_balancer_run(op);
}

void kl_controller_core_run(struct kl_controller_core *core)
{
    complete_ready_calls(core);
    const int64_t at_ms = now_ms(core);
    kl_sessions_check(&core->soft.sessions, at_ms, on_session_checked, core);
    if (core->image && core->rebalance_at_ms <= at_ms) {
        core->rebalance_at_ms = INT64_MAX;
        run_internal_operation(core, rebalance_leaders, NULL);
    }
    if (next_token_check_ms(core) <= at_ms) {
        run_internal_operation(core, check_tokens, core);
    }
    if (core->soft.balancer.run_at_ms <= at_ms) {
        run_internal_operation(core, run_balancer, NULL);
    }
    schedule_wakeup(core);
}

static void activate(struct kl_operation *op, void *host)
{
    kl_controller_activate(op, host);
    kl_balancer_on_change(op, NULL);
}

static void on_elected(void *arg, int32_t epoch, const struct kl_image *committed,
                       int64_t next_offset)
{
    struct kl_controller_core *core = arg;
    KL_ASSERT(!core->image);
    KL_INFO(CONTROLLER, "this node is the active controller, in epoch %d", epoch);
    core->image = kl_image_retain(committed);
    core->next_offset = core->committed_offset = next_offset;
    core->token_check_at_ms = now_ms(core);
    core->soft.cluster_id = core->host.cluster_id(core->host.arg);
    run_internal_operation(core, activate, &core->host);
    kl_controller_update_gauges(core->image);
    schedule_wakeup(core);
}

static void on_committed(void *arg, int64_t end_offset)
{
    struct kl_controller_core *core = arg;
    core->committed_offset = end_offset;
    kl_sessions_on_committed(&core->soft.sessions, end_offset, now_ms(core));
    while (!kl_list_is_empty(&core->waiting) &&
           call_of(core->waiting.next)->end_offset <= end_offset) {
        kl_list_push_back(&core->ready, kl_list_pop_front(&core->waiting));
    }
    complete_ready_calls(core);
    schedule_wakeup(core);
}

static void on_offsets_taken(void *arg, int64_t next_offset)
{
    struct kl_controller_core *core = arg;
    core->next_offset = next_offset;
}

static void on_leadership_lost(void *arg)
{
    struct kl_controller_core *core = arg;
    if (core->image) {
        KL_INFO(CONTROLLER, "this node is no longer the active controller");
    }
    kl_image_release(core->image);
    core->image = NULL;
    kl_sessions_fini(&core->soft.sessions);
    kl_log_ends_fini(&core->soft.log_ends);
    kl_balancer_reset(&core->soft.balancer);
    kl_token_index_fini(&core->soft.token_index);
    kl_str_free(core->next_token_id);
    core->next_token_id = KL_STR_NULL;
    kl_effective_config_cache_fini(&core->soft.settings);
    kl_controller_update_gauges(NULL);
    for (struct kl_list *link; (link = kl_list_pop_front(&core->waiting));) {
        fail_not_controller(core, call_of(link));
    }
    complete_ready_calls(core);
    schedule_wakeup(core);
}

struct kl_controller_core *kl_controller_core_new(struct kl_config *config,
                                                  struct kl_raft_client *raft_client,
                                                  const struct kl_controller_host *host,
                                                  uint64_t seed)
{
    struct kl_controller_core *core = KL_NEW(struct kl_controller_core);
    core->config = kl_config_retain(config);
    core->raft_client = raft_client;
    core->host = *host;
    core->soft.raft_client = raft_client;
    core->soft.rng.state = seed;
    kl_balancer_init(&core->soft.balancer, &core->host, config);
    core->rebalance_at_ms = INT64_MAX;
    kl_list_init(&core->waiting);
    kl_list_init(&core->ready);
    raft_client->listen(raft_client, &(struct kl_raft_client_listener){ on_elected, on_committed,
                                                                        on_leadership_lost, core,
                                                                        on_offsets_taken });
    return core;
}

void kl_controller_core_free(struct kl_controller_core *core)
{
    core->raft_client->listen(core->raft_client, NULL);
    on_leadership_lost(core);
    kl_config_release(core->config);
    free(core);
}

const struct kl_image *kl_controller_core_image(const struct kl_controller_core *core)
{
    return core->image;
}
