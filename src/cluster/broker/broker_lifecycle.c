/* Takes the broker through registration, heartbeats, unfencing and controlled shutdown
 * (KIP-631). */
#include "broker/broker_lifecycle.h"

#include <inttypes.h>

#include "broker/peer_check.h"
#include "broker/predecessor.h"
#include "broker/registration.h"
#include "klamm/base/clock.h"
#include "klamm/base/logging.h"
#include "klamm/log/log_manager.h"
#include "klamm/metadata/admission.h"
#include "klamm/metadata/features.h"
#include "klamm/metrics/metrics.h"
#include "klamm/protocol/messages/broker_heartbeat.h"

/* The heartbeat interval while the broker waits for its controlled shutdown to be approved. */
#define SHUTDOWN_HEARTBEAT_INTERVAL_MS 20

KL_METRIC(fenced_gauge, "klamm_cluster_fenced", KL_GAUGE,
          .help = "1 while the controller has fenced this broker.");

/* The broker's states, in order:
 *
 *     STARTING -> REGISTERING -> CATCHING_UP -> REGISTERED -> SHUTDOWN_APPROVED
 *
 * A broker that registered as cleanly shut down, and then finds that a log has lost records, goes
 * back to REGISTERING. The code relies on the order of these values. */
enum lifecycle_state {
    LIFECYCLE_STARTING,    /* Waiting for the image to be current. */
    LIFECYCLE_REGISTERING, /* Writing the cluster id to the log directories, then registering. */
    LIFECYCLE_CATCHING_UP, /* Heartbeating, but the image does not show the registration yet. */
    LIFECYCLE_REGISTERED,  /* Heartbeating, also while controlled shutdown is pending. */
    LIFECYCLE_SHUTDOWN_APPROVED, /* Waiting for the image to show the broker fenced. */
};

/* What the published image last said about this broker. */
enum fencing_state {
    FENCING_NEVER_UNFENCED,
    FENCING_UNFENCED,
    FENCING_FENCED_AGAIN,
};

/* A controlled shutdown in progress. It is on the stack of the thread that waits for it. */
struct shutdown_wait {
    struct kl_broker_lifecycle *lifecycle;
    int64_t deadline_ms;
    struct kl_timer timer;
    struct kl_latch done;
    bool is_approved;
};

struct kl_broker_lifecycle {
    struct kl_cluster_context *context;
    struct kl_broker_lifecycle_options options;

    /* Any thread may read these three. */
    _Atomic int64_t broker_epoch;
    _Atomic int64_t answered_at_ms;         /* The last heartbeat response; INT64_MIN for none. */
    _Atomic int64_t may_be_fenced_until_ms; /* See kl_cluster_may_be_fenced. */

    enum lifecycle_state state;
    enum fencing_state fencing;
    bool has_caught_up;
    /* This incarnation registered with a previous broker epoch (KIP-966). */
    bool claims_clean_shutdown;
    bool wants_unfence;

    struct shutdown_wait *shutdown_wait;

    struct kl_controller_request pending;
    bool is_in_flight;
    /* The heartbeat changed while a request was in flight, so the next one is sent at once. */
    bool is_heartbeat_outdated;
    struct kl_timer timer;
    struct kl_arena arena;
    struct kl_registration registration;
    struct kl_broker_heartbeat_request heartbeat;

    int64_t backoff_ms;
    int64_t registration_deadline_ms; /* Zero until registration first has to wait. */

    /* The check for the predecessor process, while it runs. */
    struct kl_peer_check *peer_check;
    bool is_on_copy; /* A log directory is an outdated copy. */

    /* The previous registration's broker epoch, for identify_job. */
    int64_t replaced_epoch;
    struct kl_job identify_job;
    enum kl_status identify_status;
    struct kl_error identify_error;
};

static int64_t now_ms(const struct kl_broker_lifecycle *lifecycle)
{
    return kl_loop_now_ms(lifecycle->context->options.loop);
}

static const struct kl_image *current_image(const struct kl_broker_lifecycle *lifecycle)
{
    return kl_metadata_publisher_image(lifecycle->options.publisher);
}

int64_t kl_broker_lifecycle_broker_epoch(const struct kl_broker_lifecycle *lifecycle)
{
    return lifecycle->broker_epoch;
}

