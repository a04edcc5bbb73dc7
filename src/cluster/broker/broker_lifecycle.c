/* The broker's membership: it registers, and then renews its lease with heartbeats, which
 * also carry its wishes to be unfenced and to shut down (KIP-631). */
#include <inttypes.h>

#include "broker/peer_check.h"
#include "broker/predecessor.h"
#include "broker/registration.h"
#include "internal.h"
#include "klamm/base/clock.h"
#include "klamm/base/logging.h"
#include "klamm/log/log_manager.h"
#include "klamm/metadata/admission.h"
#include "klamm/metadata/features.h"
#include "klamm/protocol/messages/broker_heartbeat.h"

/* Between heartbeats, while the broker waits for leave to shut down. */
#define FAREWELL_INTERVAL_MS 20

KL_METRIC(fenced_gauge, "klamm_cluster_fenced", KL_GAUGE,
          .help = "1 while the controller has fenced this broker.");

enum phase {
    PHASE_WAITING,     /* For the image to be current. */
    PHASE_REGISTERING, /* The directories get the cluster id, and then the controller hears. */
    PHASE_CATCHING_UP, /* The image does not yet have the registration. */
    PHASE_MEMBER,
    PHASE_RELEASED, /* The controller has agreed to the shutdown. */
};

/* Lives on the thread that waits in kl_cluster_shut_down. */
struct farewell {
    struct kl_lease *lease;
    int64_t deadline_ms;
    struct kl_timer timer;
    struct kl_latch done;
    bool is_agreed;
};

struct kl_lease {
    struct kl_cluster *cluster;
    enum phase phase;
    bool has_caught_up;
    bool claims_clean_stop; /* In the registration that began this incarnation. */
    bool wants_unfence;
    bool was_unfenced;
    bool is_fenced;
    struct farewell *farewell;

    struct kl_controller_request errand;
    bool is_sending;
    bool has_news; /* The heartbeat changed after it left. */
    struct kl_timer timer;
    struct kl_arena arena;
    struct kl_registration registration;
    struct kl_broker_heartbeat_request heartbeat;

    int64_t backoff_ms;
    int64_t give_up_at_ms; /* Zero until the first refusal. */

    struct kl_peer_check *peer_check; /* Of the last process with this node id. */
    bool is_on_copy;                  /* A log directory is an outdated copy. */

    int64_t replaced_epoch; /* Of the last registration, for identify_job. */
    struct kl_job identify_job;
    enum kl_status identify_status;
    struct kl_error identify_error;
};

static int64_t now_ms(const struct kl_lease *lease)
{
    return kl_loop_now_ms(lease->cluster->options.loop);
}

static void on_heartbeat_answered(struct kl_controller_request *errand, enum kl_status status,
                                  struct kl_reply *reply);
static void on_registration_answered(struct kl_controller_request *errand, enum kl_status status,
                                     struct kl_reply *reply);

static void send_registration(struct kl_lease *lease)
{
    kl_registration_refresh(&lease->registration, lease->cluster);
    if (lease->phase == PHASE_REGISTERING) {
        lease->claims_clean_stop |= lease->registration.request.previous_broker_epoch != -1;
    }
    lease->errand = (struct kl_controller_request){
        .api = &kl_broker_registration_schema,
        .versions = { 4, 4 }, /* The first in which a feature's range may start at 0. */
        .request = &lease->registration.request,
        .deadline_ms = INT64_MAX,
        .on_done = on_registration_answered,
    };
    kl_channel_send(&lease->cluster->channels[KL_CHANNEL_LEASE], &lease->errand);
}

static void list_cordons(struct kl_lease *lease)
{
    struct kl_log_manager *store = lease->cluster->options.store;
    struct kl_uuid_array *cordoned = &lease->heartbeat.cordoned_log_dirs;
    cordoned->count = 0;
    cordoned->is_null = lease->cluster->image->metadata_version < KL_METADATA_CORDONS;
    for (size_t i = 0; !cordoned->is_null && i < kl_log_manager_dir_count(store); i++) {
        const struct kl_log_manager_dir dir = kl_log_manager_dir(store, i);
        if (dir.is_cordoned && dir.is_online) {
            *kl_uuid_push(&lease->arena, cordoned) = dir.id;
        }
    }
}

