#include "libraft/bootstrap.h"

#include "klamm/base/logging.h"
#include "klamm/log/log_manager.h"
#include "klamm/net/client.h"
#include "libraft/raft_id.h"
#include "libraft/state_transfer.h"

#define GREETING_INTERVAL_MS 50

/* A member's answer holds all the metadata. */
#define GREETING_TIMEOUT_MS 30000

#define FIRST_COMPLAINT_MS 2000
#define COMPLAINT_INTERVAL_MS 10000

/* A quorum that is founded on an existing log skips this many epochs. The voters that were lost may
 * have reached later epochs than the survivors know. If the new quorum used one of those again, a
 * broker could take different records at the same offset and epoch for the ones that it has. */
#define SKIPPED_EPOCHS 100000

/* What a voter that is no member brings to a founding. */
struct stake {
    int64_t raft_id;
    char *cluster_id;
    struct kl_position end;
    int32_t highest_epoch;
    bool has_partitions;
};

struct voter {
    struct kl_founding *founding;
    const struct kl_voter_config *config;
    struct kl_client *client; /* NULL for this node. */
    struct kl_timer timer;
    bool has_stake;
    struct stake stake;
    struct kl_error trouble; /* Why it has none. */
};

struct kl_founding {
    struct kl_quorum *quorum;
    const char *path;
    struct kl_membership *membership;
    void (*on_member)(void *arg);
    void *arg;

    struct kl_quorum_greeting_request greeting;
    struct voter voters[KL_MAX_VOTERS];
    size_t voter_count;
    struct kl_timer complaint_timer;
    bool is_decided;

    struct kl_charter charter;
    char *cluster_id;
    struct kl_bytes state;
    struct kl_capture_order barrier;
    struct kl_job job;
    enum kl_status status;
    struct kl_error error;
};

static void describe_self(struct kl_quorum *quorum, int64_t raft_id,
                          struct kl_quorum_greeting_response *response)
{
    *response = kl_quorum_greeting_response_defaults;
    response->node_id = quorum->node->id;
    response->raft_id = raft_id;
    response->voter_ids = kl_i32_array_of(quorum->voter_ids.items, quorum->voter_ids.count);
    response->cluster_id = kl_str_from(kl_quorum_cluster_id(quorum));
    response->end_offset = quorum->ledger.committed.offset;
    response->last_epoch = quorum->ledger.committed.epoch;
    response->highest_epoch = quorum->epoch_at_open;
    response->has_partitions = kl_log_manager_has_partitions(quorum->options.store);
}

struct answer {
    struct kl_state_order order;
    struct kl_quorum_greeting_response response;
    struct kl_buf charter;
    kl_quorum_reply_fn *on_reply;
    void *arg;
};

static void on_state_exported(struct kl_state_order *order, struct kl_buf *state)
{
    struct answer *answer = KL_CONTAINER_OF(order, struct answer, order);
    answer->response.error_code = state->size > 0 ? KL_WIRE_NONE : KL_WIRE_BROKER_NOT_AVAILABLE;
    answer->response.charter = kl_buf_bytes(&answer->charter);
    answer->response.state = kl_buf_bytes(state);
    answer->on_reply(answer->arg, &answer->response);
    kl_buf_fini(state);
    kl_buf_fini(&answer->charter);
    free(answer);
}

void kl_founding_answer(struct kl_quorum *quorum, const struct kl_membership *membership,
                        kl_quorum_reply_fn *on_reply, void *arg)
{
    struct kl_quorum_greeting_response response;
    describe_self(quorum, membership->raft_id, &response);
    if (!membership->is_member) {
        on_reply(arg, &response);
        return;
    }
    struct answer *answer = KL_NEW(struct answer);
    answer->order.on_exported = on_state_exported;
    answer->response = response;
    answer->on_reply = on_reply;
    answer->arg = arg;
    kl_charter_format(&membership->charter, &answer->charter);
    kl_state_export(quorum, &answer->order);
}

/* The metadata and the cluster id are durable before the voter counts as a member. */
static void become_member(struct kl_job *job)
{
    struct kl_founding *founding = KL_CONTAINER_OF(job, struct kl_founding, job);
    founding->status = kl_log_sync(founding->quorum->ledger.log, INT64_MAX, &founding->error);
    if (founding->status == KL_OK) {
        founding->status = kl_raft_dir_create(founding->path, founding->membership->raft_id,
                                              &founding->charter, &founding->error);
    }
}