static int64_t session_ms(const struct kl_broker_lifecycle *lifecycle)
{
    return kl_config_long(kl_rcu_read(lifecycle->context->options.config),
                          KL_SET_BROKER_SESSION_TIMEOUT_MS);
}

static void record_heartbeat_response(struct kl_broker_lifecycle *lifecycle)
{
    const int64_t answered_at_ms = kl_monotonic_ms();
    if (lifecycle->answered_at_ms != INT64_MIN &&
        kl_broker_lifecycle_silence_ms(lifecycle) > session_ms(lifecycle)) {
        lifecycle->may_be_fenced_until_ms = answered_at_ms + session_ms(lifecycle);
    }
    lifecycle->answered_at_ms = answered_at_ms;
}

bool kl_broker_lifecycle_may_be_fenced(const struct kl_broker_lifecycle *lifecycle)
{
    return kl_broker_lifecycle_silence_ms(lifecycle) > session_ms(lifecycle) ||
           kl_monotonic_ms() < lifecycle->may_be_fenced_until_ms;
}

int64_t kl_broker_lifecycle_silence_ms(const struct kl_broker_lifecycle *lifecycle)
{
    const int64_t answered_at_ms = lifecycle->answered_at_ms;
    return answered_at_ms == INT64_MIN ? INT64_MAX : kl_monotonic_ms() - answered_at_ms;
}

static void on_heartbeat_response(struct kl_controller_request *pending, enum kl_status status,
                                  struct kl_reply *reply);
static void on_registration_response(struct kl_controller_request *pending, enum kl_status status,
                                     struct kl_reply *reply);

static void send_registration(struct kl_broker_lifecycle *lifecycle)
{
    kl_registration_refresh(&lifecycle->registration, lifecycle->context, current_image(lifecycle));
    if (lifecycle->state == LIFECYCLE_REGISTERING) {
        lifecycle->claims_clean_shutdown |=
            lifecycle->registration.request.previous_broker_epoch != -1;
    }
    lifecycle->pending = (struct kl_controller_request){
        .api = &kl_broker_registration_schema,
        /* Version 4 is the first that allows a feature range from 0. */
        .versions = { 4, 4 },
        .request = &lifecycle->registration.request,
        .deadline_ms = INT64_MAX,
        .on_done = on_registration_response,
    };
    kl_channel_send(lifecycle->options.channel, &lifecycle->pending);
}

static void list_cordoned_dirs(struct kl_broker_lifecycle *lifecycle)
{
    struct kl_log_manager *log_manager = lifecycle->context->options.log_manager;
    struct kl_uuid_array *cordoned = &lifecycle->heartbeat.cordoned_log_dirs;
    cordoned->count = 0;
    cordoned->is_null = current_image(lifecycle)->metadata_version < KL_METADATA_CORDONS;
    for (size_t i = 0; !cordoned->is_null && i < kl_log_manager_dir_count(log_manager); i++) {
        const struct kl_log_manager_dir dir = kl_log_manager_dir(log_manager, i);
        if (dir.is_cordoned && dir.is_online) {
            *kl_uuid_push(&lifecycle->arena, cordoned) = dir.id;
        }
    }
}

static void send_heartbeat(struct kl_broker_lifecycle *lifecycle)
{
    list_cordoned_dirs(lifecycle);
    lifecycle->is_heartbeat_outdated = false;
    lifecycle->pending = (struct kl_controller_request){
        .api = &kl_broker_heartbeat_schema,
        .versions = { 0, 2 },
        .request = &lifecycle->heartbeat,
        .deadline_ms = INT64_MAX,
        .on_done = on_heartbeat_response,
    };
    kl_channel_send(lifecycle->options.channel, &lifecycle->pending);
}

/* Whether the broker registered as cleanly shut down, but a log has since turned out to have lost
 * records. Logs are loaded after registration, so the controller still considers such a replica
 * complete, and could elect it. */
static bool is_clean_shutdown_claim_false(const struct kl_broker_lifecycle *lifecycle)
{
    return lifecycle->claims_clean_shutdown &&
           kl_log_manager_previous_broker_epoch(lifecycle->context->options.log_manager) == -1;
}

