/* Follows the metadata log, one request at a time: DescribeCluster while the cluster id is
 * unknown, FetchSnapshot while a snapshot is due, and otherwise Fetch. */
#include <inttypes.h>

#include "internal.h"
#include "klamm/base/logging.h"
#include "klamm/log/log_manager.h"
#include "klamm/protocol/messages/describe_cluster.h"
#include "metadata/snapshot_download.h"
#include "metadata/uncommitted_batches.h"

#define FETCH_BYTES ((int32_t)KL_MIB)
#define MAX_FETCH_WAIT_MS 500
#define OVERDUE_MS (MAX_FETCH_WAIT_MS + 250)
#define ENDPOINT_TYPE_CONTROLLER 2

/* An election is over sooner than this, so the log says nothing of the failures during one. */
#define QUIET_FAILURE_MS 2000
#define COMPLAINT_INTERVAL_MS 10000

KL_METRIC(connected_gauge, "klamm_cluster_controller_connected", KL_GAUGE,
          .help = "1 while this broker follows an active controller.");
KL_METRIC(snapshots_loaded, "klamm_cluster_snapshots_loaded_total", KL_COUNTER,
          .help = "Metadata snapshots that this broker has fetched.");

struct kl_metadata_fetcher {
    struct kl_cluster *cluster;
    struct kl_client *client;
    uint64_t generation; /* The locator's, when client was made. */
    struct kl_timer pause;
    int64_t backoff_ms;
    int64_t quiet_until_ms;

    struct kl_backlog backlog;
    int64_t high_watermark;
    struct kl_download download;
    struct kl_job load_job;

    /* The request that is on its way. */
    struct kl_arena arena;
    void (*on_response)(struct kl_metadata_fetcher *follower, const void *response);
};

static void ask(struct kl_metadata_fetcher *follower);

static int64_t now_ms(const struct kl_metadata_fetcher *follower)
{
    return kl_loop_now_ms(follower->cluster->options.loop);
}

/* The locator has been told already. */
static void pause_after(struct kl_metadata_fetcher *follower, const char *cause,
                        bool is_plainly_wrong)
{
    struct kl_cluster *cluster = follower->cluster;
    const int64_t now = now_ms(follower);
    if ((is_plainly_wrong || now - cluster->locator.lost_at_ms >= QUIET_FAILURE_MS) &&
        now >= follower->quiet_until_ms) {
        follower->quiet_until_ms = now + COMPLAINT_INTERVAL_MS;
        KL_WARN(CLUSTER, "waiting for an active controller: %s", cause);
    }
    kl_series_set(kl_metric_series(&connected_gauge), 0);
    kl_timer_start(&follower->pause, kl_cluster_backoff_ms(cluster, &follower->backoff_ms));
}

static void try_another(struct kl_metadata_fetcher *follower, const char *cause,
                        bool is_plainly_wrong)
{
    kl_locator_move_on(&follower->cluster->locator, now_ms(follower));
    pause_after(follower, cause, is_plainly_wrong);
}

/* For an error that concerns the whole request. A broker that already serves goes on doing so. */
static void on_refused(struct kl_metadata_fetcher *follower, const char *api, int16_t code)
{
    struct kl_cluster *cluster = follower->cluster;
    const struct kl_locator *locator = &cluster->locator;
    const char *host = locator->host ? locator->host : "this node";
    struct kl_error error;
    if (code == KL_WIRE_INCONSISTENT_CLUSTER_ID) {
        kl_fail(&error, KL_INVALID,
                "the data directories belong to cluster %s, but the controller at %s:%u belongs "
                "to another",
                cluster->id, host, locator->port);
        if (cluster->broker_epoch < 0) {
            kl_cluster_fail(cluster, "%s; check log.dirs and the controllers' addresses",
                            error.message);
            return;
        }
    } else {
        kl_fail(&error, KL_INVALID, "the controller at %s:%u answers %s with %s", host,
                locator->port, api, kl_wire_error_name(code));
    }
    try_another(follower, error.message,
                code == KL_WIRE_INCONSISTENT_CLUSTER_ID ||
                    code == KL_WIRE_CLUSTER_AUTHORIZATION_FAILED);
}

static const char *explain_redirect(const struct kl_controller_hint *hint, int16_t code)
{
    if (hint->id < 0) {
        return "the quorum has no leader";
    }
    return code == KL_WIRE_UNKNOWN_LEADER_EPOCH
               ? "the leader's epoch is below one that this broker has seen; if the controllers "
                 "were restored or founded again, restart this broker"
               : kl_wire_error_name(code);
}

static void on_redirected(struct kl_metadata_fetcher *follower,
                          const struct kl_controller_hint *hint, int16_t code)
{
    if (kl_locator_follow(&follower->cluster->locator, hint, now_ms(follower))) {
        follower->backoff_ms = 0;
        ask(follower);
    } else {
        pause_after(follower, explain_redirect(hint, code), false);
    }
}