static void on_became_member(struct kl_job *job)
{
    struct kl_founding *founding = KL_CONTAINER_OF(job, struct kl_founding, job);
    struct kl_quorum *quorum = founding->quorum;
    if (founding->status != KL_OK) {
        kl_quorum_fail(quorum, founding->error.message);
    } else if (!quorum->is_stopping) {
        founding->membership->charter = founding->charter;
        founding->membership->is_member = true;
        founding->on_member(founding->arg);
    }
    kl_quorum_end_work(quorum);
}

static void run_job(struct kl_founding *founding, void (*work)(struct kl_job *),
                    void (*done)(struct kl_job *))
{
    const struct kl_quorum_options *options = &founding->quorum->options;
    founding->job = (struct kl_job){ .work = work, .done = done };
    kl_quorum_begin_work(founding->quorum);
    kl_workers_submit(options->workers, &founding->job, options->loop);
}

static void on_ledger_ready(struct kl_capture_order *order, struct kl_capture *capture)
{
    if (capture->image) {
        run_job(KL_CONTAINER_OF(order, struct kl_founding, barrier), become_member,
                on_became_member);
    }
    kl_capture_fini(capture);
}

static void identify(struct kl_job *job)
{
    struct kl_founding *founding = KL_CONTAINER_OF(job, struct kl_founding, job);
    founding->status = kl_log_manager_identify(founding->quorum->options.store,
                                               founding->cluster_id, &founding->error);
}

/* The cluster id went first, since a log without one is refused at the next start. */
static void on_identified(struct kl_job *job)
{
    struct kl_founding *founding = KL_CONTAINER_OF(job, struct kl_founding, job);
    struct kl_quorum *quorum = founding->quorum;
    if (founding->status != KL_OK) {
        kl_quorum_fail(quorum, founding->error.message);
    } else if (founding->state.data && !kl_state_import(&quorum->ledger, founding->state, true)) {
        kl_quorum_fail(quorum, "another voter sent metadata that cannot be decoded");
    } else if (!quorum->ledger.is_stopped) {
        founding->barrier = (struct kl_capture_order){ .on_captured = on_ledger_ready };
        kl_ledger_capture(&quorum->ledger, &founding->barrier);
    }
    kl_bytes_free(founding->state);
    founding->state = KL_BYTES_NULL;
    kl_quorum_end_work(quorum);
}

/* The charter is settled. state is null for the voter that wrote it. */
static void enter(struct kl_founding *founding, struct kl_str cluster_id, struct kl_bytes state)
{
    kl_founding_stop(founding);
    founding->cluster_id = kl_format("%.*s", KL_STR_ARG(cluster_id));
    founding->state = kl_bytes_dup(state);
    run_job(founding, identify, on_identified);
}

static void give_up(struct kl_founding *founding)
{
    kl_founding_stop(founding);
    kl_quorum_fail(founding->quorum, founding->error.message);
}

static void found(struct kl_founding *founding, const char *cluster_id)
{
    struct kl_charter *charter = &founding->charter;
    *charter = (struct kl_charter){ .quorum_id = kl_uuid_random() };
    for (size_t i = 0; i < founding->voter_count; i++) {
        const struct stake *stake = &founding->voters[i].stake;
        charter->founders[charter->founder_count++] = stake->raft_id;
        charter->epoch_base = KL_MAX(charter->epoch_base, stake->highest_epoch);
    }
    if (charter->epoch_base > 0 && charter->epoch_base < (INT32_MAX / 2) - SKIPPED_EPOCHS) {
        charter->epoch_base += SKIPPED_EPOCHS;
    }
    const struct kl_uuid_text new_id = kl_uuid_format(kl_uuid_random());
    KL_INFO(QUORUM, "founding a quorum of %zu voters for %s cluster %s", founding->voter_count,
            cluster_id ? "the existing" : "the new", cluster_id ? cluster_id : new_id.text);
    enter(founding, kl_str_from(cluster_id ? cluster_id : new_id.text), KL_BYTES_NULL);
}

static bool outranks(const struct voter *a, const struct voter *b)
{
    return kl_position_equal(a->stake.end, b->stake.end)
               ? a->config->id < b->config->id
               : kl_position_precedes(b->stake.end, a->stake.end);
}

