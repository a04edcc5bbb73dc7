/* Exchanges QuorumGreeting requests with the other voters, and then creates or joins the quorum. */
#include "libraft/bootstrap.h"

#include "klamm/base/logging.h"
#include "klamm/log/log_manager.h"
#include "klamm/net/client.h"
#include "libraft/raft_id.h"
#include "libraft/state_transfer.h"

#define GREETING_INTERVAL_MS 50

/* Long, because a member's response contains all the metadata. */
#define GREETING_TIMEOUT_MS 30000

#define FIRST_WARNING_MS 2000
#define WARNING_INTERVAL_MS 10000

/* A quorum that is bootstrapped from an existing log skips this many epochs. Voters that were lost
 * may have reached later epochs than the surviving voters know. If the new quorum reused such an
 * epoch, a broker could hold different records at the same offset and epoch, and would not detect
 * the divergence. */
#define SKIPPED_EPOCHS 100000

/* The state that a voter which is not yet a member reports in its QuorumGreeting response. */
struct voter_state {
    int64_t raft_id;
    char *cluster_id;
    struct kl_position end;
    int32_t highest_epoch;
    bool has_partitions;
};

struct voter {
    struct kl_quorum_bootstrap *bootstrap;
    const struct kl_voter_config *config;
    struct kl_client *client; /* NULL for this node. */
    struct kl_timer timer;
    bool has_state;
    struct voter_state voter_state;
    struct kl_error last_error; /* Why has_state is false. */
};

struct kl_quorum_bootstrap {
    const struct kl_quorum_context *context;
    const char *path;
    struct kl_membership *membership;
    void (*on_member)(void *arg);
    void *arg;

    struct kl_quorum_greeting_request greeting;
    struct voter voters[KL_MAX_VOTERS];
    size_t voter_count;
    struct kl_timer warning_timer;
    bool is_decided;

    struct kl_bootstrap_config bootstrap_config;
    char *cluster_id;
    struct kl_bytes state;
    struct kl_capture_request barrier;
    struct kl_job job;
    enum kl_status status;
    struct kl_error error;
};

static void describe_self(const struct kl_quorum_context *context, int64_t raft_id,
                          struct kl_quorum_greeting_response *response)
{
    *response = kl_quorum_greeting_response_defaults;
    response->node_id = context->node->id;
    response->raft_id = raft_id;
    response->voter_ids = kl_i32_array_of(context->voter_ids.items, context->voter_ids.count);
    response->cluster_id = kl_str_from(kl_quorum_cluster_id(context->quorum));
    response->end_offset = kl_metadata_log_committed(context->metadata_log).offset;
    response->last_epoch = kl_metadata_log_committed(context->metadata_log).epoch;
    response->highest_epoch = context->epoch_at_open;
    response->has_partitions = kl_log_manager_has_partitions(context->log_manager);
}

struct pending_response {
    struct kl_state_export_request request;
    struct kl_quorum_greeting_response response;
    struct kl_buf bootstrap_config;
    kl_quorum_reply_fn *on_reply;
    void *arg;
};

static void on_state_exported(struct kl_state_export_request *request, struct kl_buf *state)
{
    struct pending_response *pending_response =
        KL_CONTAINER_OF(request, struct pending_response, request);
    pending_response->response.error_code =
        state->size > 0 ? KL_WIRE_NONE : KL_WIRE_BROKER_NOT_AVAILABLE;
    pending_response->response.bootstrap_config = kl_buf_bytes(&pending_response->bootstrap_config);
    pending_response->response.state = kl_buf_bytes(state);
    pending_response->on_reply(pending_response->arg, &pending_response->response);
    kl_buf_fini(state);
    kl_buf_fini(&pending_response->bootstrap_config);
    free(pending_response);
}