static void on_leader_heard(struct kl_metadata_fetcher *follower, int32_t leader_id)
{
    struct kl_cluster *cluster = follower->cluster;
    follower->backoff_ms = 0;
    if (cluster->locator.is_confirmed) {
        return;
    }
    kl_locator_confirm(&cluster->locator, leader_id);
    follower->quiet_until_ms = 0;
    kl_series_set(kl_metric_series(&connected_gauge), 1);
    if (!cluster->node->is_sole_voter) {
        KL_INFO(CLUSTER, "following controller %d in epoch %d", cluster->locator.id,
                cluster->locator.epoch);
    }
    for (size_t i = 0; i < KL_CHANNEL_COUNT; i++) {
        kl_channel_resume(&cluster->channels[i]);
    }
}

static void on_described(struct kl_metadata_fetcher *follower, const void *body)
{
    const struct kl_describe_cluster_response *response = body;
    if (response->error_code != KL_WIRE_NONE || response->cluster_id.size == 0) {
        on_refused(follower, "DescribeCluster", response->error_code);
        return;
    }
    follower->cluster->id = kl_format("%.*s", KL_STR_ARG(response->cluster_id));
    ask(follower);
}

static void take_records(struct kl_metadata_fetcher *follower,
                         const struct kl_fetch_response_partition *partition)
{
    struct kl_cluster *cluster = follower->cluster;
    struct kl_error error;
    if (kl_backlog_add(&follower->backlog, partition->records.bytes, &error) != KL_OK) {
        kl_error_prefix(&error, "controller %d", cluster->locator.id);
        try_another(follower, error.message, true);
        return;
    }
    follower->high_watermark = KL_MAX(follower->high_watermark, partition->high_watermark);
    if (kl_backlog_commit(&follower->backlog, partition->high_watermark, &error) != KL_OK) {
        kl_cluster_fail(cluster, "cannot follow the cluster's metadata: %s", error.message);
        return;
    }
    kl_cluster_publish(cluster, kl_loader_image(follower->backlog.loader));
    if (partition->high_watermark > 0 && cluster->image->offset + 1 >= partition->high_watermark &&
        cluster->image->metadata_version > 0) {
        kl_lease_begin(cluster->lease);
    }
    ask(follower);
}

static void fail_for_lost_metadata(struct kl_metadata_fetcher *follower, int64_t offset)
{
    kl_cluster_fail(follower->cluster,
                    "the controller has lost metadata that it had committed: its log parts from "
                    "ours by offset %" PRId64 ". Restart this broker to accept that",
                    offset);
}

static void take_result(struct kl_metadata_fetcher *follower,
                        const struct kl_fetch_response_partition *partition)
{
    const struct kl_position snapshot = { partition->snapshot_id.end_offset,
                                          partition->snapshot_id.epoch };
    const struct kl_position epoch_end = { partition->diverging_epoch.end_offset,
                                           partition->diverging_epoch.epoch };
    const int64_t applied = kl_loader_position(follower->backlog.loader).offset;
    if (snapshot.offset > 0 && snapshot.offset < applied) {
        fail_for_lost_metadata(follower, snapshot.offset);
    } else if (snapshot.offset > 0) {
        follower->download.id = snapshot;
        ask(follower);
    } else if (epoch_end.offset < 0) {
        take_records(follower, partition);
    } else if (kl_backlog_truncate(&follower->backlog, epoch_end)) {
        ask(follower);
    } else {
        fail_for_lost_metadata(follower, epoch_end.offset);
    }
}

static void on_fetched(struct kl_metadata_fetcher *follower, const void *body)
{
    const struct kl_fetch_response *response = body;
    const struct kl_fetch_response_partition *partition = kl_log_fetch_result(response);
    if (!partition) {
        on_refused(follower, "Fetch", response->error_code);
    } else if (partition->error_code == KL_WIRE_NONE) {
        on_leader_heard(follower, partition->current_leader.leader_id);
        take_result(follower, partition);
    } else {
        const struct kl_controller_hint hint = kl_log_fetch_hint(response);
        on_redirected(follower, &hint, partition->error_code);
    }
}

static void load_snapshot(struct kl_job *job)
{
    kl_download_load(&KL_CONTAINER_OF(job, struct kl_metadata_fetcher, load_job)->download);
}

