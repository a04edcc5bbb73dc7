#include "klamm/controller/core.h"

#include "brokers/broker_heartbeat.h"
#include "core/internal.h"
#include "core/soft_state.h"
#include "klamm/base/assert.h"
#include "klamm/base/clock.h"
#include "klamm/base/logging.h"
#include "klamm/config/config.h"
#include "klamm/metadata/features.h"
#include "partitions/bulk_update.h"

struct kl_controller_core {
    struct kl_config *config;
    struct kl_raft_client *journal;
    struct kl_controller_host host;
    struct kl_list waiting; /* For a commit, in order of their offsets. */
    struct kl_list ready;

    /* These last for one epoch. */
    const struct kl_image *image; /* NULL unless this node leads. */
    struct kl_soft_state soft;
    int64_t next_offset;
    int64_t committed_offset;
    int64_t balance_at_ms;
};

void *kl_decision_refusal(const struct kl_decision *decision, const void *request,
                          struct kl_api_error verdict, struct kl_arena *arena)
{
    void *response = kl_message_new(&decision->api->response, arena);
    decision->refuse(request, verdict, arena, response);
    return response;
}

static int64_t now_ms(const struct kl_controller_core *core)
{
    return core->host.now_ms(core->host.arg);
}

static void begin(struct kl_controller_core *core, struct kl_operation *op,
                  struct kl_proposal *proposal, bool is_divisible)
{
    op->config = core->config;
    op->now_ms = now_ms(core);
    op->soft = &core->soft;
    kl_operation_begin(op, proposal, core->image, core->next_offset, is_divisible);
}

/* Proposes the operation's records, unless it failed, and returns its verdict. */
static struct kl_api_error conclude(struct kl_controller_core *core, struct kl_operation *op,
                                    struct kl_api_error verdict)
{
    verdict = verdict.error ? verdict : op->proposal->failure;
    if (!verdict.error && !op->is_dry_run && op->proposal->sizes.count > 0) {
        kl_operation_propose(op, core->journal);
        core->next_offset = kl_operation_next_offset(op);
        kl_image_release(core->image);
        core->image = kl_image_retain(op->image);
        kl_controller_measure(core->image);
    } else {
        /* A reply waits for no offset that was never proposed. */
        KL_EACH(session, core->soft.sessions.all) {
            session->reply_offset = KL_MIN(session->reply_offset, core->next_offset);
        }
        kl_sessions_on_committed(&core->soft.sessions, core->committed_offset, op->now_ms);
    }
    kl_operation_end(op);
    return verdict;
}

/* Runs an operation that no client asked for. */
static void act(struct kl_controller_core *core, void (*action)(struct kl_operation *op, void *arg),
                void *arg)
{
    struct kl_arena arena = { 0 };
    struct kl_operation op = { .arena = &arena };
    struct kl_proposal proposal;
    begin(core, &op, &proposal, true);
    action(&op, arg);
    conclude(core, &op, KL_SUCCESS);
    kl_arena_fini(&arena);
}