static void send_heartbeat(struct kl_lease *lease)
{
    list_cordons(lease);
    lease->has_news = false;
    lease->errand = (struct kl_controller_request){
        .api = &kl_broker_heartbeat_schema,
        .versions = { 0, 2 },
        .request = &lease->heartbeat,
        .deadline_ms = INT64_MAX,
        .on_done = on_heartbeat_answered,
    };
    kl_channel_send(&lease->cluster->channels[KL_CHANNEL_LEASE], &lease->errand);
}

/* The logs are loaded after the broker has registered, and may turn out to have lost records. The
 * controller then still counts them as complete, and would elect them. */
static bool is_discredited(const struct kl_lease *lease)
{
    return lease->claims_clean_stop &&
           kl_log_manager_previous_broker_epoch(lease->cluster->options.store) == -1;
}

static void reincarnate(struct kl_lease *lease)
{
    KL_WARN(CLUSTER, "a log has lost records; registering again, as after a crash");
    /* Only the last byte changes, so that the log directories still know this process. */
    lease->registration.incarnation_id.bytes[sizeof(struct kl_uuid) - 1]++;
    lease->claims_clean_stop = false;
    lease->heartbeat.want_fence = true;
    lease->give_up_at_ms = 0;
    lease->phase = PHASE_REGISTERING;
}

/* Starts the registration timeout, if this is the first obstacle. False once it has passed. */
static bool may_wait(struct kl_lease *lease, const char *reason)
{
    if (lease->give_up_at_ms == 0) {
        lease->give_up_at_ms =
            now_ms(lease) + kl_config_long(lease->cluster->first_config,
                                           KL_SET_INITIAL_BROKER_REGISTRATION_TIMEOUT_MS);
        KL_INFO(CLUSTER, "waiting to register: %s", reason);
    }
    return now_ms(lease) < lease->give_up_at_ms;
}

/* Whatever listens at the old address may be another program, and a machine that does not answer
 * may be gone for good. So the wait is bounded, and only a known copy gives up at its end. */
static void on_predecessor_checked(void *arg, enum kl_peer_state state)
{
    struct kl_lease *lease = arg;
    struct kl_cluster *cluster = lease->cluster;
    lease->peer_check = NULL;
    const bool is_listening = state == KL_PEER_PRESENT;
    const char *reason = is_listening
                             ? "another process with this node.id still listens at its address"
                             : "the log directories are a copy, and the original does not answer";
    if ((is_listening || (state == KL_PEER_UNREACHABLE && lease->is_on_copy)) &&
        may_wait(lease, reason)) {
        kl_timer_start(&lease->timer, kl_cluster_backoff_ms(cluster, &lease->backoff_ms));
    } else if (is_listening && lease->is_on_copy) {
        kl_cluster_fail(cluster,
                        "the log directories are a copy, and %s. Stop that process, or start this "
                        "one on empty directories with an unused node.id",
                        reason);
    } else {
        send_registration(lease);
    }
}

/* Runs before each attempt, since the partitions that depend on this broker change meanwhile. */
static void register_after_checks(struct kl_lease *lease)
{
    struct kl_cluster *cluster = lease->cluster;
    struct kl_error error;
    if (kl_predecessor_check_directories(cluster, &lease->is_on_copy, &error) != KL_OK) {
        kl_cluster_fail(cluster, "%s", error.message);
        return;
    }
    const struct kl_node_endpoint *endpoint =
        kl_predecessor_endpoint(cluster, lease->registration.incarnation_id);
    if (endpoint) {
        lease->peer_check = kl_peer_check_start(cluster, endpoint, on_predecessor_checked, lease);
    } else {
        send_registration(lease);
    }
}

/* Registering again under the same incarnation id only amends the registration. */
static void send_next(struct kl_lease *lease)
{
    kl_timer_stop(&lease->timer);
    lease->is_sending = true;
    if (is_discredited(lease)) {
        reincarnate(lease);
    }
    if (lease->phase == PHASE_REGISTERING && !lease->has_caught_up) {
        register_after_checks(lease);
    } else if (lease->phase == PHASE_REGISTERING ||
               kl_registration_is_outdated(&lease->registration, lease->cluster)) {
        send_registration(lease);
    } else {
        send_heartbeat(lease);
    }
}

static void on_send_due(struct kl_timer *timer)
{
    send_next(KL_CONTAINER_OF(timer, struct kl_lease, timer));
}