static void adopt_snapshot(struct kl_metadata_fetcher *follower)
{
    struct kl_download *download = &follower->download;
    if (download->status == KL_CORRUPT) {
        try_another(follower, download->error.message, true);
    } else if (download->status != KL_OK) {
        kl_cluster_fail(follower->cluster, "cannot follow the cluster's metadata: %s",
                        download->error.message);
    } else {
        KL_INFO(CLUSTER, "loaded the metadata snapshot at offset %" PRId64, download->id.offset);
        kl_metric_add(&snapshots_loaded, 1);
        kl_backlog_fini(&follower->backlog);
        kl_backlog_init(&follower->backlog, download->loader);
        download->loader = NULL;
        kl_cluster_publish(follower->cluster, kl_loader_image(follower->backlog.loader));
        kl_timer_start(&follower->pause, 0);
    }
}

static void on_snapshot_loaded(struct kl_job *job)
{
    struct kl_metadata_fetcher *follower =
        KL_CONTAINER_OF(job, struct kl_metadata_fetcher, load_job);
    if (!follower->cluster->is_stopped) {
        adopt_snapshot(follower);
    }
    kl_download_drop(&follower->download);
    kl_cluster_end_work(follower->cluster);
}

/* After any refusal the next Fetch finds out who leads, and which snapshot it has. */
static void on_piece_fetched(struct kl_metadata_fetcher *follower, const void *body)
{
    struct kl_cluster *cluster = follower->cluster;
    int16_t code;
    if (!kl_download_take(&follower->download, body, &code)) {
        kl_download_drop(&follower->download);
        on_refused(follower, "FetchSnapshot", code);
    } else if (!follower->download.is_complete) {
        ask(follower);
    } else {
        follower->load_job = (struct kl_job){ .work = load_snapshot, .done = on_snapshot_loaded };
        kl_cluster_begin_work(cluster);
        kl_workers_submit(cluster->options.workers, &follower->load_job, cluster->options.loop);
    }
}

static void on_reply(void *arg, struct kl_reply *reply)
{
    struct kl_metadata_fetcher *follower = arg;
    struct kl_cluster *cluster = follower->cluster;
    kl_arena_fini(&follower->arena);
    kl_scout_recall(cluster->scout);
    /* A reply that had arrived when we turned to another controller says nothing of that one. */
    const bool is_void =
        reply->outcome == KL_REPLY_CANCELLED || follower->generation != cluster->locator.generation;
    if (!cluster->is_stopped && is_void) {
        kl_download_drop(&follower->download);
        ask(follower);
    } else if (!cluster->is_stopped && reply->outcome == KL_REPLY_OK) {
        follower->on_response(follower, reply->body);
    } else if (!cluster->is_stopped) {
        /* Two nodes' snapshots of one offset need not have the same bytes. */
        kl_download_drop(&follower->download);
        try_another(follower, reply->cause,
                    reply->outcome == KL_REPLY_DENIED || reply->outcome == KL_REPLY_UNSUPPORTED ||
                        reply->outcome == KL_REPLY_MALFORMED);
    }
    kl_cluster_end_work(cluster);
}

static void prepare_describe(struct kl_metadata_fetcher *follower,
                             struct kl_client_request *request)
{
    struct kl_describe_cluster_request *body =
        kl_message_new(&kl_describe_cluster_schema.request, &follower->arena);
    body->endpoint_type = ENDPOINT_TYPE_CONTROLLER;
    request->api = &kl_describe_cluster_schema;
    request->versions = (struct kl_versions){ 1, 2 };
    request->body = body;
    follower->on_response = on_described;
}

static void prepare_piece(struct kl_metadata_fetcher *follower, struct kl_client_request *request)
{
    const struct kl_cluster *cluster = follower->cluster;
    struct kl_arena *arena = &follower->arena;
    struct kl_fetch_snapshot_request *body =
        kl_message_new(&kl_fetch_snapshot_schema.request, arena);
    body->cluster_id = kl_str_from(cluster->id);
    body->replica_id = cluster->node->id;
    body->max_bytes = FETCH_BYTES;
    kl_download_ask(&follower->download, cluster->locator.epoch, body, arena);

    request->api = &kl_fetch_snapshot_schema;
    request->versions = (struct kl_versions){ 0, 1 };
    request->body = body;
    follower->on_response = on_piece_fetched;
}

void kl_metadata_fetcher_fill_fetch(const struct kl_metadata_fetcher *follower,
                                    struct kl_log_fetch *fetch)
{
    fetch->partition = kl_fetch_request_partition_defaults;
    fetch->partition.current_leader_epoch = follower->cluster->locator.epoch;
    fetch->partition.fetch_offset = follower->backlog.end.offset;
    fetch->partition.last_fetched_epoch = follower->backlog.end.epoch;
    fetch->topic = kl_fetch_request_topic_defaults;
    fetch->topic.topic_id = KL_METADATA_TOPIC_ID;
    fetch->topic.partitions = (struct kl_fetch_request_partition_array){ &fetch->partition, 1 };
    fetch->request = kl_fetch_request_defaults;
    fetch->request.cluster_id = kl_str_from(follower->cluster->id);
    fetch->request.max_bytes = 1;
    fetch->request.topics = (struct kl_fetch_request_topic_array){ &fetch->topic, 1 };
}