static void start_new_incarnation(struct kl_broker_lifecycle *lifecycle)
{
    KL_WARN(CLUSTER, "a log has lost records; registering again, as after a crash");
    /* Only the last byte changes, so that the usage files in the log directories still match this
     * process. */
    lifecycle->registration.incarnation_id.bytes[sizeof(struct kl_uuid) - 1]++;
    lifecycle->claims_clean_shutdown = false;
    lifecycle->heartbeat.want_fence = true;
    lifecycle->registration_deadline_ms = 0;
    lifecycle->state = LIFECYCLE_REGISTERING;
}

/* Starts initial.broker.registration.timeout.ms on the first call. Returns false once it has
 * expired. */
static bool may_wait(struct kl_broker_lifecycle *lifecycle, const char *reason)
{
    if (lifecycle->registration_deadline_ms == 0) {
        lifecycle->registration_deadline_ms =
            now_ms(lifecycle) + kl_config_long(lifecycle->context->static_config,
                                               KL_SET_INITIAL_BROKER_REGISTRATION_TIMEOUT_MS);
        KL_INFO(CLUSTER, "waiting to register: %s", reason);
    }
    return now_ms(lifecycle) < lifecycle->registration_deadline_ms;
}

/* The listener at the predecessor's address may be another program, and an unreachable machine may
 * be gone for good. So the broker waits only until the registration timeout, and then registers. It
 * fails instead if its directories are a copy and a process is still listening. */
static void on_predecessor_checked(void *arg, enum kl_peer_state state)
{
    struct kl_broker_lifecycle *lifecycle = arg;
    struct kl_cluster_context *context = lifecycle->context;
    lifecycle->peer_check = NULL;
    const bool is_listening = state == KL_PEER_PRESENT;
    const char *reason = is_listening
                             ? "another process with this node.id still listens at its address"
                             : "the log directories are a copy, and the original does not answer";
    if ((is_listening || (state == KL_PEER_UNREACHABLE && lifecycle->is_on_copy)) &&
        may_wait(lifecycle, reason)) {
        kl_timer_start(&lifecycle->timer,
                       kl_cluster_context_backoff_ms(context, &lifecycle->backoff_ms));
    } else if (is_listening && lifecycle->is_on_copy) {
        kl_cluster_context_fail(
            context,
            "the log directories are a copy, and %s. Stop that process, or start this "
            "one on empty directories with an unused node.id",
            reason);
    } else {
        send_registration(lifecycle);
    }
}

/* Runs before each registration attempt, because the set of partitions that depend on this broker
 * can change between attempts. */
static void register_after_checks(struct kl_broker_lifecycle *lifecycle)
{
    struct kl_cluster_context *context = lifecycle->context;
    struct kl_error error;
    if (kl_predecessor_check_directories(context, current_image(lifecycle), &lifecycle->is_on_copy,
                                         &error) != KL_OK) {
        kl_cluster_context_fail(context, "%s", error.message);
        return;
    }
    const struct kl_node_endpoint *endpoint = kl_predecessor_endpoint(
        context, current_image(lifecycle), lifecycle->registration.incarnation_id);
    if (endpoint) {
        lifecycle->peer_check =
            kl_peer_check_start(context, endpoint, on_predecessor_checked, lifecycle);
    } else {
        send_registration(lifecycle);
    }
}

/* Sends a registration or a heartbeat, whichever is due. Registering again with the same
 * incarnation id only amends the existing registration. */
static void send_next(struct kl_broker_lifecycle *lifecycle)
{
    kl_timer_stop(&lifecycle->timer);
    lifecycle->is_in_flight = true;
    if (is_clean_shutdown_claim_false(lifecycle)) {
        start_new_incarnation(lifecycle);
    }
    if (lifecycle->state == LIFECYCLE_REGISTERING && !lifecycle->has_caught_up) {
        register_after_checks(lifecycle);
    } else if (lifecycle->state == LIFECYCLE_REGISTERING ||
               kl_registration_is_outdated(&lifecycle->registration, lifecycle->context,
                                           current_image(lifecycle))) {
        send_registration(lifecycle);
    } else {
        send_heartbeat(lifecycle);
    }
}

static void on_send_due(struct kl_timer *timer)
{
    send_next(KL_CONTAINER_OF(timer, struct kl_broker_lifecycle, timer));
}