void kl_quorum_bootstrap_handle_greeting(const struct kl_quorum_context *context,
                                         const struct kl_membership *membership,
                                         kl_quorum_reply_fn *on_reply, void *arg)
{
    struct kl_quorum_greeting_response response;
    describe_self(context, membership->raft_id, &response);
    if (!membership->is_member) {
        on_reply(arg, &response);
        return;
    }
    struct pending_response *pending_response = KL_NEW(struct pending_response);
    pending_response->request.on_exported = on_state_exported;
    pending_response->response = response;
    pending_response->on_reply = on_reply;
    pending_response->arg = arg;
    kl_bootstrap_config_format(&membership->bootstrap_config, &pending_response->bootstrap_config);
    kl_state_export(context, &pending_response->request);
}

/* Syncs the metadata log and then creates the raft directory, so that the metadata and the cluster
 * id are durable before the voter is a member. */
static void become_member(struct kl_job *job)
{
    struct kl_quorum_bootstrap *bootstrap = KL_CONTAINER_OF(job, struct kl_quorum_bootstrap, job);
    bootstrap->status = kl_log_sync(kl_metadata_log_partition(bootstrap->context->metadata_log),
                                    INT64_MAX, &bootstrap->error);
    if (bootstrap->status == KL_OK) {
        bootstrap->status = kl_raft_dir_create(bootstrap->path, bootstrap->membership->raft_id,
                                               &bootstrap->bootstrap_config, &bootstrap->error);
    }
}

static void on_became_member(struct kl_job *job)
{
    struct kl_quorum_bootstrap *bootstrap = KL_CONTAINER_OF(job, struct kl_quorum_bootstrap, job);
    const struct kl_quorum_context *context = bootstrap->context;
    if (bootstrap->status != KL_OK) {
        kl_quorum_fail(context->quorum, bootstrap->error.message);
    } else if (!kl_quorum_is_stopping(context->quorum)) {
        bootstrap->membership->bootstrap_config = bootstrap->bootstrap_config;
        bootstrap->membership->is_member = true;
        bootstrap->on_member(bootstrap->arg);
    }
    kl_quorum_end_work(context->quorum);
}

static void run_job(struct kl_quorum_bootstrap *bootstrap, void (*work)(struct kl_job *),
                    void (*done)(struct kl_job *))
{
    const struct kl_quorum_context *context = bootstrap->context;
    bootstrap->job = (struct kl_job){ .work = work, .done = done };
    kl_quorum_begin_work(bootstrap->context->quorum);
    kl_executors_submit(context->executors, KL_WORK_METADATA, &bootstrap->job, context->loop);
}

static void on_metadata_written(struct kl_capture_request *request, struct kl_capture *capture)
{
    if (capture->image) {
        run_job(KL_CONTAINER_OF(request, struct kl_quorum_bootstrap, barrier), become_member,
                on_became_member);
    }
    kl_capture_fini(capture);
}

static void write_cluster_id(struct kl_job *job)
{
    struct kl_quorum_bootstrap *bootstrap = KL_CONTAINER_OF(job, struct kl_quorum_bootstrap, job);
    bootstrap->status = kl_log_manager_identify(bootstrap->context->log_manager,
                                                bootstrap->cluster_id, &bootstrap->error);
}

/* Imports the metadata. The cluster id was written first, because a node with a metadata log but no
 * cluster id fails at its next startup. */
static void on_cluster_id_written(struct kl_job *job)
{
    struct kl_quorum_bootstrap *bootstrap = KL_CONTAINER_OF(job, struct kl_quorum_bootstrap, job);
    const struct kl_quorum_context *context = bootstrap->context;
    if (bootstrap->status != KL_OK) {
        kl_quorum_fail(context->quorum, bootstrap->error.message);
    } else if (bootstrap->state.data &&
               !kl_state_import(context->metadata_log, bootstrap->state, true)) {
        kl_quorum_fail(context->quorum, "another voter sent metadata that cannot be decoded");
    } else if (!kl_metadata_log_is_stopped(context->metadata_log)) {
        bootstrap->barrier = (struct kl_capture_request){ .on_captured = on_metadata_written };
        kl_metadata_log_capture(context->metadata_log, &bootstrap->barrier);
    }
    kl_bytes_free(bootstrap->state);
    bootstrap->state = KL_BYTES_NULL;
    kl_quorum_end_work(context->quorum);
}

