/* Polls the active controller with DescribeQuorum, and tracks the voters' health from the
 * responses. */
#include "health/quorum_poll.h"

#include <pthread.h>

#include "klamm/base/clock.h"
#include "klamm/base/executors.h"
#include "klamm/cluster/calls.h"
#include "klamm/log/log_manager.h"
#include "klamm/log/space.h"
#include "klamm/net/client.h"
#include "klamm/protocol/errors.h"
#include "klamm/quorum/quorum.h"

#define INTERVAL_MS 1000
#define RETRY_INTERVAL_MS 200
#define DENIED_INTERVAL_MS 30000 /* Long, because the controller logs each denied request. */
#define REQUEST_TIMEOUT_MS 2000

/* How long a response stays valid after the next one is due, and how long this node's voter may be
 * unhealthy before the node is unready. Both are longer than a leader election. */
#define RESPONSE_LIFETIME_MS 4000
#define OWN_PROBLEM_GRACE_MS 5000

struct kl_quorum_poll {
    const struct kl_services *services;
    const struct kl_node_config *node;
    struct kl_timer timer;
    bool is_stopped;
    struct kl_arena request_arena;
    struct kl_describe_quorum_request request;

    /* Used only on a controller-only node. It has no broker connection to the active controller,
     * and no log manager task that measures free disk space. */
    struct kl_client *client;
    int32_t client_leader_id;
    struct kl_job measure_job;
    bool is_measuring;

    int32_t leader_epoch; /* The epoch of the two samples below; -1 before any response. */
    struct kl_quorum_sample first_seen; /* From the first response in that epoch. */
    struct kl_quorum_sample sampled;    /* Replaced once every voter timeout. */

    pthread_mutex_t mutex; /* Guards the fields below. Only the control loop writes them. */
    struct kl_arena response_arena;
    const struct kl_describe_quorum_response *response;
    int64_t expires_at_ms;
    /* The time and high watermark that a healthy voter must have passed. */
    struct kl_quorum_sample since;
    /* This node's voter has been seen healthy in this run, or needs or allows no check. */
    bool has_joined;
    /* When this node's voter became unhealthy, or INT64_MAX while it is healthy. */
    int64_t own_problem_since_ms;
};

static bool is_own_voter_healthy(const struct kl_quorum_poll *poll, struct kl_quorum_sample since)
{
    struct kl_arena arena = { 0 };
    struct kl_health health = { .arena = &arena };
    kl_health_check_quorum(&health, poll->response, since);
    const bool is_healthy = !kl_health_voter_problem(&health, poll->node->id);
    kl_arena_fini(&arena);
    return is_healthy;
}

/* Updates the thresholds for voter health. A healthy voter has fetched within the voter timeout,
 * and has reached the high watermark of between one and two timeouts ago. The caller holds the
 * mutex. */
static void update_voter_health(struct kl_quorum_poll *poll,
                                const struct kl_describe_quorum_response_partition *quorum)
{
    const struct kl_quorum_sample now = kl_health_quorum_sample(quorum);
    const int64_t timeout_ms = KL_MAX(poll->response->klamm_voter_timeout_ms, 0);
    if (quorum->leader_epoch != poll->leader_epoch || now.time_ms < poll->sampled.time_ms) {
        poll->leader_epoch = quorum->leader_epoch;
        poll->first_seen = poll->sampled = now;
    } else if (now.time_ms - poll->sampled.time_ms >= timeout_ms) {
        poll->since.high_watermark = poll->sampled.high_watermark;
        poll->sampled = now;
    }
    poll->since.time_ms = now.time_ms - timeout_ms;

    /* This voter counts as joined only once it has fetched after the first response from this
     * leader. The leader's earlier data about it may describe the process before a restart. */
    poll->has_joined = poll->has_joined || is_own_voter_healthy(poll, poll->first_seen);
    poll->own_problem_since_ms = is_own_voter_healthy(poll, poll->since)
                                     ? INT64_MAX
                                     : KL_MIN(poll->own_problem_since_ms, kl_monotonic_ms());
}