static void heartbeat_now(struct kl_broker_lifecycle *lifecycle)
{
    if (lifecycle->context->is_stopped ||
        (lifecycle->state != LIFECYCLE_CATCHING_UP && lifecycle->state != LIFECYCLE_REGISTERED)) {
        return;
    }
    if (lifecycle->is_in_flight) {
        lifecycle->is_heartbeat_outdated = true;
    } else {
        send_next(lifecycle);
    }
}

static void finish_shutdown(struct kl_broker_lifecycle *lifecycle, bool is_approved)
{
    struct shutdown_wait *shutdown_wait = lifecycle->shutdown_wait;
    if (shutdown_wait) {
        lifecycle->shutdown_wait = NULL;
        kl_timer_stop(&shutdown_wait->timer);
        shutdown_wait->is_approved = is_approved;
        kl_latch_open(&shutdown_wait->done);
    }
}

/* Whether any broker is in controlled shutdown. The controller approves a shutdown only after the
 * other brokers have reported the metadata offset at which its leaderships moved, so this broker
 * then sends a heartbeat at once. */
static bool has_broker_shutting_down(const struct kl_image *image)
{
    KL_TREE_EACH(struct kl_node_image, broker, &image->brokers) {
        if (broker->in_controlled_shutdown && !broker->fenced) {
            return true;
        }
    }
    return false;
}

static void update_fencing(struct kl_broker_lifecycle *lifecycle, bool is_fenced)
{
    struct kl_cluster_context *context = lifecycle->context;
    const enum fencing_state before = lifecycle->fencing;
    const bool has_changed = is_fenced == (before == FENCING_UNFENCED);
    if (has_changed) {
        lifecycle->fencing = is_fenced ? FENCING_FENCED_AGAIN : FENCING_UNFENCED;
    }
    kl_series_set(kl_metric_series(&fenced_gauge), is_fenced);
    if (!has_changed || lifecycle->heartbeat.want_shut_down) {
        return;
    }
    if (is_fenced) {
        KL_WARN(CLUSTER, "the controller has fenced this broker: its heartbeats came too late");
    } else if (before == FENCING_FENCED_AGAIN) {
        KL_INFO(CLUSTER, "the controller has unfenced this broker");
    } else {
        context->options.on_unfenced(context->options.arg);
    }
}

void kl_broker_lifecycle_on_image(struct kl_broker_lifecycle *lifecycle)
{
    struct kl_cluster_context *context = lifecycle->context;
    const struct kl_image *image = current_image(lifecycle);
    lifecycle->heartbeat.current_metadata_offset = image->offset;
    if (lifecycle->state < LIFECYCLE_CATCHING_UP || image->offset < lifecycle->broker_epoch) {
        return;
    }
    const struct kl_node_image *own = kl_image_broker(image, context->node->id);
    /* The controller unregisters a decommissioned broker as soon as its controlled shutdown has
     * been approved, which may be before the process has ended. */
    if (!own && lifecycle->heartbeat.want_shut_down) {
        lifecycle->state = LIFECYCLE_SHUTDOWN_APPROVED;
        finish_shutdown(lifecycle, true);
        return;
    }
    if (!own || !kl_uuid_equal(own->incarnation_id, lifecycle->registration.incarnation_id)) {
        kl_cluster_context_fail(context, "broker %d was %s", context->node->id,
                                own ? "registered by another process with the same node.id"
                                    : "unregistered; start it again to register anew");
        finish_shutdown(lifecycle, false);
        return;
    }
    if (lifecycle->state == LIFECYCLE_CATCHING_UP) {
        lifecycle->state = LIFECYCLE_REGISTERED;
        lifecycle->heartbeat.want_fence = !lifecycle->wants_unfence;
    }
    if (!lifecycle->has_caught_up) {
        lifecycle->has_caught_up = true;
        context->options.on_caught_up(context->options.arg);
    }
    update_fencing(lifecycle, own->fenced);
    if (lifecycle->state == LIFECYCLE_SHUTDOWN_APPROVED && own->fenced) {
        finish_shutdown(lifecycle, true);
    } else if ((own->fenced && lifecycle->wants_unfence) || has_broker_shutting_down(image) ||
               kl_registration_is_outdated(&lifecycle->registration, context,
                                           current_image(lifecycle))) {
        heartbeat_now(lifecycle);
    }
}