static void consider_founding(struct kl_founding *founding)
{
    const struct voter *leading = founding->voters;
    const struct voter *named = NULL;
    const struct voter *stocked = NULL;
    for (size_t i = 0; i < founding->voter_count; i++) {
        const struct voter *voter = &founding->voters[i];
        if (!voter->has_stake) {
            return;
        }
        if (named && voter->stake.cluster_id &&
            strcmp(named->stake.cluster_id, voter->stake.cluster_id) != 0) {
            kl_fail(&founding->error, KL_INVALID,
                    "the directories of voter %d belong to cluster %s, and those of voter %d to "
                    "cluster %s",
                    named->config->id, named->stake.cluster_id, voter->config->id,
                    voter->stake.cluster_id);
            give_up(founding);
            return;
        }
        named = voter->stake.cluster_id ? voter : named;
        stocked = voter->stake.has_partitions ? voter : stocked;
        leading = outranks(voter, leading) ? voter : leading;
    }
    if (stocked && leading->stake.end.offset == 0) {
        kl_fail(&founding->error, KL_INVALID,
                "voter %d holds partitions, but no voter has the metadata log for them. If it is "
                "on a disk that is not mounted, mount it",
                stocked->config->id);
        give_up(founding);
    } else if (leading->config->id == founding->quorum->node->id) {
        found(founding, named ? named->stake.cluster_id : NULL);
    }
}

static void join(struct voter *voter, const struct kl_quorum_greeting_response *response)
{
    struct kl_founding *founding = voter->founding;
    if (kl_quorum_check_cluster(founding->quorum, response->cluster_id) != KL_WIRE_NONE) {
        kl_fail(&founding->error, KL_INVALID,
                "the data directories belong to cluster %s, but voter %d is a member of cluster "
                "%.*s; check log.dirs and controller.quorum.voters",
                kl_quorum_cluster_id(founding->quorum), voter->config->id,
                KL_STR_ARG(response->cluster_id));
        give_up(founding);
    } else if (response->cluster_id.size == 0 || response->state.size == 0 ||
               kl_charter_parse(response->charter, &founding->charter, NULL) != KL_OK) {
        kl_fail(&voter->trouble, KL_INVALID, "its answer is malformed");
    } else {
        KL_INFO(QUORUM, "joining the quorum of cluster %.*s through voter %d",
                KL_STR_ARG(response->cluster_id), voter->config->id);
        enter(founding, response->cluster_id, response->state);
    }
}

static void take_stake(struct voter *voter, const struct kl_quorum_greeting_response *response)
{
    free(voter->stake.cluster_id);
    voter->has_stake = true;
    voter->stake = (struct stake){
        .raft_id = response->raft_id,
        .cluster_id =
            response->cluster_id.data ? kl_format("%.*s", KL_STR_ARG(response->cluster_id)) : NULL,
        .end = { response->end_offset, response->last_epoch },
        .highest_epoch = response->highest_epoch,
        .has_partitions = response->has_partitions,
    };
}

static bool names_same_voters(const struct kl_quorum *quorum, struct kl_i32_array ids)
{
    const struct kl_broker_ids theirs = { ids.items, ids.count };
    size_t shared = 0;
    KL_EACH(id, quorum->voter_ids) {
        shared += kl_broker_ids_contain(theirs, *id);
    }
    return shared == ids.count && shared == quorum->voter_ids.count;
}

static void take_answer(struct voter *voter, const struct kl_quorum_greeting_response *response)
{
    struct kl_founding *founding = voter->founding;
    if (response->error_code == KL_WIRE_INCONSISTENT_VOTER_SET ||
        (response->error_code == KL_WIRE_NONE && !response->charter.data &&
         !names_same_voters(founding->quorum, response->voter_ids))) {
        kl_fail(&voter->trouble, KL_INVALID, "its controller.quorum.voters differs from ours");
    } else if (response->error_code != KL_WIRE_NONE) {
        kl_fail(&voter->trouble, KL_INVALID, "it answers %s",
                kl_wire_error_name(response->error_code));
    } else if (response->node_id != voter->config->id || !kl_raft_id_is_valid(response->raft_id) ||
               kl_raft_id_node(response->raft_id) != response->node_id) {
        kl_fail(&voter->trouble, KL_INVALID, "node %d answers at its address", response->node_id);
    } else if (response->charter.data) {
        join(voter, response);
    } else {
        take_stake(voter, response);
        consider_founding(founding);
    }
}