/* Starts to become a member, once the bootstrap config is known. state is the metadata to import,
 * and is null on the voter that created the quorum. */
static void start_joining(struct kl_quorum_bootstrap *bootstrap, struct kl_str cluster_id,
                          struct kl_bytes state)
{
    kl_quorum_bootstrap_stop(bootstrap);
    bootstrap->cluster_id = kl_format("%.*s", KL_STR_ARG(cluster_id));
    bootstrap->state = kl_bytes_dup(state);
    run_job(bootstrap, write_cluster_id, on_cluster_id_written);
}

static void fail(struct kl_quorum_bootstrap *bootstrap)
{
    kl_quorum_bootstrap_stop(bootstrap);
    kl_quorum_fail(bootstrap->context->quorum, bootstrap->error.message);
}

static void create_quorum(struct kl_quorum_bootstrap *bootstrap, const char *cluster_id)
{
    struct kl_bootstrap_config *bootstrap_config = &bootstrap->bootstrap_config;
    *bootstrap_config = (struct kl_bootstrap_config){ .quorum_id = kl_uuid_random() };
    for (size_t i = 0; i < bootstrap->voter_count; i++) {
        const struct voter_state *voter_state = &bootstrap->voters[i].voter_state;
        bootstrap_config->initial_voters[bootstrap_config->initial_voter_count++] =
            voter_state->raft_id;
        bootstrap_config->epoch_base =
            KL_MAX(bootstrap_config->epoch_base, voter_state->highest_epoch);
    }
    if (bootstrap_config->epoch_base > 0 &&
        bootstrap_config->epoch_base < (INT32_MAX / 2) - SKIPPED_EPOCHS) {
        bootstrap_config->epoch_base += SKIPPED_EPOCHS;
    }
    const struct kl_uuid_text new_id = kl_uuid_format(kl_uuid_random());
    KL_INFO(QUORUM, "bootstrapping a quorum of %zu voters for %s cluster %s",
            bootstrap->voter_count, cluster_id ? "the existing" : "the new",
            cluster_id ? cluster_id : new_id.text);
    start_joining(bootstrap, kl_str_from(cluster_id ? cluster_id : new_id.text), KL_BYTES_NULL);
}

static bool has_better_log(const struct voter *a, const struct voter *b)
{
    return kl_position_equal(a->voter_state.end, b->voter_state.end)
               ? a->config->id < b->config->id
               : kl_position_precedes(b->voter_state.end, a->voter_state.end);
}

static void try_to_create_quorum(struct kl_quorum_bootstrap *bootstrap)
{
    const struct voter *best = bootstrap->voters;
    const struct voter *with_cluster_id = NULL;
    const struct voter *with_partitions = NULL;
    for (size_t i = 0; i < bootstrap->voter_count; i++) {
        const struct voter *voter = &bootstrap->voters[i];
        if (!voter->has_state) {
            return;
        }
        if (with_cluster_id && voter->voter_state.cluster_id &&
            strcmp(with_cluster_id->voter_state.cluster_id, voter->voter_state.cluster_id) != 0) {
            kl_fail(&bootstrap->error, KL_INVALID,
                    "the directories of voter %d belong to cluster %s, and those of voter %d to "
                    "cluster %s",
                    with_cluster_id->config->id, with_cluster_id->voter_state.cluster_id,
                    voter->config->id, voter->voter_state.cluster_id);
            fail(bootstrap);
            return;
        }
        with_cluster_id = voter->voter_state.cluster_id ? voter : with_cluster_id;
        with_partitions = voter->voter_state.has_partitions ? voter : with_partitions;
        best = has_better_log(voter, best) ? voter : best;
    }
    if (with_partitions && best->voter_state.end.offset == 0) {
        kl_fail(&bootstrap->error, KL_INVALID,
                "voter %d holds partitions, but no voter has the metadata log for them. If it is "
                "on a disk that is not mounted, mount it",
                with_partitions->config->id);
        fail(bootstrap);
    } else if (best->config->id == bootstrap->context->node->id) {
        create_quorum(bootstrap, with_cluster_id ? with_cluster_id->voter_state.cluster_id : NULL);
    }
}