static void on_heartbeat_response(struct kl_controller_request *pending, enum kl_status status,
                                  struct kl_reply *reply)
{
    struct kl_broker_lifecycle *lifecycle =
        KL_CONTAINER_OF(pending, struct kl_broker_lifecycle, pending);
    struct kl_cluster_context *context = lifecycle->context;
    lifecycle->is_in_flight = false;
    if (status == KL_CLOSED) {
        return;
    }
    const struct kl_broker_heartbeat_response *response = reply ? reply->body : NULL;
    if (!response || response->error_code != KL_WIRE_NONE) {
        KL_LOG_LIMITED(CLUSTER, WARN, "the controller refused a heartbeat: %s",
                       response ? kl_wire_error_name(response->error_code)
                                : kl_status_name(status));
    } else {
        record_heartbeat_response(lifecycle);
        lifecycle->options.on_heartbeat(lifecycle->options.arg, response->klamm_load_report_id);
        if (response->should_shut_down && lifecycle->heartbeat.want_shut_down) {
            lifecycle->state = LIFECYCLE_SHUTDOWN_APPROVED;
            kl_broker_lifecycle_on_image(lifecycle);
            return;
        }
    }
    const struct kl_config *config = kl_rcu_read(context->options.config);
    const int64_t interval_ms = lifecycle->heartbeat.want_shut_down
                                    ? SHUTDOWN_HEARTBEAT_INTERVAL_MS
                                    : kl_config_long(config, KL_SET_BROKER_HEARTBEAT_INTERVAL_MS);
    kl_timer_start(&lifecycle->timer, lifecycle->is_heartbeat_outdated ? 0 : interval_ms);
}

static void on_registered(struct kl_broker_lifecycle *lifecycle, int64_t broker_epoch)
{
    struct kl_cluster_context *context = lifecycle->context;
    KL_INFO(CLUSTER, "registered as broker %d of cluster %s, with epoch %" PRId64,
            context->node->id, context->cluster_id, broker_epoch);
    lifecycle->broker_epoch = lifecycle->heartbeat.broker_epoch = broker_epoch;
    lifecycle->state = LIFECYCLE_CATCHING_UP;
    kl_broker_lifecycle_on_image(lifecycle);
    if (!lifecycle->is_in_flight) {
        heartbeat_now(lifecycle);
    }
    lifecycle->options.on_registered(lifecycle->options.arg, broker_epoch);
}

static void on_refused(struct kl_broker_lifecycle *lifecycle, int16_t code)
{
    struct kl_cluster_context *context = lifecycle->context;
    const bool is_retriable = code == KL_WIRE_DUPLICATE_BROKER_REGISTRATION ||
                              code == KL_WIRE_UNKNOWN_SERVER_ERROR ||
                              kl_wire_error_is_retriable(code);
    if (is_retriable && may_wait(lifecycle, kl_registration_explain(code))) {
        kl_timer_start(&lifecycle->timer,
                       kl_cluster_context_backoff_ms(context, &lifecycle->backoff_ms));
    } else {
        kl_cluster_context_fail(context, "the controller will not register broker %d: %s",
                                context->node->id, kl_registration_explain(code));
    }
}

static void on_registration_response(struct kl_controller_request *pending, enum kl_status status,
                                     struct kl_reply *reply)
{
    struct kl_broker_lifecycle *lifecycle =
        KL_CONTAINER_OF(pending, struct kl_broker_lifecycle, pending);
    const struct kl_broker_registration_response *response = reply ? reply->body : NULL;
    lifecycle->is_in_flight = false;
    if (status == KL_CLOSED) {
        return;
    }
    const int16_t code = response ? response->error_code : (int16_t)KL_WIRE_UNSUPPORTED_VERSION;
    if (lifecycle->state != LIFECYCLE_REGISTERING) {
        if (code != KL_WIRE_NONE) {
            KL_ERROR(CLUSTER, "the controller will not amend this broker's registration: %s",
                     kl_registration_explain(code));
        }
        kl_timer_start(&lifecycle->timer, 0);
    } else if (response && code == KL_WIRE_NONE) {
        on_registered(lifecycle, response->broker_epoch);
    } else {
        on_refused(lifecycle, code);
    }
}

