/* Fetches the metadata log, with one request in flight at a time: DescribeCluster while the cluster
 * id is unknown, DescribeQuorum once for each Kafka leader, FetchSnapshot while a snapshot is being
 * downloaded, and otherwise Fetch. */
#include "metadata/metadata_fetcher.h"

#include <inttypes.h>

#include "klamm/base/logging.h"
#include "klamm/log/log_manager.h"
#include "klamm/metrics/metrics.h"
#include "klamm/protocol/messages/describe_cluster.h"
#include "metadata/replica_id.h"
#include "metadata/snapshot_download.h"
#include "metadata/uncommitted_batches.h"

#define FETCH_BYTES ((int32_t)KL_MIB)
#define MAX_FETCH_WAIT_MS 500
#define OVERDUE_MS (MAX_FETCH_WAIT_MS + 250)
#define ENDPOINT_TYPE_CONTROLLER 2

/* Failures are not logged until the leader has been unknown for this long, because a normal
 * election takes less time. */
#define QUIET_FAILURE_MS 2000
#define WARNING_INTERVAL_MS 10000

KL_METRIC(connected_gauge, "klamm_cluster_controller_connected", KL_GAUGE,
          .help = "1 while this broker follows an active controller.");
KL_METRIC(snapshots_loaded, "klamm_cluster_snapshots_loaded_total", KL_COUNTER,
          .help = "Metadata snapshots that this broker has fetched.");

/* The fetcher does one thing at a time. It passes through FETCHER_IDLE between any two of the
 * other states. */
enum fetcher_state {
    FETCHER_IDLE,               /* Not started, handling a result, or failed. */
    FETCHER_DESCRIBING_CLUSTER, /* DescribeCluster is in flight, to learn the cluster id. */
    FETCHER_DESCRIBING_QUORUM,  /* DescribeQuorum is in flight, to learn the voters' ids. */
    FETCHER_FETCHING_LOG,       /* Fetch is in flight. */
    FETCHER_FETCHING_SNAPSHOT,  /* FetchSnapshot is in flight. */
    FETCHER_LOADING_SNAPSHOT,   /* A worker is parsing the downloaded snapshot. */
    FETCHER_WAITING,            /* The timer will send the next request. */
};

struct kl_metadata_fetcher {
    struct kl_cluster_context *context;
    struct kl_metadata_fetcher_options options;
    enum fetcher_state state;
    struct kl_client *client;
    uint64_t generation; /* The locator's generation when client was created. */
    struct kl_timer timer;
    int64_t backoff_ms;
    int64_t quiet_until_ms;
    struct kl_replica_id_check replica_id_check;

    struct kl_uncommitted_batches uncommitted;
    int64_t high_watermark;
    struct kl_snapshot_download download;
    struct kl_job load_job;

    /* Holds the request in flight. */
    struct kl_arena arena;
};

static void send_next_request(struct kl_metadata_fetcher *fetcher);

static int64_t now_ms(const struct kl_metadata_fetcher *fetcher)
{
    return kl_loop_now_ms(fetcher->context->options.loop);
}

static void schedule_request(struct kl_metadata_fetcher *fetcher, int64_t delay_ms)
{
    fetcher->state = FETCHER_WAITING;
    kl_timer_start(&fetcher->timer, delay_ms);
}

/* Schedules a retry after a failure. The caller has already updated the locator. */
static void back_off(struct kl_metadata_fetcher *fetcher, const char *cause, bool warn_at_once)
{
    struct kl_cluster_context *context = fetcher->context;
    const int64_t now = now_ms(fetcher);
    if ((warn_at_once || now - fetcher->options.locator->lost_at_ms >= QUIET_FAILURE_MS) &&
        now >= fetcher->quiet_until_ms) {
        fetcher->quiet_until_ms = now + WARNING_INTERVAL_MS;
        KL_WARN(CLUSTER, "waiting for an active controller: %s", cause);
    }
    kl_series_set(kl_metric_series(&connected_gauge), 0);
    schedule_request(fetcher, kl_cluster_context_backoff_ms(context, &fetcher->backoff_ms));
}

static void try_next_controller(struct kl_metadata_fetcher *fetcher, const char *cause,
                                bool warn_at_once)
{
    kl_locator_try_next(fetcher->options.locator, now_ms(fetcher));
    back_off(fetcher, cause, warn_at_once);
}

/* Handles a top-level error in a response by trying the next controller. A cluster id mismatch is
 * fatal only before registration, so that a running broker keeps serving. */