static void on_greeted(void *arg, struct kl_reply *reply)
{
    struct voter *voter = arg;
    struct kl_founding *founding = voter->founding;
    if (!founding->is_decided) {
        voter->has_stake = false;
        kl_timer_start(&voter->timer, GREETING_INTERVAL_MS);
        if (reply->outcome == KL_REPLY_OK) {
            take_answer(voter, reply->body);
        } else {
            kl_fail(&voter->trouble, KL_IO, "%s", reply->cause);
        }
        /* The address may have passed to another node. A new connection looks the name up again. */
        if (!founding->is_decided && !voter->has_stake) {
            kl_client_reset(voter->client);
        }
    }
    kl_quorum_end_work(founding->quorum);
}

static void greet(struct kl_timer *timer)
{
    struct voter *voter = KL_CONTAINER_OF(timer, struct voter, timer);
    const struct kl_client_request request = {
        .api = &kl_quorum_greeting_schema,
        .versions = kl_quorum_greeting_schema.versions,
        .body = &voter->founding->greeting,
        .is_unadvertised = true,
        .timeout_ms = GREETING_TIMEOUT_MS,
        .on_reply = on_greeted,
        .arg = voter,
    };
    kl_quorum_begin_work(voter->founding->quorum);
    kl_client_send(voter->client, &request);
}

static void complain(struct kl_timer *timer)
{
    struct kl_founding *founding = KL_CONTAINER_OF(timer, struct kl_founding, complaint_timer);
    for (size_t i = 0; i < founding->voter_count; i++) {
        const struct voter *voter = &founding->voters[i];
        if (!voter->has_stake) {
            KL_WARN(QUORUM,
                    "a quorum is founded only with every voter, and voter %d is missing: %s",
                    voter->config->id, voter->trouble.message);
        }
    }
    kl_timer_start(timer, COMPLAINT_INTERVAL_MS);
}

struct kl_founding *kl_founding_new(struct kl_quorum *quorum, const char *path,
                                    struct kl_membership *membership, void (*on_member)(void *arg),
                                    void *arg)
{
    struct kl_founding *founding = KL_NEW(struct kl_founding);
    founding->quorum = quorum;
    founding->path = path;
    founding->membership = membership;
    founding->on_member = on_member;
    founding->arg = arg;
    founding->greeting.node_id = quorum->node->id;
    kl_timer_init(&founding->complaint_timer, quorum->options.loop, complain);
    KL_EACH(config, quorum->node->voters) {
        struct voter *voter = &founding->voters[founding->voter_count++];
        *voter = (struct voter){ founding, config, .trouble = { "it has not answered" } };
        kl_timer_init(&voter->timer, quorum->options.loop, greet);
    }
    return founding;
}

void kl_founding_start(struct kl_founding *founding)
{
    struct kl_quorum *quorum = founding->quorum;
    for (size_t i = 0; i < founding->voter_count; i++) {
        struct voter *voter = &founding->voters[i];
        if (voter->config->id == quorum->node->id) {
            struct kl_quorum_greeting_response own;
            describe_self(quorum, founding->membership->raft_id, &own);
            take_stake(voter, &own);
        } else {
            voter->client = kl_quorum_connect(quorum, quorum->options.loop, voter->config);
            greet(&voter->timer);
        }
    }
    kl_timer_start(&founding->complaint_timer, FIRST_COMPLAINT_MS);
}

void kl_founding_stop(struct kl_founding *founding)
{
    founding->is_decided = true;
    kl_timer_stop(&founding->complaint_timer);
    for (size_t i = 0; i < founding->voter_count; i++) {
        struct voter *voter = &founding->voters[i];
        kl_timer_stop(&voter->timer);
        if (voter->client) {
            kl_client_close(voter->client);
            voter->client = NULL;
        }
    }
}

void kl_founding_free(struct kl_founding *founding)
{
    for (size_t i = 0; i < founding->voter_count; i++) {
        free(founding->voters[i].stake.cluster_id);
    }
    free(founding->cluster_id);
    free(founding);
}