static void identify_log_dirs(struct kl_job *job)
{
    struct kl_broker_lifecycle *lifecycle =
        KL_CONTAINER_OF(job, struct kl_broker_lifecycle, identify_job);
    lifecycle->identify_status =
        kl_log_manager_identify(lifecycle->context->options.log_manager,
                                lifecycle->context->cluster_id, &lifecycle->identify_error);
    if (lifecycle->identify_status == KL_OK) {
        struct kl_log_manager *log_manager = lifecycle->context->options.log_manager;
        kl_log_manager_record_usage(log_manager, lifecycle->registration.incarnation_id,
                                    lifecycle->replaced_epoch);
    }
}

static void on_log_dirs_identified(struct kl_job *job)
{
    struct kl_broker_lifecycle *lifecycle =
        KL_CONTAINER_OF(job, struct kl_broker_lifecycle, identify_job);
    struct kl_cluster_context *context = lifecycle->context;
    if (lifecycle->identify_status != KL_OK && !context->is_stopped) {
        kl_cluster_context_fail(context, "%s", lifecycle->identify_error.message);
    } else if (!context->is_stopped) {
        send_next(lifecycle);
    }
    kl_cluster_context_end_work(context);
}

/* Controllers that start without their metadata log create a new cluster. It has the old id if that
 * is in their settings or in meta.properties. Loading the logs would then set every partition aside
 * as a stray. This runs before the broker registers, so that the next start is refused too. */
static enum kl_status check_cluster_is_not_new(const struct kl_cluster_context *context,
                                               const struct kl_image *image, struct kl_error *error)
{
    if (!context->node->is_sole_voter && image->topics.count == 0 &&
        !kl_image_broker(image, context->node->id) &&
        kl_log_manager_has_partitions(context->options.log_manager)) {
        return kl_fail(error, KL_INVALID,
                       "log.dirs holds partitions, but the cluster has no topics and does not know "
                       "this broker, so the controllers may have started without their data. "
                       "Restore that data or, to give up the partitions, empty log.dirs");
    }
    return KL_OK;
}

void kl_broker_lifecycle_begin(struct kl_broker_lifecycle *lifecycle)
{
    struct kl_cluster_context *context = lifecycle->context;
    if (lifecycle->state != LIFECYCLE_STARTING || lifecycle->heartbeat.want_shut_down) {
        return;
    }
    lifecycle->state = LIFECYCLE_REGISTERING;
    struct kl_error error;
    if (kl_admission_check(current_image(lifecycle), context->static_config,
                           lifecycle->options.locator->host, lifecycle->options.locator->port,
                           &error) != KL_OK ||
        check_cluster_is_not_new(context, current_image(lifecycle), &error) != KL_OK ||
        kl_registration_check_directories(context, current_image(lifecycle), &error) != KL_OK) {
        kl_cluster_context_fail(context, "%s", error.message);
        return;
    }
    lifecycle->replaced_epoch = kl_predecessor_mark_directories(context, current_image(lifecycle));
    lifecycle->identify_job =
        (struct kl_job){ .work = identify_log_dirs, .done = on_log_dirs_identified };
    kl_cluster_context_begin_work(context);
    kl_executors_submit(context->options.executors, KL_WORK_METADATA, &lifecycle->identify_job,
                        context->options.loop);
}

void kl_broker_lifecycle_unfence(struct kl_broker_lifecycle *lifecycle)
{
    lifecycle->wants_unfence = true;
    if (lifecycle->state == LIFECYCLE_REGISTERED) {
        lifecycle->heartbeat.want_fence = is_clean_shutdown_claim_false(lifecycle);
        heartbeat_now(lifecycle);
    }
}

static void check_shutdown(struct kl_timer *timer)
{
    struct shutdown_wait *shutdown_wait = KL_CONTAINER_OF(timer, struct shutdown_wait, timer);
    struct kl_broker_lifecycle *lifecycle = shutdown_wait->lifecycle;
    const struct kl_cluster_context *context = lifecycle->context;
    const bool has_no_controller =
        !lifecycle->options.locator->is_confirmed &&
        now_ms(lifecycle) - lifecycle->options.locator->lost_at_ms >= context->request_timeout_ms;
    if (kl_discovery_is_quorum_down(lifecycle->options.discovery)) {
        KL_INFO(CLUSTER, "too many controllers are down to approve a controlled shutdown");
        finish_shutdown(lifecycle, false);
    } else if (has_no_controller || context->has_failed ||
               now_ms(lifecycle) >= shutdown_wait->deadline_ms) {
        finish_shutdown(lifecycle, false);
    } else {
        kl_timer_start(timer, SHUTDOWN_HEARTBEAT_INTERVAL_MS);
    }
}