static void on_refused(struct kl_metadata_fetcher *fetcher, const char *api, int16_t code)
{
    struct kl_cluster_context *context = fetcher->context;
    const struct kl_locator *locator = fetcher->options.locator;
    const char *host = locator->host ? locator->host : "this node";
    struct kl_error error;
    if (code == KL_WIRE_INCONSISTENT_CLUSTER_ID) {
        kl_fail(&error, KL_INVALID,
                "the data directories belong to cluster %s, but the controller at %s:%u belongs "
                "to another",
                context->cluster_id, host, locator->port);
        if (!fetcher->options.is_registered(fetcher->options.arg)) {
            kl_cluster_context_fail(context, "%s; check log.dirs and the controllers' addresses",
                                    error.message);
            return;
        }
    } else {
        kl_fail(&error, KL_INVALID, "the controller at %s:%u answers %s with %s", host,
                locator->port, api, kl_wire_error_name(code));
    }
    try_next_controller(fetcher, error.message,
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
                 "were restored or formatted again, restart this broker"
               : kl_wire_error_name(code);
}

static void on_redirected(struct kl_metadata_fetcher *fetcher,
                          const struct kl_controller_hint *hint, int16_t code)
{
    if (kl_locator_apply_hint(fetcher->options.locator, hint, now_ms(fetcher))) {
        fetcher->backoff_ms = 0;
        send_next_request(fetcher);
    } else {
        back_off(fetcher, explain_redirect(hint, code), false);
    }
}

static void on_leader_response(struct kl_metadata_fetcher *fetcher, int32_t leader_id)
{
    struct kl_cluster_context *context = fetcher->context;
    fetcher->backoff_ms = 0;
    if (fetcher->options.locator->is_confirmed) {
        return;
    }
    kl_locator_confirm(fetcher->options.locator, leader_id);
    fetcher->quiet_until_ms = 0;
    kl_series_set(kl_metric_series(&connected_gauge), 1);
    if (!context->node->is_sole_voter) {
        KL_INFO(CLUSTER, "following controller %d in epoch %d", fetcher->options.locator->id,
                fetcher->options.locator->epoch);
    }
    fetcher->options.on_leader_confirmed(fetcher->options.arg);
}

static void on_described(struct kl_metadata_fetcher *fetcher, const void *body)
{
    const struct kl_describe_cluster_response *response = body;
    if (response->error_code != KL_WIRE_NONE || response->cluster_id.size == 0) {
        on_refused(fetcher, "DescribeCluster", response->error_code);
        return;
    }
    fetcher->context->cluster_id = kl_format("%.*s", KL_STR_ARG(response->cluster_id));
    send_next_request(fetcher);
}

static void apply_records(struct kl_metadata_fetcher *fetcher,
                          const struct kl_fetch_response_partition *partition)
{
    struct kl_cluster_context *context = fetcher->context;
    struct kl_error error;
    if (kl_uncommitted_batches_add(&fetcher->uncommitted, partition->records.bytes, &error) !=
        KL_OK) {
        kl_error_prefix(&error, "controller %d", fetcher->options.locator->id);
        try_next_controller(fetcher, error.message, true);
        return;
    }
    fetcher->high_watermark = KL_MAX(fetcher->high_watermark, partition->high_watermark);
    if (kl_uncommitted_batches_commit(&fetcher->uncommitted, partition->high_watermark, &error) !=
        KL_OK) {
        kl_cluster_context_fail(context, "cannot follow the cluster's metadata: %s", error.message);
        return;
    }
    kl_metadata_publisher_publish(fetcher->options.publisher,
                                  kl_loader_image(fetcher->uncommitted.loader));
    const struct kl_image *image = kl_metadata_publisher_image(fetcher->options.publisher);
    if (partition->high_watermark > 0 && image->offset + 1 >= partition->high_watermark &&
        image->metadata_version > 0) {
        fetcher->options.on_metadata_current(fetcher->options.arg);
    }
    send_next_request(fetcher);
}

static void fail_for_lost_metadata(struct kl_metadata_fetcher *fetcher, int64_t offset)
{
    kl_cluster_context_fail(
        fetcher->context,
        "the controller has lost metadata that it had committed: its log diverges from "
        "ours by offset %" PRId64 ". Restart this broker to accept that",
        offset);
}

static void handle_fetch_result(struct kl_metadata_fetcher *fetcher,
                                const struct kl_fetch_response_partition *partition)
{
    const struct kl_position snapshot = { partition->snapshot_id.end_offset,
                                          partition->snapshot_id.epoch };
    const struct kl_position epoch_end = { partition->diverging_epoch.end_offset,
                                           partition->diverging_epoch.epoch };
    const int64_t applied = kl_loader_position(fetcher->uncommitted.loader).offset;
    if (snapshot.offset > 0 && snapshot.offset < applied) {
        fail_for_lost_metadata(fetcher, snapshot.offset);
    } else if (snapshot.offset > 0) {
        fetcher->download.id = snapshot;
        send_next_request(fetcher);
    } else if (epoch_end.offset < 0) {
        apply_records(fetcher, partition);
    } else if (kl_uncommitted_batches_truncate(&fetcher->uncommitted, epoch_end)) {
        send_next_request(fetcher);
    } else {
        fail_for_lost_metadata(fetcher, epoch_end.offset);
    }
}

static void on_fetched(struct kl_metadata_fetcher *fetcher, const void *body)
{
    const struct kl_fetch_response *response = body;
    const struct kl_fetch_response_partition *partition = kl_log_fetch_result(response);
    if (!partition) {
        on_refused(fetcher, "Fetch", response->error_code);
    } else if (partition->error_code == KL_WIRE_NONE) {
        on_leader_response(fetcher, partition->current_leader.leader_id);
        handle_fetch_result(fetcher, partition);
    } else {
        const struct kl_controller_hint hint = kl_log_fetch_hint(response);
        on_redirected(fetcher, &hint, partition->error_code);
    }
}

static void load_snapshot(struct kl_job *job)
{
    kl_snapshot_download_load(
        &KL_CONTAINER_OF(job, struct kl_metadata_fetcher, load_job)->download);
}

static void install_snapshot(struct kl_metadata_fetcher *fetcher)
{
    struct kl_snapshot_download *download = &fetcher->download;
    if (download->status == KL_CORRUPT) {
        try_next_controller(fetcher, download->error.message, true);
    } else if (download->status != KL_OK) {
        kl_cluster_context_fail(fetcher->context, "cannot follow the cluster's metadata: %s",
                                download->error.message);
    } else {
        KL_INFO(CLUSTER, "loaded the metadata snapshot at offset %" PRId64, download->id.offset);
        kl_metric_add(&snapshots_loaded, 1);
        kl_uncommitted_batches_fini(&fetcher->uncommitted);
        kl_uncommitted_batches_init(&fetcher->uncommitted, download->loader);
        download->loader = NULL;
        kl_metadata_publisher_publish(fetcher->options.publisher,
                                      kl_loader_image(fetcher->uncommitted.loader));
        schedule_request(fetcher, 0);
    }
}

static void on_snapshot_loaded(struct kl_job *job)
{
    struct kl_metadata_fetcher *fetcher =
        KL_CONTAINER_OF(job, struct kl_metadata_fetcher, load_job);
    fetcher->state = FETCHER_IDLE;
    if (!fetcher->context->is_stopped) {
        install_snapshot(fetcher);
    }
    kl_snapshot_download_reset(&fetcher->download);
    kl_cluster_context_end_work(fetcher->context);
}

/* After an error the download is discarded. The next Fetch finds the leader and its snapshot
 * again. */
static void on_snapshot_chunk(struct kl_metadata_fetcher *fetcher, const void *body)
{
    struct kl_cluster_context *context = fetcher->context;
    int16_t code;
    if (!kl_snapshot_download_append(&fetcher->download, body, &code)) {
        kl_snapshot_download_reset(&fetcher->download);
        on_refused(fetcher, "FetchSnapshot", code);
    } else if (!fetcher->download.is_complete) {
        send_next_request(fetcher);
    } else {
        fetcher->state = FETCHER_LOADING_SNAPSHOT;
        fetcher->load_job = (struct kl_job){ .work = load_snapshot, .done = on_snapshot_loaded };
        kl_cluster_context_begin_work(context);
        kl_executors_submit(context->options.executors, KL_WORK_METADATA, &fetcher->load_job,
                            context->options.loop);
    }
}

static void handle_response(struct kl_metadata_fetcher *fetcher, enum fetcher_state request_state,
                            const void *body)
{
    if (request_state == FETCHER_DESCRIBING_CLUSTER) {
        on_described(fetcher, body);
    } else if (request_state == FETCHER_DESCRIBING_QUORUM) {
        kl_replica_id_check_end(&fetcher->replica_id_check, fetcher->context->node->id, body);
        send_next_request(fetcher);
    } else if (request_state == FETCHER_FETCHING_SNAPSHOT) {
        on_snapshot_chunk(fetcher, body);
    } else {
        KL_ASSERT(request_state == FETCHER_FETCHING_LOG);
        on_fetched(fetcher, body);
    }
}

static void on_reply(void *arg, struct kl_reply *reply)
{
    struct kl_metadata_fetcher *fetcher = arg;
    struct kl_cluster_context *context = fetcher->context;
    const enum fetcher_state request_state = fetcher->state;
    fetcher->state = FETCHER_IDLE;
    kl_arena_fini(&fetcher->arena);
    kl_discovery_cancel(fetcher->options.discovery);
    /* If the locator changed target after this request was sent, the response says nothing about
     * the new target. */
    const bool is_obsolete = reply->outcome == KL_REPLY_CANCELLED ||
                             fetcher->generation != fetcher->options.locator->generation;
    if (!context->is_stopped && is_obsolete) {
        kl_snapshot_download_reset(&fetcher->download);
        send_next_request(fetcher);
    } else if (!context->is_stopped && reply->outcome == KL_REPLY_OK) {
        handle_response(fetcher, request_state, reply->body);
    } else if (!context->is_stopped) {
        /* The download cannot resume from another controller, whose snapshot at the same offset may
         * have different bytes. */
        kl_snapshot_download_reset(&fetcher->download);
        try_next_controller(fetcher, reply->cause,
                            reply->outcome == KL_REPLY_DENIED ||
                                reply->outcome == KL_REPLY_UNSUPPORTED ||
                                reply->outcome == KL_REPLY_MALFORMED);
    }
    kl_cluster_context_end_work(context);
}

static void prepare_describe(struct kl_metadata_fetcher *fetcher, struct kl_client_request *request)
{
    struct kl_describe_cluster_request *body =
        kl_message_new(&kl_describe_cluster_schema.request, &fetcher->arena);
    body->endpoint_type = ENDPOINT_TYPE_CONTROLLER;
    request->api = &kl_describe_cluster_schema;
    request->versions = (struct kl_versions){ 1, 2 };
    request->body = body;
    fetcher->state = FETCHER_DESCRIBING_CLUSTER;
}

static int32_t replica_id(const struct kl_metadata_fetcher *fetcher)
{
    return kl_replica_id_for(&fetcher->replica_id_check, fetcher->options.locator->epoch,
                             fetcher->context->node->id,
                             kl_loader_image(fetcher->uncommitted.loader));
}

static void prepare_fetch_snapshot(struct kl_metadata_fetcher *fetcher,
                                   struct kl_client_request *request)
{
    const struct kl_cluster_context *context = fetcher->context;
    struct kl_arena *arena = &fetcher->arena;
    struct kl_fetch_snapshot_request *body =
        kl_message_new(&kl_fetch_snapshot_schema.request, arena);
    body->cluster_id = kl_str_from(context->cluster_id);
    body->replica_id = replica_id(fetcher);
    body->max_bytes = FETCH_BYTES;
    kl_snapshot_download_fill_request(&fetcher->download, fetcher->options.locator->epoch, body,
                                      arena);

    request->api = &kl_fetch_snapshot_schema;
    request->versions = (struct kl_versions){ 0, 1 };
    request->body = body;
    fetcher->state = FETCHER_FETCHING_SNAPSHOT;
}

void kl_metadata_fetcher_fill_fetch(const struct kl_metadata_fetcher *fetcher,
                                    struct kl_log_fetch *fetch)
{
    fetch->partition = kl_fetch_request_partition_defaults;
    fetch->partition.current_leader_epoch = fetcher->options.locator->epoch;
    fetch->partition.fetch_offset = fetcher->uncommitted.end.offset;
    fetch->partition.last_fetched_epoch = fetcher->uncommitted.end.epoch;
    fetch->topic = kl_fetch_request_topic_defaults;
    fetch->topic.topic_id = KL_METADATA_TOPIC_ID;
    fetch->topic.partitions = (struct kl_fetch_request_partition_array){ &fetch->partition, 1 };
    fetch->request = kl_fetch_request_defaults;
    fetch->request.cluster_id = kl_str_from(fetcher->context->cluster_id);
    fetch->request.max_bytes = 1;
    fetch->request.topics = (struct kl_fetch_request_topic_array){ &fetch->topic, 1 };
}

static void prepare_fetch(struct kl_metadata_fetcher *fetcher, struct kl_client_request *request)
{
    const struct kl_cluster_context *context = fetcher->context;
    struct kl_log_fetch *fetch = KL_ARENA_NEW(&fetcher->arena, struct kl_log_fetch);
    kl_metadata_fetcher_fill_fetch(fetcher, fetch);
    fetch->request.replica_id = fetch->request.replica_state.replica_id = replica_id(fetcher);
    fetch->request.max_bytes = fetch->partition.partition_max_bytes = FETCH_BYTES;
    fetch->request.max_wait_ms =
        (int32_t)KL_MIN(MAX_FETCH_WAIT_MS, context->request_timeout_ms / 4 + 1);
    fetch->partition.replica_directory_id =
        kl_log_manager_metadata_dir(context->options.log_manager).id;

    /* The leader responds at once if its high watermark is above this one (KIP-1166). Sending -1
     * therefore confirms a new leader without waiting for the long poll. */
    fetch->partition.high_watermark =
        fetcher->options.locator->is_confirmed ? fetcher->high_watermark : -1;

    request->api = &kl_fetch_schema;
    request->versions = KL_LOG_FETCH_VERSIONS;
    request->body = &fetch->request;
    fetcher->state = FETCHER_FETCHING_LOG;
}

static void send_next_request(struct kl_metadata_fetcher *fetcher)
{
    struct kl_cluster_context *context = fetcher->context;
    KL_ASSERT(fetcher->state == FETCHER_IDLE);
    if (context->has_failed) {
        return;
    }
    if (fetcher->client && fetcher->generation != fetcher->options.locator->generation) {
        kl_client_close(fetcher->client);
        fetcher->client = NULL;
    }
    if (!fetcher->client) {
        fetcher->client = kl_cluster_context_connect(context, fetcher->options.locator, "metadata");
        fetcher->generation = fetcher->options.locator->generation;
    }
    if (!context->cluster_id) {
        context->cluster_id = kl_strdup(kl_log_manager_cluster_id(context->options.log_manager));
    }

    struct kl_client_request request = {
        .timeout_ms = context->request_timeout_ms,
        .on_reply = on_reply,
        .arg = fetcher,
    };
    if (!context->cluster_id) {
        prepare_describe(fetcher, &request);
    } else if (fetcher->options.locator->is_confirmed &&
               kl_replica_id_check_begin(&fetcher->replica_id_check,
                                         fetcher->options.locator->epoch, fetcher->client,
                                         &fetcher->arena, &request)) {
        fetcher->state = FETCHER_DESCRIBING_QUORUM;
    } else if (fetcher->download.id.offset > 0) {
        prepare_fetch_snapshot(fetcher, &request);
    } else {
        prepare_fetch(fetcher, &request);
    }
    kl_cluster_context_begin_work(context);
    kl_client_send(fetcher->client, &request);
    kl_discovery_schedule(fetcher->options.discovery, OVERDUE_MS);
}

static void on_timer(struct kl_timer *timer)
{
    struct kl_metadata_fetcher *fetcher = KL_CONTAINER_OF(timer, struct kl_metadata_fetcher, timer);
    fetcher->state = FETCHER_IDLE;
    send_next_request(fetcher);
}

void kl_metadata_fetcher_apply_hint(struct kl_metadata_fetcher *fetcher,
                                    const struct kl_controller_hint *hint)
{
    struct kl_locator *locator = fetcher->options.locator;
    const bool is_paused = fetcher->state == FETCHER_WAITING;
    if (fetcher->context->is_stopped || hint->id < 0 || hint->epoch < locator->epoch ||
        (hint->id == locator->id && !(is_paused && hint->epoch > locator->epoch))) {
        return;
    }
    kl_locator_apply_hint(locator, hint, now_ms(fetcher));
    fetcher->backoff_ms = 0;
    if (is_paused) {
        schedule_request(fetcher, 0);
    } else if (fetcher->client) {
        kl_client_reset(fetcher->client);
    }
}

struct kl_metadata_fetcher *
kl_metadata_fetcher_new(struct kl_cluster_context *context,
                        const struct kl_metadata_fetcher_options *options)
{
    struct kl_metadata_fetcher *fetcher = KL_NEW(struct kl_metadata_fetcher);
    fetcher->context = context;
    fetcher->options = *options;
    fetcher->high_watermark = -1;
    kl_uncommitted_batches_init(&fetcher->uncommitted, kl_loader_new());
    kl_timer_init(&fetcher->timer, context->options.loop, on_timer);
    return fetcher;
}

void kl_metadata_fetcher_start(struct kl_metadata_fetcher *fetcher)
{
    fetcher->options.locator->lost_at_ms = now_ms(fetcher);
    send_next_request(fetcher);
}

void kl_metadata_fetcher_stop(struct kl_metadata_fetcher *fetcher)
{
    kl_timer_stop(&fetcher->timer);
    if (fetcher->client) {
        kl_client_close(fetcher->client);
        fetcher->client = NULL;
    }
}

void kl_metadata_fetcher_free(struct kl_metadata_fetcher *fetcher)
{
    kl_snapshot_download_reset(&fetcher->download);
    kl_uncommitted_batches_fini(&fetcher->uncommitted);
    free(fetcher);
}