static void beat_now(struct kl_lease *lease)
{
    if (lease->cluster->is_stopped ||
        (lease->phase != PHASE_CATCHING_UP && lease->phase != PHASE_MEMBER)) {
        return;
    }
    if (lease->is_sending) {
        lease->has_news = true;
    } else {
        send_next(lease);
    }
}

static void end_farewell(struct kl_lease *lease, bool is_agreed)
{
    struct farewell *farewell = lease->farewell;
    if (farewell) {
        lease->farewell = NULL;
        kl_timer_stop(&farewell->timer);
        farewell->is_agreed = is_agreed;
        kl_latch_open(&farewell->done);
    }
}

/* The controller lets a broker go only when the others have reported the offset at which its
 * leaderships moved, so they should not sit on that news. */
static bool has_leaving_broker(const struct kl_image *image)
{
    KL_TREE_EACH(struct kl_node_image, broker, &image->brokers) {
        if (broker->in_controlled_shutdown && !broker->fenced) {
            return true;
        }
    }
    return false;
}

static void note_fence(struct kl_lease *lease, bool is_fenced)
{
    struct kl_cluster *cluster = lease->cluster;
    const bool has_changed = is_fenced != lease->is_fenced;
    lease->is_fenced = is_fenced;
    kl_series_set(kl_metric_series(&fenced_gauge), is_fenced);
    if (!has_changed || lease->heartbeat.want_shut_down) {
        return;
    }
    if (is_fenced) {
        KL_WARN(CLUSTER, "the controller has fenced this broker: its heartbeats came too late");
    } else if (lease->was_unfenced) {
        KL_INFO(CLUSTER, "the controller has unfenced this broker");
    } else {
        lease->was_unfenced = true;
        cluster->options.on_unfenced(cluster->options.arg);
    }
}

void kl_lease_on_image(struct kl_lease *lease)
{
    struct kl_cluster *cluster = lease->cluster;
    const struct kl_image *image = cluster->image;
    lease->heartbeat.current_metadata_offset = image->offset;
    if (lease->phase < PHASE_CATCHING_UP || image->offset < cluster->broker_epoch) {
        return;
    }
    const struct kl_node_image *own = kl_image_broker(image, cluster->node->id);
    if (!own || !kl_uuid_equal(own->incarnation_id, lease->registration.incarnation_id)) {
        kl_cluster_fail(cluster, "broker %d was %s", cluster->node->id,
                        own ? "registered by another process with the same node.id"
                            : "unregistered; start it again to register anew");
        end_farewell(lease, false);
        return;
    }
    if (lease->phase == PHASE_CATCHING_UP) {
        lease->phase = PHASE_MEMBER;
        lease->heartbeat.want_fence = !lease->wants_unfence;
    }
    if (!lease->has_caught_up) {
        lease->has_caught_up = true;
        cluster->options.on_caught_up(cluster->options.arg);
    }
    note_fence(lease, own->fenced);
    if (lease->phase == PHASE_RELEASED && own->fenced) {
        end_farewell(lease, true);
    } else if ((own->fenced && lease->wants_unfence) || has_leaving_broker(image) ||
               kl_registration_is_outdated(&lease->registration, cluster)) {
        beat_now(lease);
    }
}

static void on_heartbeat_answered(struct kl_controller_request *errand, enum kl_status status,
                                  struct kl_reply *reply)
{
    struct kl_lease *lease = KL_CONTAINER_OF(errand, struct kl_lease, errand);
    struct kl_cluster *cluster = lease->cluster;
    lease->is_sending = false;
    if (status == KL_CLOSED) {
        return;
    }
    const struct kl_broker_heartbeat_response *response = reply ? reply->body : NULL;
    if (!response || response->error_code != KL_WIRE_NONE) {
        KL_LOG_LIMITED(CLUSTER, WARN, "the controller refused a heartbeat: %s",
                       response ? kl_wire_error_name(response->error_code)
                                : kl_status_name(status));
    } else {
        kl_cluster_note_answer(cluster);
        if (response->should_shut_down && lease->heartbeat.want_shut_down) {
            lease->phase = PHASE_RELEASED;
            kl_lease_on_image(lease);
            return;
        }
    }
    const struct kl_config *config = kl_rcu_read(cluster->options.config);
    const int64_t interval_ms = lease->heartbeat.want_shut_down
                                    ? FAREWELL_INTERVAL_MS
                                    : kl_config_long(config, KL_SET_BROKER_HEARTBEAT_INTERVAL_MS);
    kl_timer_start(&lease->timer, lease->has_news ? 0 : interval_ms);
}