static void begin_shutdown(void *arg)
{
    struct shutdown_wait *shutdown_wait = arg;
    struct kl_broker_lifecycle *lifecycle = shutdown_wait->lifecycle;
    lifecycle->shutdown_wait = shutdown_wait;
    lifecycle->heartbeat.want_shut_down = true;
    if (lifecycle->state < LIFECYCLE_CATCHING_UP || lifecycle->context->is_stopped) {
        finish_shutdown(lifecycle, lifecycle->state < LIFECYCLE_CATCHING_UP);
        return;
    }
    kl_discovery_poll_until_stopped(lifecycle->options.discovery);
    heartbeat_now(lifecycle);
    check_shutdown(&shutdown_wait->timer);
}

bool kl_broker_lifecycle_shut_down(struct kl_broker_lifecycle *lifecycle, int64_t timeout_ms)
{
    struct kl_cluster_context *context = lifecycle->context;
    struct shutdown_wait shutdown_wait = {
        .lifecycle = lifecycle,
        .deadline_ms = kl_deadline_ms(kl_monotonic_ms(), timeout_ms),
    };
    kl_timer_init(&shutdown_wait.timer, context->options.loop, check_shutdown);
    kl_latch_init(&shutdown_wait.done);
    kl_loop_call_and_wait(context->options.loop, begin_shutdown, &shutdown_wait);
    kl_latch_wait(&shutdown_wait.done);
    return shutdown_wait.is_approved;
}

struct failed_dir {
    struct kl_broker_lifecycle *lifecycle;
    struct kl_uuid id;
};

static void add_failed_dir(void *arg)
{
    struct failed_dir *failed = arg;
    struct kl_broker_lifecycle *lifecycle = failed->lifecycle;
    *kl_uuid_push(&lifecycle->arena, &lifecycle->heartbeat.offline_log_dirs) = failed->id;
    struct kl_error error;
    if (lifecycle->state != LIFECYCLE_STARTING &&
        kl_registration_check_directories(lifecycle->context, current_image(lifecycle), &error) !=
            KL_OK) {
        kl_cluster_context_fail(lifecycle->context, "%s", error.message);
    }
    heartbeat_now(lifecycle);
    free(failed);
}

void kl_broker_lifecycle_report_failed_dir(struct kl_broker_lifecycle *lifecycle,
                                           struct kl_uuid directory_id)
{
    struct kl_cluster_context *context = lifecycle->context;
    if (!context->is_stopped) {
        const struct failed_dir failed = { lifecycle, directory_id };
        kl_loop_call(context->options.loop, add_failed_dir, kl_memdup(&failed, sizeof(failed)));
    }
}

struct kl_broker_lifecycle *
kl_broker_lifecycle_new(struct kl_cluster_context *context,
                        const struct kl_broker_lifecycle_options *options)
{
    struct kl_broker_lifecycle *lifecycle = KL_NEW(struct kl_broker_lifecycle);
    lifecycle->context = context;
    lifecycle->options = *options;
    lifecycle->broker_epoch = -1;
    lifecycle->answered_at_ms = INT64_MIN;
    lifecycle->registration.incarnation_id = kl_uuid_random();
    kl_log_manager_lock_fingerprint(context->options.log_manager,
                                    lifecycle->registration.incarnation_id.bytes,
                                    KL_INCARNATION_LOCK_BYTES);
    lifecycle->heartbeat = kl_broker_heartbeat_request_defaults;
    lifecycle->heartbeat.broker_id = context->node->id;
    lifecycle->heartbeat.want_fence = true;
    kl_timer_init(&lifecycle->timer, context->options.loop, on_send_due);
    return lifecycle;
}

void kl_broker_lifecycle_stop(struct kl_broker_lifecycle *lifecycle)
{
    kl_timer_stop(&lifecycle->timer);
    if (lifecycle->peer_check) {
        kl_peer_check_cancel(lifecycle->peer_check);
        lifecycle->peer_check = NULL;
    }
    finish_shutdown(lifecycle, false);
}

void kl_broker_lifecycle_free(struct kl_broker_lifecycle *lifecycle)
{
    kl_registration_fini(&lifecycle->registration);
    kl_arena_fini(&lifecycle->arena);
    free(lifecycle);
}