static void join(struct voter *voter, const struct kl_quorum_greeting_response *response)
{
    struct kl_quorum_bootstrap *bootstrap = voter->bootstrap;
    if (kl_quorum_check_cluster(bootstrap->context->quorum, response->cluster_id) != KL_WIRE_NONE) {
        kl_fail(&bootstrap->error, KL_INVALID,
                "the data directories belong to cluster %s, but voter %d is a member of cluster "
                "%.*s; check log.dirs and controller.quorum.voters",
                kl_quorum_cluster_id(bootstrap->context->quorum), voter->config->id,
                KL_STR_ARG(response->cluster_id));
        fail(bootstrap);
    } else if (response->cluster_id.size == 0 || response->state.size == 0 ||
               kl_bootstrap_config_parse(response->bootstrap_config, &bootstrap->bootstrap_config,
                                         NULL) != KL_OK) {
        kl_fail(&voter->last_error, KL_INVALID, "its answer is malformed");
    } else {
        KL_INFO(QUORUM, "joining the quorum of cluster %.*s through voter %d",
                KL_STR_ARG(response->cluster_id), voter->config->id);
        start_joining(bootstrap, response->cluster_id, response->state);
    }
}

static void store_voter_state(struct voter *voter,
                              const struct kl_quorum_greeting_response *response)
{
    free(voter->voter_state.cluster_id);
    voter->has_state = true;
    voter->voter_state = (struct voter_state){
        .raft_id = response->raft_id,
        .cluster_id =
            response->cluster_id.data ? kl_format("%.*s", KL_STR_ARG(response->cluster_id)) : NULL,
        .end = { response->end_offset, response->last_epoch },
        .highest_epoch = response->highest_epoch,
        .has_partitions = response->has_partitions,
    };
}

static bool names_same_voters(const struct kl_quorum_context *context, struct kl_i32_array ids)
{
    const struct kl_broker_ids theirs = { ids.items, ids.count };
    size_t shared = 0;
    KL_EACH(id, context->voter_ids) {
        shared += kl_broker_ids_contain(theirs, *id);
    }
    return shared == ids.count && shared == context->voter_ids.count;
}

static void handle_response(struct voter *voter, const struct kl_quorum_greeting_response *response)
{
    struct kl_quorum_bootstrap *bootstrap = voter->bootstrap;
    if (response->error_code == KL_WIRE_INCONSISTENT_VOTER_SET ||
        (response->error_code == KL_WIRE_NONE && !response->bootstrap_config.data &&
         !names_same_voters(bootstrap->context, response->voter_ids))) {
        kl_fail(&voter->last_error, KL_INVALID, "its controller.quorum.voters differs from ours");
    } else if (response->error_code != KL_WIRE_NONE) {
        kl_fail(&voter->last_error, KL_INVALID, "it answers %s",
                kl_wire_error_name(response->error_code));
    } else if (response->node_id != voter->config->id || !kl_raft_id_is_valid(response->raft_id) ||
               kl_raft_id_node(response->raft_id) != response->node_id) {
        kl_fail(&voter->last_error, KL_INVALID, "node %d answers at its address",
                response->node_id);
    } else if (response->bootstrap_config.data) {
        join(voter, response);
    } else {
        store_voter_state(voter, response);
        try_to_create_quorum(bootstrap);
    }
}

static void on_greeting_response(void *arg, struct kl_reply *reply)
{
    struct voter *voter = arg;
    struct kl_quorum_bootstrap *bootstrap = voter->bootstrap;
    if (!bootstrap->is_decided) {
        voter->has_state = false;
        kl_timer_start(&voter->timer, GREETING_INTERVAL_MS);
        if (reply->outcome == KL_REPLY_OK) {
            handle_response(voter, reply->body);
        } else {
            kl_fail(&voter->last_error, KL_IO, "%s", reply->cause);
        }
        /* The address may now belong to another node. Reconnecting resolves the host name again. */
        if (!bootstrap->is_decided && !voter->has_state) {
            kl_client_reset(voter->client);
        }
    }
    kl_quorum_end_work(bootstrap->context->quorum);
}