/* response is NULL if the request failed. */
static void handle_response(struct kl_quorum_poll *poll,
                            const struct kl_describe_quorum_response *response)
{
    if (poll->is_stopped) {
        return;
    }
    const struct kl_describe_quorum_response_partition *quorum = kl_health_quorum_of(response);
    const bool is_denied = response && response->error_code == KL_WIRE_CLUSTER_AUTHORIZATION_FAILED;
    int64_t delay_ms = is_denied ? DENIED_INTERVAL_MS : RETRY_INTERVAL_MS;

    pthread_mutex_lock(&poll->mutex);
    if (quorum || is_denied) {
        kl_arena_fini(&poll->response_arena);
        poll->response =
            kl_message_copy(&kl_describe_quorum_schema.response, response, &poll->response_arena);
        poll->expires_at_ms = kl_monotonic_ms() + delay_ms + RESPONSE_LIFETIME_MS;
    }
    if (quorum) {
        update_voter_health(poll, quorum);
        delay_ms = poll->has_joined ? INTERVAL_MS : RETRY_INTERVAL_MS;
    } else {
        /* Without a response from the active controller, this voter is not counted as unhealthy:
         * another node's failure must not make this node unready. */
        poll->own_problem_since_ms = INT64_MAX;
        poll->has_joined |= is_denied;
    }
    pthread_mutex_unlock(&poll->mutex);
    kl_timer_start(&poll->timer, delay_ms);
}

static void on_cluster_reply(void *poll, enum kl_status status, const void *response)
{
    (void)status;
    handle_response(poll, response);
}

static void on_client_reply(void *poll, struct kl_reply *reply)
{
    handle_response(poll, reply->outcome == KL_REPLY_OK ? reply->body : NULL);
}

static void close_client(struct kl_quorum_poll *poll)
{
    if (poll->client) {
        kl_client_close(poll->client);
        poll->client = NULL;
    }
}

static void connect_to_leader(struct kl_quorum_poll *poll)
{
    const struct kl_services *services = poll->services;
    const int32_t leader_id = kl_quorum_leader_id(services->quorum);
    if (leader_id != poll->client_leader_id) {
        close_client(poll);
    }
    poll->client_leader_id = leader_id;
    struct kl_voter_address address;
    if (!poll->client &&
        (kl_quorum_leader_address(services->quorum, &address) || leader_id == poll->node->id)) {
        poll->client = kl_client_new(&(struct kl_client_options){
            .loop = poll->timer.loop,
            .executors = services->executors,
            .config = services->config,
            .target = KL_TO_CONTROLLER,
            .host = address.host,
            .port = address.port,
            .local = leader_id == poll->node->id ? services->controller_socket_server : NULL,
            .client_id = "health",
        });
    }
}

static void send_as_controller(struct kl_quorum_poll *poll)
{
    if (!poll->is_measuring) {
        poll->is_measuring = true;
        kl_executors_submit(poll->services->executors, KL_WORK_METADATA, &poll->measure_job,
                            poll->timer.loop);
    }
    connect_to_leader(poll);
    if (!poll->client) {
        handle_response(poll, NULL);
        return;
    }
    kl_client_send(poll->client, &(struct kl_client_request){
                                     .api = &kl_describe_quorum_schema,
                                     .versions = kl_describe_quorum_schema.versions,
                                     .body = &poll->request,
                                     .timeout_ms = REQUEST_TIMEOUT_MS,
                                     .on_reply = on_client_reply,
                                     .arg = poll,
                                 });
}

static void build_request(struct kl_quorum_poll *poll)
{
    struct kl_log_manager *log_manager = poll->services->log_manager;
    kl_arena_fini(&poll->request_arena);
    poll->request = kl_health_quorum_request(&poll->request_arena);
    poll->request.klamm_node_id = poll->node->id;
    for (size_t i = 0; i < kl_log_manager_dir_count(log_manager); i++) {
        const struct kl_log_manager_dir dir = kl_log_manager_dir(log_manager, i);
        if (dir.is_full || dir.is_stalled || !dir.is_online) {
            *kl_describe_quorum_request_log_dir_push(&poll->request_arena,
                                                     &poll->request.klamm_bad_log_dirs) =
                (struct kl_describe_quorum_request_log_dir){ .path = kl_str_from(dir.path),
                                                             .is_online = dir.is_online,
                                                             .is_stalled = dir.is_stalled };
        }
    }
}