static void on_registered(struct kl_lease *lease, int64_t broker_epoch)
{
    struct kl_cluster *cluster = lease->cluster;
    KL_INFO(CLUSTER, "registered as broker %d of cluster %s, with epoch %" PRId64,
            cluster->node->id, cluster->id, broker_epoch);
    cluster->broker_epoch = lease->heartbeat.broker_epoch = broker_epoch;
    lease->phase = PHASE_CATCHING_UP;
    kl_lease_on_image(lease);
    if (!lease->is_sending) {
        beat_now(lease);
    }
    kl_id_supply_refill(cluster->id_supply);
}

static void on_refused(struct kl_lease *lease, int16_t code)
{
    struct kl_cluster *cluster = lease->cluster;
    const bool may_pass = code == KL_WIRE_DUPLICATE_BROKER_REGISTRATION ||
                          code == KL_WIRE_UNKNOWN_SERVER_ERROR || kl_wire_error_is_retriable(code);
    if (may_pass && may_wait(lease, kl_registration_explain(code))) {
        kl_timer_start(&lease->timer, kl_cluster_backoff_ms(cluster, &lease->backoff_ms));
    } else {
        kl_cluster_fail(cluster, "the controller will not register broker %d: %s",
                        cluster->node->id, kl_registration_explain(code));
    }
}

static void on_registration_answered(struct kl_controller_request *errand, enum kl_status status,
                                     struct kl_reply *reply)
{
    struct kl_lease *lease = KL_CONTAINER_OF(errand, struct kl_lease, errand);
    const struct kl_broker_registration_response *response = reply ? reply->body : NULL;
    lease->is_sending = false;
    if (status == KL_CLOSED) {
        return;
    }
    const int16_t code = response ? response->error_code : (int16_t)KL_WIRE_UNSUPPORTED_VERSION;
    if (lease->phase != PHASE_REGISTERING) {
        if (code != KL_WIRE_NONE) {
            KL_ERROR(CLUSTER, "the controller will not amend this broker's registration: %s",
                     kl_registration_explain(code));
        }
        kl_timer_start(&lease->timer, 0);
    } else if (response && code == KL_WIRE_NONE) {
        on_registered(lease, response->broker_epoch);
    } else {
        on_refused(lease, code);
    }
}

static void identify_store(struct kl_job *job)
{
    struct kl_lease *lease = KL_CONTAINER_OF(job, struct kl_lease, identify_job);
    lease->identify_status = kl_log_manager_identify(lease->cluster->options.store,
                                                     lease->cluster->id, &lease->identify_error);
    if (lease->identify_status == KL_OK) {
        struct kl_log_manager *store = lease->cluster->options.store;
        kl_log_manager_record_usage(store, lease->registration.incarnation_id,
                                    lease->replaced_epoch);
    }
}

static void on_store_identified(struct kl_job *job)
{
    struct kl_lease *lease = KL_CONTAINER_OF(job, struct kl_lease, identify_job);
    struct kl_cluster *cluster = lease->cluster;
    if (lease->identify_status != KL_OK && !cluster->is_stopped) {
        kl_cluster_fail(cluster, "%s", lease->identify_error.message);
    } else if (!cluster->is_stopped) {
        send_next(lease);
    }
    kl_cluster_end_work(cluster);
}

void kl_lease_begin(struct kl_lease *lease)
{
    struct kl_cluster *cluster = lease->cluster;
    if (lease->phase != PHASE_WAITING || lease->heartbeat.want_shut_down) {
        return;
    }
    lease->phase = PHASE_REGISTERING;
    struct kl_error error;
    if (kl_admission_check(cluster->image, cluster->locator.host, cluster->locator.port, &error) !=
            KL_OK ||
        kl_registration_check_directories(cluster, &error) != KL_OK) {
        kl_cluster_fail(cluster, "%s", error.message);
        return;
    }
    lease->replaced_epoch = kl_predecessor_mark_directories(cluster);
    lease->identify_job = (struct kl_job){ .work = identify_store, .done = on_store_identified };
    kl_cluster_begin_work(cluster);
    kl_workers_submit(cluster->options.workers, &lease->identify_job, cluster->options.loop);
}