static void prepare_fetch(struct kl_metadata_fetcher *follower, struct kl_client_request *request)
{
    const struct kl_cluster *cluster = follower->cluster;
    struct kl_log_fetch *fetch = KL_ARENA_NEW(&follower->arena, struct kl_log_fetch);
    kl_metadata_fetcher_fill_fetch(follower, fetch);
    fetch->request.replica_id = fetch->request.replica_state.replica_id = cluster->node->id;
    fetch->request.max_bytes = fetch->partition.partition_max_bytes = FETCH_BYTES;
    fetch->request.max_wait_ms =
        (int32_t)KL_MIN(MAX_FETCH_WAIT_MS, cluster->request_timeout_ms / 4 + 1);
    fetch->partition.replica_directory_id = kl_log_manager_metadata_dir(cluster->options.store).id;

    /* A leader answers at once if it knows of a higher one, which also confirms a new leader
     * without delay (KIP-1166). */
    fetch->partition.high_watermark = cluster->locator.is_confirmed ? follower->high_watermark : -1;

    request->api = &kl_fetch_schema;
    request->versions = KL_LOG_FETCH_VERSIONS;
    request->body = &fetch->request;
    follower->on_response = on_fetched;
}

static void ask(struct kl_metadata_fetcher *follower)
{
    struct kl_cluster *cluster = follower->cluster;
    if (cluster->has_failed) {
        return;
    }
    if (follower->client && follower->generation != cluster->locator.generation) {
        kl_client_close(follower->client);
        follower->client = NULL;
    }
    if (!follower->client) {
        follower->client = kl_cluster_connect(cluster, "metadata");
        follower->generation = cluster->locator.generation;
    }
    if (!cluster->id) {
        cluster->id = kl_strdup(kl_log_manager_cluster_id(cluster->options.store));
    }

    struct kl_client_request request = {
        .timeout_ms = cluster->request_timeout_ms,
        .on_reply = on_reply,
        .arg = follower,
    };
    if (!cluster->id) {
        prepare_describe(follower, &request);
    } else if (follower->download.id.offset > 0) {
        prepare_piece(follower, &request);
    } else {
        prepare_fetch(follower, &request);
    }
    kl_cluster_begin_work(cluster);
    kl_client_send(follower->client, &request);
    kl_scout_send_out(cluster->scout, OVERDUE_MS);
}

static void on_pause_over(struct kl_timer *timer)
{
    ask(KL_CONTAINER_OF(timer, struct kl_metadata_fetcher, pause));
}

void kl_metadata_fetcher_turn_to(struct kl_metadata_fetcher *follower,
                                 const struct kl_controller_hint *hint)
{
    struct kl_locator *locator = &follower->cluster->locator;
    const bool is_paused = kl_timer_is_active(&follower->pause);
    if (follower->cluster->is_stopped || hint->id < 0 || hint->epoch < locator->epoch ||
        (hint->id == locator->id && !(is_paused && hint->epoch > locator->epoch))) {
        return;
    }
    kl_locator_follow(locator, hint, now_ms(follower));
    follower->backoff_ms = 0;
    if (is_paused) {
        kl_timer_start(&follower->pause, 0);
    } else if (follower->client) {
        kl_client_reset(follower->client);
    }
}

void kl_cluster_note_leader(struct kl_cluster *cluster, int32_t leader_id, int32_t epoch)
{
    KL_ASSERT_OWNER(cluster->options.loop);
    kl_metadata_fetcher_turn_to(cluster->follower,
                                &(struct kl_controller_hint){ .id = leader_id, .epoch = epoch });
}

struct kl_metadata_fetcher *kl_metadata_fetcher_new(struct kl_cluster *cluster)
{
    struct kl_metadata_fetcher *follower = KL_NEW(struct kl_metadata_fetcher);
    follower->cluster = cluster;
    follower->high_watermark = -1;
    kl_backlog_init(&follower->backlog, kl_loader_new());
    kl_timer_init(&follower->pause, cluster->options.loop, on_pause_over);
    return follower;
}

void kl_metadata_fetcher_start(struct kl_metadata_fetcher *follower)
{
    follower->cluster->locator.lost_at_ms = now_ms(follower);
    ask(follower);
}

void kl_metadata_fetcher_stop(struct kl_metadata_fetcher *follower)
{
    kl_timer_stop(&follower->pause);
    if (follower->client) {
        kl_client_close(follower->client);
        follower->client = NULL;
    }
}

void kl_metadata_fetcher_free(struct kl_metadata_fetcher *follower)
{
    kl_download_drop(&follower->download);
    kl_backlog_fini(&follower->backlog);
    free(follower);
}