static void send_request(struct kl_timer *timer)
{
    struct kl_quorum_poll *poll = KL_CONTAINER_OF(timer, struct kl_quorum_poll, timer);
    build_request(poll);
    if (!poll->node->is_broker) {
        send_as_controller(poll);
        return;
    }
    kl_cluster_send(poll->services->cluster, &(struct kl_cluster_call){
                                                 .schema = &kl_describe_quorum_schema,
                                                 .request = &poll->request,
                                                 .timeout_ms = REQUEST_TIMEOUT_MS,
                                                 .on_reply = on_cluster_reply,
                                                 .arg = poll,
                                             });
}

static void measure_space(struct kl_job *job)
{
    kl_log_manager_measure_space(
        KL_CONTAINER_OF(job, struct kl_quorum_poll, measure_job)->services->log_manager);
}

static void on_space_measured(struct kl_job *job)
{
    KL_CONTAINER_OF(job, struct kl_quorum_poll, measure_job)->is_measuring = false;
}

struct kl_quorum_poll *kl_quorum_poll_new(const struct kl_services *services,
                                          const struct kl_node_config *node, struct kl_loop *loop)
{
    struct kl_quorum_poll *poll = KL_NEW(struct kl_quorum_poll);
    poll->services = services;
    poll->node = node;
    poll->measure_job = (struct kl_job){ .work = measure_space, .done = on_space_measured };
    poll->leader_epoch = -1;
    struct kl_voter_set voters = { 0 };
    if (node->is_controller) {
        kl_quorum_voters(services->quorum, &voters);
    }
    poll->has_joined = !node->is_controller || (node->is_sole_voter && voters.count == 1);
    poll->own_problem_since_ms = INT64_MAX;
    kl_timer_init(&poll->timer, loop, send_request);
    pthread_mutex_init(&poll->mutex, NULL);
    return poll;
}

void kl_quorum_poll_start(struct kl_quorum_poll *poll)
{
    send_request(&poll->timer);
}

void kl_quorum_poll_stop(struct kl_quorum_poll *poll)
{
    poll->is_stopped = true;
    kl_timer_stop(&poll->timer);
    close_client(poll);
}

void kl_quorum_poll_free(struct kl_quorum_poll *poll)
{
    kl_arena_fini(&poll->request_arena);
    kl_arena_fini(&poll->response_arena);
    pthread_mutex_destroy(&poll->mutex);
    free(poll);
}

void kl_quorum_poll_check(struct kl_quorum_poll *poll, struct kl_health *health)
{
    pthread_mutex_lock(&poll->mutex);
    kl_health_check_quorum(health, kl_monotonic_ms() < poll->expires_at_ms ? poll->response : NULL,
                           poll->since);
    pthread_mutex_unlock(&poll->mutex);
}

const struct kl_describe_quorum_response *kl_quorum_poll_last_response(struct kl_quorum_poll *poll,
                                                                       struct kl_arena *arena)
{
    pthread_mutex_lock(&poll->mutex);
    const struct kl_describe_quorum_response *copy =
        poll->response ? kl_message_copy(&kl_describe_quorum_schema.response, poll->response, arena)
                       : NULL;
    pthread_mutex_unlock(&poll->mutex);
    return copy;
}

bool kl_quorum_poll_is_own_voter_ready(struct kl_quorum_poll *poll)
{
    pthread_mutex_lock(&poll->mutex);
    const bool is_ready =
        poll->has_joined && poll->own_problem_since_ms > kl_monotonic_ms() - OWN_PROBLEM_GRACE_MS;
    pthread_mutex_unlock(&poll->mutex);
    return is_ready;
}