void kl_cluster_unfence(struct kl_cluster *cluster)
{
    KL_ASSERT_OWNER(cluster->options.loop);
    struct kl_lease *lease = cluster->lease;
    lease->wants_unfence = true;
    if (lease->phase == PHASE_MEMBER) {
        lease->heartbeat.want_fence = is_discredited(lease);
        beat_now(lease);
    }
}

static void check_farewell(struct kl_timer *timer)
{
    struct farewell *farewell = KL_CONTAINER_OF(timer, struct farewell, timer);
    struct kl_lease *lease = farewell->lease;
    const struct kl_cluster *cluster = lease->cluster;
    const bool is_alone =
        !cluster->locator.is_confirmed &&
        now_ms(lease) - cluster->locator.lost_at_ms >= cluster->request_timeout_ms;
    if (kl_scout_finds_quorum_down(cluster->scout)) {
        KL_INFO(CLUSTER, "too many controllers are down for one to approve a hand-over");
        end_farewell(lease, false);
    } else if (is_alone || cluster->has_failed || now_ms(lease) >= farewell->deadline_ms) {
        end_farewell(lease, false);
    } else {
        kl_timer_start(timer, FAREWELL_INTERVAL_MS);
    }
}

static void begin_farewell(void *arg)
{
    struct farewell *farewell = arg;
    struct kl_lease *lease = farewell->lease;
    lease->farewell = farewell;
    lease->heartbeat.want_shut_down = true;
    if (lease->phase < PHASE_CATCHING_UP || lease->cluster->is_stopped) {
        end_farewell(lease, lease->phase < PHASE_CATCHING_UP);
        return;
    }
    kl_scout_keep_out(lease->cluster->scout);
    beat_now(lease);
    check_farewell(&farewell->timer);
}

bool kl_cluster_shut_down(struct kl_cluster *cluster, int64_t timeout_ms)
{
    struct farewell farewell = {
        .lease = cluster->lease,
        .deadline_ms = kl_deadline_ms(kl_monotonic_ms(), timeout_ms),
    };
    kl_timer_init(&farewell.timer, cluster->options.loop, check_farewell);
    kl_latch_init(&farewell.done);
    kl_loop_call_and_wait(cluster->options.loop, begin_farewell, &farewell);
    kl_latch_wait(&farewell.done);
    return farewell.is_agreed;
}

struct failed_dir {
    struct kl_lease *lease;
    struct kl_uuid id;
};

static void add_failed_dir(void *arg)
{
    struct failed_dir *failed = arg;
    struct kl_lease *lease = failed->lease;
    *kl_uuid_push(&lease->arena, &lease->heartbeat.offline_log_dirs) = failed->id;
    struct kl_error error;
    if (lease->phase != PHASE_WAITING &&
        kl_registration_check_directories(lease->cluster, &error) != KL_OK) {
        kl_cluster_fail(lease->cluster, "%s", error.message);
    }
    beat_now(lease);
    free(failed);
}

void kl_cluster_report_failed_dir(struct kl_cluster *cluster, struct kl_uuid directory_id)
{
    if (!cluster->is_stopped) {
        const struct failed_dir failed = { cluster->lease, directory_id };
        kl_loop_call(cluster->options.loop, add_failed_dir, kl_memdup(&failed, sizeof(failed)));
    }
}

struct kl_lease *kl_lease_new(struct kl_cluster *cluster)
{
    struct kl_lease *lease = KL_NEW(struct kl_lease);
    lease->cluster = cluster;
    lease->is_fenced = true;
    lease->registration.incarnation_id = kl_uuid_random();
    kl_log_manager_lock_fingerprint(cluster->options.store,
                                    lease->registration.incarnation_id.bytes,
                                    KL_INCARNATION_LOCK_BYTES);
    lease->heartbeat = kl_broker_heartbeat_request_defaults;
    lease->heartbeat.broker_id = cluster->node->id;
    lease->heartbeat.want_fence = true;
    kl_timer_init(&lease->timer, cluster->options.loop, on_send_due);
    return lease;
}

void kl_lease_stop(struct kl_lease *lease)
{
    kl_timer_stop(&lease->timer);
    if (lease->peer_check) {
        kl_peer_check_cancel(lease->peer_check);
        lease->peer_check = NULL;
    }
    end_farewell(lease, false);
}

void kl_lease_free(struct kl_lease *lease)
{
    kl_registration_fini(&lease->registration);
    kl_arena_fini(&lease->arena);
    free(lease);
}