static void send_greeting(struct kl_timer *timer)
{
    struct voter *voter = KL_CONTAINER_OF(timer, struct voter, timer);
    const struct kl_client_request request = {
        .api = &kl_quorum_greeting_schema,
        .versions = kl_quorum_greeting_schema.versions,
        .body = &voter->bootstrap->greeting,
        .is_unadvertised = true,
        .timeout_ms = GREETING_TIMEOUT_MS,
        .on_reply = on_greeting_response,
        .arg = voter,
    };
    kl_quorum_begin_work(voter->bootstrap->context->quorum);
    kl_client_send(voter->client, &request);
}

static void warn_about_missing_voters(struct kl_timer *timer)
{
    struct kl_quorum_bootstrap *bootstrap =
        KL_CONTAINER_OF(timer, struct kl_quorum_bootstrap, warning_timer);
    for (size_t i = 0; i < bootstrap->voter_count; i++) {
        const struct voter *voter = &bootstrap->voters[i];
        if (!voter->has_state) {
            KL_WARN(QUORUM,
                    "bootstrapping the quorum needs every voter, and voter %d is missing: %s",
                    voter->config->id, voter->last_error.message);
        }
    }
    kl_timer_start(timer, WARNING_INTERVAL_MS);
}

struct kl_quorum_bootstrap *kl_quorum_bootstrap_new(const struct kl_quorum_context *context,
                                                    const char *path,
                                                    struct kl_membership *membership,
                                                    void (*on_member)(void *arg), void *arg)
{
    struct kl_quorum_bootstrap *bootstrap = KL_NEW(struct kl_quorum_bootstrap);
    bootstrap->context = context;
    bootstrap->path = path;
    bootstrap->membership = membership;
    bootstrap->on_member = on_member;
    bootstrap->arg = arg;
    bootstrap->greeting.node_id = context->node->id;
    kl_timer_init(&bootstrap->warning_timer, context->loop, warn_about_missing_voters);
    KL_EACH(config, context->node->voters) {
        struct voter *voter = &bootstrap->voters[bootstrap->voter_count++];
        *voter = (struct voter){ bootstrap, config, .last_error = { "it has not answered" } };
        kl_timer_init(&voter->timer, context->loop, send_greeting);
    }
    return bootstrap;
}

void kl_quorum_bootstrap_start(struct kl_quorum_bootstrap *bootstrap)
{
    const struct kl_quorum_context *context = bootstrap->context;
    for (size_t i = 0; i < bootstrap->voter_count; i++) {
        struct voter *voter = &bootstrap->voters[i];
        if (voter->config->id == context->node->id) {
            struct kl_quorum_greeting_response own;
            describe_self(context, bootstrap->membership->raft_id, &own);
            store_voter_state(voter, &own);
        } else {
            voter->client = kl_quorum_connect(context, context->loop, voter->config);
            send_greeting(&voter->timer);
        }
    }
    kl_timer_start(&bootstrap->warning_timer, FIRST_WARNING_MS);
}

void kl_quorum_bootstrap_stop(struct kl_quorum_bootstrap *bootstrap)
{
    bootstrap->is_decided = true;
    kl_timer_stop(&bootstrap->warning_timer);
    for (size_t i = 0; i < bootstrap->voter_count; i++) {
        struct voter *voter = &bootstrap->voters[i];
        kl_timer_stop(&voter->timer);
        if (voter->client) {
            kl_client_close(voter->client);
            voter->client = NULL;
        }
    }
}

void kl_quorum_bootstrap_free(struct kl_quorum_bootstrap *bootstrap)
{
    for (size_t i = 0; i < bootstrap->voter_count; i++) {
        free(bootstrap->voters[i].voter_state.cluster_id);
    }
    free(bootstrap->cluster_id);
    free(bootstrap);
}