/* The balance check is armed only while there is something to balance. */
static void schedule(struct kl_controller_core *core)
{
    if (!core->image || core->image->partition_counts.imbalanced == 0 ||
        !kl_config_bool(core->config, KL_SET_AUTO_LEADER_REBALANCE_ENABLE)) {
        core->balance_at_ms = INT64_MAX;
    } else if (core->balance_at_ms == INT64_MAX) {
        const int64_t seconds =
            kl_config_long(core->config, KL_SET_LEADER_IMBALANCE_CHECK_INTERVAL_SECONDS);
        core->balance_at_ms =
            kl_deadline_ms(now_ms(core), KL_MIN(seconds, INT64_MAX / 1000) * 1000);
    }
    const int64_t check_at_ms = kl_sessions_next_check_ms(&core->soft.sessions);
    const int64_t due_ms = KL_MIN(core->balance_at_ms, check_at_ms);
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

static void turn_away(struct kl_controller_core *core, struct kl_controller_call *call)
{
    call->response = kl_decision_refusal(call->decision, call->request,
                                         kl_api_error_of(KL_WIRE_NOT_CONTROLLER), call->arena);
    kl_list_push_back(&core->ready, &call->link);
}

void kl_controller_core_submit(struct kl_controller_core *core, struct kl_controller_call *call)
{
    if (!core->image) {
        turn_away(core, call);
        schedule(core);
        return;
    }
    const struct kl_decision *decision = call->decision;
    struct kl_operation op = { .arena = call->arena,
                               .version = call->version,
                               .permissions = call->permissions };
    struct kl_proposal proposal;
    begin(core, &op, &proposal, decision->is_divisible);
    proposal.is_for_client = true;
    call->response = kl_message_new(&decision->api->response, call->arena);
    const struct kl_api_error verdict =
        conclude(core, &op, decision->decide(&op, call->request, call->response));
    if (verdict.error) {
        call->response = kl_decision_refusal(decision, call->request, verdict, call->arena);
    }

    /* Even a refusal or a read rests on earlier proposals, which may yet be lost. */
    call->end_offset = core->next_offset;
    kl_list_push_back(call->end_offset > core->committed_offset ? &core->waiting : &core->ready,
                      &call->link);
    schedule(core);
}

struct fencing {
    int32_t broker_id;
    enum kl_fence_cause cause;
};

static void end_session(struct kl_operation *op, void *arg)
{
    const struct fencing *fencing = arg;
    kl_sessions_close(&op->soft->sessions, fencing->broker_id);
    kl_fence_broker(op, fencing->broker_id, fencing->cause);
}

static void check_sessions(struct kl_controller_core *core, int64_t at_ms)
{
    /* Backwards, because closing a session moves the last one into its place. */
    for (size_t i = core->soft.sessions.all.count; i-- > 0;) {
        struct kl_session *session = &core->soft.sessions.all.items[i];
        if (session->check_at_ms > at_ms) {
            continue;
        }
        const enum kl_session_health health = kl_session_check(session, at_ms);
        const struct kl_node_image *broker = kl_image_broker(core->image, session->broker_id);
        if (health == KL_SESSION_EXPIRED) {
            act(core, end_session, &(struct fencing){ session->broker_id, KL_FENCE_TIMED_OUT });
        } else if (health == KL_SESSION_OVERDUE && broker && !broker->fenced) {
            core->host.on_overdue(core->host.arg, broker);
        }
    }
}

void kl_controller_core_on_refused(struct kl_controller_core *core, int32_t broker_id,
                                   int64_t broker_epoch)
{
    const struct kl_session *session = kl_sessions_find(&core->soft.sessions, broker_id);
    if (!session || kl_session_health(session, now_ms(core)) == KL_SESSION_LIVE) {
        return;
    }
    const struct kl_node_image *broker = kl_image_broker(core->image, broker_id);
    if (broker && broker->epoch == broker_epoch) {
        act(core, end_session, &(struct fencing){ broker_id, KL_FENCE_CRASHED });
        schedule(core);
    }
}

static void balance(struct kl_operation *op, void *arg)
{
    (void)arg;
    const size_t moved = kl_sweep_to_preferred_leaders(op);
    if (moved > 0) {
        KL_INFO(CONTROLLER, "gave %zu partitions back to their preferred leaders", moved);
    }
}

void kl_controller_core_run(struct kl_controller_core *core)
{
    complete_ready_calls(core);
    const int64_t at_ms = now_ms(core);
    check_sessions(core, at_ms);
    if (core->image && core->balance_at_ms <= at_ms) {
        core->balance_at_ms = INT64_MAX;
        act(core, balance, NULL);
    }
    schedule(core);
}

static void take_over(struct kl_operation *op, void *arg)
{
    const struct kl_controller_host *host = arg;
    const bool is_new_cluster = op->image->metadata_version == 0;
    for (size_t i = 0; is_new_cluster && i < kl_feature_count; i++) {
        const struct kl_feature_level_record record = { kl_str_from(kl_features[i].name),
                                                        kl_features[i].initial_level };
        if (record.feature_level > 0) {
            kl_operation_emit(op, &kl_feature_level_record_schema, &record);
        }
    }
    kl_operation_refresh(op);
    if (is_new_cluster) {
        kl_policy_choose_new_cluster_defaults(op);
        if (host->on_bootstrap) {
            host->on_bootstrap(host->arg, op);
        }
        kl_operation_refresh(op);
    }
    const bool has_new_minimums = kl_policy_pin_minimums(op);

    /* The last controller may have been cut short, or have had other settings. */
    kl_sweep(op, -1, has_new_minimums ? kl_amend_for_higher_minimum : NULL, NULL);
    KL_TREE_EACH(struct kl_node_image, broker, &op->image->brokers) {
        const bool has_ended =
            host->is_sole_voter_and_broker && broker->id == kl_config_node(op->config)->id;
        if (!broker->fenced && !has_ended) {
            struct kl_session *session =
                kl_sessions_open(&op->soft->sessions, op->config, broker, op->now_ms);
            session->shutdown_offset = op->image->offset;
            const int64_t silence_ms = host->predecessor_silence_ms(host->arg, broker->id);
            kl_session_backdate(session, silence_ms);
        }
    }
}

static void on_elected(void *arg, int32_t epoch, const struct kl_image *committed,
                       int64_t next_offset)
{
    struct kl_controller_core *core = arg;
    KL_ASSERT(!core->image);
    KL_INFO(CONTROLLER, "this node is the active controller, in epoch %d", epoch);
    core->image = kl_image_retain(committed);
    core->next_offset = core->committed_offset = next_offset;
    core->soft.cluster_id = core->host.cluster_id(core->host.arg);
    act(core, take_over, &core->host);
    kl_controller_measure(core->image);
    schedule(core);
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
    schedule(core);
}

static void on_deposed(void *arg)
{
    struct kl_controller_core *core = arg;
    if (core->image) {
        KL_INFO(CONTROLLER, "this node is no longer the active controller");
    }
    kl_image_release(core->image);
    core->image = NULL;
    kl_sessions_fini(&core->soft.sessions);
    kl_log_ends_fini(&core->soft.log_ends);
    kl_settings_cache_fini(&core->soft.settings);
    kl_controller_measure(NULL);
    for (struct kl_list *link; (link = kl_list_pop_front(&core->waiting));) {
        turn_away(core, call_of(link));
    }
    complete_ready_calls(core);
    schedule(core);
}

struct kl_controller_core *kl_controller_core_new(struct kl_config *config,
                                                  struct kl_raft_client *journal,
                                                  const struct kl_controller_host *host,
                                                  uint64_t seed)
{
    struct kl_controller_core *core = KL_NEW(struct kl_controller_core);
    core->config = kl_config_retain(config);
    core->journal = journal;
    core->host = *host;
    core->soft.journal = journal;
    core->soft.rng.state = seed;
    core->balance_at_ms = INT64_MAX;
    kl_list_init(&core->waiting);
    kl_list_init(&core->ready);
    journal->listen(
        journal, &(struct kl_raft_client_listener){ on_elected, on_committed, on_deposed, core });
    return core;
}

void kl_controller_core_free(struct kl_controller_core *core)
{
    core->journal->listen(core->journal, NULL);
    on_deposed(core);
    kl_config_release(core->config);
    free(core);
}

const struct kl_image *kl_controller_core_image(const struct kl_controller_core *core)
{
    return core->image;
}
