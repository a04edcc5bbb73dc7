/* Runs one ShareFetch or ShareAcknowledge request on its group's loop.
 *
 *     Acknowledging -> Fetching -> Done
 *
 * Records are acquired only after the request's acknowledgements are stored. The response has to
 * wait for that anyway, and this way no record is locked while another member could take it. */
#include "klamm/base/clock.h"
#include "klamm/config/config.h"
#include "klamm/log/read.h"
#include "klamm/net/call.h"
#include "klamm/replica/table.h"
#include "leader/delivery.h"
#include "leader/response.h"
#include "leader/session.h"

#define RECORD_LIMIT_MODE 1

/* A fetch outlasts its max_wait_ms by up to MAX_OVERTIME_MS while a delivery is pending. Otherwise
 * a client that does not wait would never get records that need the disk or the followers. */
#define MAX_OVERTIME_MS 500
#define OVERTIME_CHECK_MS 5

enum stage {
    STAGE_ACKNOWLEDGING,
    STAGE_FETCHING,
    /* As in Kafka, SHARE_SESSION_LIMIT_REACHED is held back for max_wait_ms, because clients retry
     * it at once. */
    STAGE_DELAYING_REFUSAL,
    STAGE_DONE,
};

struct kl_share_fetch {
    struct kl_share_fetch_options options;
    const struct kl_share_fetch_request *request;
    struct kl_arena *arena;
    struct kl_loop *loop; /* The connection's. */
    struct kl_loop *group_loop;
    struct kl_task task;
    struct kl_task abandon_task;
    size_t tasks_away; /* How many of those two have not come back. Used only on loop. */
    int64_t arrived_ns;

    /* The rest is used on group_loop, until task comes back. */
    struct kl_leader_group *group;
    struct kl_session_connection *connection;
    enum stage stage;
    struct kl_share_session *session; /* NULL if the request does not fetch, or no longer does. */
    struct kl_session_user user;
    uint64_t member;
    size_t pending_count; /* The acknowledgements that are not stored yet. */
    struct kl_timer timer;
    int64_t deadline_ms;

    /* The latest topic look-up. A topic's partitions are usually listed together. */
    struct kl_uuid topic_id;
    struct kl_found_topic topic;
    bool has_topic;

    struct kl_share_results results;
    struct kl_share_fetch_response response;
};

struct acknowledgement {
    struct kl_pending_acknowledgement pending;
    struct kl_share_fetch *fetch;
    struct kl_share_fetch_response_partition *result;
};

/* What one pass over the session's partitions has found. */
struct progress {
    int64_t record_count;
    size_t bytes;
    size_t copied_bytes;
    bool is_pending;
    bool has_new_error;
};

static void on_task_back(struct kl_share_fetch *fetch)
{
    if (--fetch->tasks_away == 0) {
        fetch->options.on_done(fetch->options.arg, &fetch->response);
    }
}

static void respond(struct kl_task *task)
{
    on_task_back(KL_CONTAINER_OF(task, struct kl_share_fetch, task));
}

static void leave_session(struct kl_share_fetch *fetch)
{
    if (!fetch->session) {
        return;
    }
    const bool is_full = fetch->request->share_session_epoch == KL_SHARE_INITIAL_EPOCH;
    KL_LIST_EACH(link, &fetch->session->partitions) {
        struct kl_session_partition *entry =
            KL_CONTAINER_OF(link, struct kl_session_partition, link);
        kl_list_remove(&entry->waiter.link);
        /* As in a fetch session, a partition is listed when its error has changed. */
        if (is_full || entry->failure.error != KL_WIRE_NONE ||
            entry->reported_error != KL_WIRE_NONE) {
            struct kl_share_fetch_response_partition *result =
                kl_share_results_add(&fetch->results, fetch->arena, entry->id);
            result->error_code = entry->failure.error;
            result->error_message = kl_str_from(entry->failure.message);
        }
        entry->reported_error = entry->failure.error;
        entry->failure = (struct kl_share_failure){ 0 };
    }
    fetch->session->user = NULL;
    fetch->session = NULL;
}

static void finish(struct kl_share_fetch *fetch)
{
    leave_session(fetch);
    kl_timer_stop(&fetch->timer);
    fetch->stage = STAGE_DONE;
    fetch->response.responses = kl_share_results_to_topics(&fetch->results, fetch->arena);
    kl_leader_group_release(fetch->group);
    fetch->task.run = respond;
    kl_loop_post(fetch->loop, &fetch->task);
}

static void stop_fetching(struct kl_share_fetch *fetch)
{
    if (fetch->stage == STAGE_ACKNOWLEDGING) {
        leave_session(fetch);
    } else if (fetch->stage != STAGE_DONE) {
        finish(fetch);
    }
}

static void on_displaced(struct kl_session_user *user)
{
    stop_fetching(KL_CONTAINER_OF(user, struct kl_share_fetch, user));
}

/* Returns the replica if the client may read it and this broker leads it, or soon may. */
static struct kl_partition *find_replica(struct kl_share_fetch *fetch,
                                         struct kl_share_partition_id id, enum kl_wire_error *error)
{
    if (!fetch->has_topic || !kl_uuid_equal(fetch->topic_id, id.topic_id)) {
        fetch->has_topic = true;
        fetch->topic_id = id.topic_id;
        fetch->topic = kl_table_topic_by_id(
            kl_replica_manager_table(fetch->group->manager->options.host.replicas), id.topic_id);
        if (fetch->topic.error == KL_WIRE_NONE &&
            !fetch->options.may_read(fetch->options.arg, fetch->topic.name)) {
            fetch->topic.error = KL_WIRE_TOPIC_AUTHORIZATION_FAILED;
        }
    }
    struct kl_partition *replica = kl_found_partition(&fetch->topic, id.index, error);
    if (!replica) {
        return NULL;
    }
    const struct kl_partition_state state = kl_partition_state(replica);
    if ((state.role == KL_ROLE_LEADER && !state.is_cut_off) || state.role == KL_ROLE_OPENING) {
        return replica;
    }
    *error = state.role == KL_ROLE_OFFLINE ? KL_WIRE_KAFKA_STORAGE_ERROR
                                           : KL_WIRE_NOT_LEADER_OR_FOLLOWER;
    return NULL;
}

static void on_woken(struct kl_share_waiter *waiter);

/* Gives each partition of the session its share-partition or an error, and waits on the former. */
static void bind_partitions(struct kl_share_fetch *fetch)
{
    const struct kl_share_config config = kl_leader_group_config(fetch->group);
    fetch->has_topic = false;
    KL_LIST_EACH(link, &fetch->session->partitions) {
        struct kl_session_partition *entry =
            KL_CONTAINER_OF(link, struct kl_session_partition, link);
        if (entry->failure.error != KL_WIRE_NONE) {
            continue;
        }
        struct kl_partition *replica = find_replica(fetch, entry->id, &entry->failure.error);
        if (!replica ||
            (entry->partition && entry->partition->stage == KL_LEADER_PARTITION_CLOSED)) {
            kl_session_partition_unbind(entry);
        }
        if (replica && !entry->partition &&
            !(entry->partition = kl_leader_partition_join(fetch->group, replica))) {
            entry->failure = (struct kl_share_failure){ KL_WIRE_UNKNOWN_SERVER_ERROR,
                                                        KL_SHARE_OUT_OF_MEMORY_MESSAGE };
        }
        if (entry->partition && !kl_list_is_linked(&entry->waiter.link)) {
            kl_leader_partition_configure(entry->partition, &config);
            entry->waiter.on_woken = on_woken;
            kl_list_push_back(&entry->partition->waiters, &entry->waiter.link);
        }
    }
}

static size_t max_bytes_of(const struct kl_share_fetch *fetch)
{
    const struct kl_config *config = kl_leader_group_broker_config(fetch->group);
    return (size_t)KL_MIN(fetch->request->max_bytes, kl_config_int(config, KL_SET_FETCH_MAX_BYTES));
}

static bool is_response_full(const struct kl_share_fetch *fetch, const struct progress *progress)
{
    return progress->record_count >= fetch->request->max_records ||
           progress->bytes >= max_bytes_of(fetch) ||
           progress->copied_bytes >= KL_MAX_RESPONSE_COPY_BYTES;
}

/* Returns whether the partition had records. */
static bool fetch_partition(struct kl_share_fetch *fetch, struct kl_session_partition *entry,
                            bool is_dry_run, struct progress *progress)
{
    struct kl_delivery delivery = { 0 };
    if (entry->failure.error == KL_WIRE_NONE && !is_response_full(fetch, progress)) {
        const struct kl_delivery_request request = {
            .member = fetch->member,
            .max_records = (int32_t)(fetch->request->max_records - progress->record_count),
            .max_bytes = max_bytes_of(fetch) - progress->bytes,
            .at_least_one = progress->bytes == 0,
            .is_record_limited = fetch->request->share_acquire_mode == RECORD_LIMIT_MODE,
            .is_dry_run = is_dry_run,
            .arrived_ns = fetch->arrived_ns,
            .arena = fetch->arena,
        };
        delivery = kl_leader_partition_deliver(entry->partition, &request);
        entry->failure.error = delivery.error;
    }
    progress->record_count += delivery.record_count;
    progress->bytes += delivery.extent.size;
    progress->copied_bytes += delivery.copy.size;
    progress->is_pending |= delivery.is_pending;
    /* An error that the client already knows does not end the wait, or the client would spin. */
    progress->has_new_error |=
        entry->failure.error != KL_WIRE_NONE && entry->failure.error != entry->reported_error;
    if (delivery.acquired.count == 0) {
        return false;
    }
    struct kl_share_fetch_response_partition *result =
        kl_share_results_add(&fetch->results, fetch->arena, entry->id);
    result->records.extent = delivery.extent;
    result->records.bytes = delivery.copy;
    result->acquired_records = delivery.acquired;
    return true;
}

/* Partitions that returned records move to the back, so that the others are served first next
 * time. */
static struct progress fetch_all(struct kl_share_fetch *fetch, bool is_dry_run)
{
    struct progress progress = { 0 };
    struct kl_list served;
    kl_list_init(&served);
    KL_LIST_EACH(link, &fetch->session->partitions) {
        if (fetch_partition(fetch, KL_CONTAINER_OF(link, struct kl_session_partition, link),
                            is_dry_run, &progress)) {
            kl_list_remove(link);
            kl_list_push_back(&served, link);
        }
    }
    for (struct kl_list *link; (link = kl_list_pop_front(&served)) != NULL;) {
        kl_list_push_back(&fetch->session->partitions, link);
    }
    return progress;
}

/* Nothing is acquired while a fetch waits for min_bytes, so that other members can have it. */
static bool lacks_min_bytes(struct kl_share_fetch *fetch)
{
    if (fetch->request->min_bytes <= 1) {
        return false;
    }
    const struct progress progress = fetch_all(fetch, true);
    return progress.bytes < (size_t)fetch->request->min_bytes &&
           !is_response_full(fetch, &progress) && !progress.has_new_error;
}

/* Tries every partition, and then finishes or goes on waiting. */
static void run_pass(struct kl_share_fetch *fetch)
{
    const int64_t now_ms = kl_loop_now_ms(fetch->group_loop);
    const bool is_due = now_ms >= fetch->deadline_ms;
    struct progress progress = { 0 };
    if (is_due || !lacks_min_bytes(fetch)) {
        progress = fetch_all(fetch, false);
    }
    const bool is_in_overtime =
        progress.is_pending && now_ms < fetch->deadline_ms + MAX_OVERTIME_MS;
    if (progress.record_count > 0 || progress.has_new_error || (is_due && !is_in_overtime)) {
        finish(fetch);
    } else {
        kl_timer_start_at(&fetch->timer, is_due ? now_ms + OVERTIME_CHECK_MS : fetch->deadline_ms);
    }
}

static void on_woken(struct kl_share_waiter *waiter)
{
    struct kl_session_partition *entry =
        KL_CONTAINER_OF(waiter, struct kl_session_partition, waiter);
    struct kl_share_fetch *fetch =
        KL_CONTAINER_OF(entry->session->user, struct kl_share_fetch, user);
    if (entry->partition->stage == KL_LEADER_PARTITION_CLOSED) {
        if (entry->failure.error == KL_WIRE_NONE) {
            entry->failure = entry->partition->failure;
        }
        kl_session_partition_unbind(entry);
        bind_partitions(fetch);
        run_pass(fetch);
    } else if (fetch->request->min_bytes > 1) {
        run_pass(fetch);
    } else {
        struct progress progress = { 0 };
        if (fetch_partition(fetch, entry, false, &progress) || progress.has_new_error) {
            kl_list_remove(&entry->link);
            kl_list_push_back(&fetch->session->partitions, &entry->link);
            finish(fetch);
        }
    }
}

static void on_timer(struct kl_timer *timer)
{
    struct kl_share_fetch *fetch = KL_CONTAINER_OF(timer, struct kl_share_fetch, timer);
    if (fetch->stage == STAGE_FETCHING) {
        run_pass(fetch);
    } else {
        finish(fetch);
    }
}

static void on_acknowledged(struct kl_share_fetch *fetch)
{
    if (--fetch->pending_count > 0) {
        return;
    }
    if (!fetch->session || kl_list_is_empty(&fetch->session->partitions)) {
        finish(fetch);
        return;
    }
    fetch->stage = STAGE_FETCHING;
    bind_partitions(fetch);
    run_pass(fetch);
}

static void on_acknowledgement_done(struct kl_pending_acknowledgement *pending)
{
    struct acknowledgement *acknowledgement =
        KL_CONTAINER_OF(pending, struct acknowledgement, pending);
    struct kl_share_fetch *fetch = acknowledgement->fetch;
    acknowledgement->result->acknowledge_error_code = pending->failure.error;
    acknowledgement->result->acknowledge_error_message = kl_str_from(pending->failure.message);
    if (pending->failure.error != KL_WIRE_NONE) {
        /* The client should learn of this now, and not after a long poll. */
        fetch->deadline_ms = KL_MIN(fetch->deadline_ms, kl_loop_now_ms(fetch->group_loop));
    }
    on_acknowledged(fetch);
}

static bool has_renewal(const struct kl_share_fetch_request_batch_array *batches)
{
    KL_EACH(batch, *batches) {
        if (memchr(batch->acknowledge_types.items, KL_ACKNOWLEDGE_RENEW,
                   batch->acknowledge_types.count)) {
            return true;
        }
    }
    return false;
}

/* Returns true if pending->on_done will run later. Otherwise pending->failure is the outcome. */
static bool acknowledge_partition(struct kl_share_fetch *fetch,
                                  const struct kl_share_config *config,
                                  struct kl_share_partition_id id,
                                  struct kl_share_fetch_request_batch_array batches,
                                  struct kl_pending_acknowledgement *pending)
{
    struct kl_share_acknowledgement acknowledgement = {
        .member = fetch->member,
        .batches = batches,
        .may_renew = fetch->request->is_renew_ack,
        .now_ms = kl_loop_now_ms(fetch->group_loop),
    };
    struct kl_share_failure *failure = &pending->failure;
    const struct kl_partition *replica = find_replica(fetch, id, &failure->error);
    const char *fault = kl_share_acknowledgement_check(&acknowledgement);
    struct kl_leader_partition *partition = kl_leader_partition_find(fetch->group, id);
    if (fault && failure->error != KL_WIRE_UNKNOWN_TOPIC_ID) {
        *failure = (struct kl_share_failure){ KL_WIRE_INVALID_REQUEST, fault };
    } else if (!replica || batches.count == 0) {
        return false;
    } else if (!config->allows_renewal && has_renewal(&batches)) {
        *failure =
            (struct kl_share_failure){ KL_WIRE_INVALID_RECORD_STATE,
                                       "The group has share.renew.acknowledge.enable=false." };
    } else if (!partition || partition->stage != KL_LEADER_PARTITION_ACTIVE) {
        *failure = (struct kl_share_failure){ KL_WIRE_INVALID_RECORD_STATE,
                                              "No record of this partition is acquired." };
    } else {
        kl_leader_partition_configure(partition, config);
        return kl_leader_partition_acknowledge(partition, &acknowledgement, pending);
    }
    return false;
}

static void acknowledge_all(struct kl_share_fetch *fetch, const struct kl_share_config *config)
{
    KL_EACH(topic, fetch->request->topics) {
        KL_EACH(partition, topic->partitions) {
            if (partition->acknowledgement_batches.count == 0 && !fetch->options.is_acknowledge) {
                continue;
            }
            const struct kl_share_partition_id id = { topic->topic_id, partition->partition_index };
            struct acknowledgement *acknowledgement =
                KL_ARENA_NEW(fetch->arena, struct acknowledgement);
            acknowledgement->pending.on_done = on_acknowledgement_done;
            acknowledgement->fetch = fetch;
            acknowledgement->result = kl_share_results_add(&fetch->results, fetch->arena, id);
            fetch->pending_count++;
            if (!acknowledge_partition(fetch, config, id, partition->acknowledgement_batches,
                                       &acknowledgement->pending)) {
                on_acknowledgement_done(&acknowledgement->pending);
            }
        }
    }
}

static void refuse(struct kl_share_fetch *fetch, struct kl_share_failure failure)
{
    fetch->response.error_code = failure.error;
    fetch->response.error_message = kl_str_from(failure.message);
    if (failure.error == KL_WIRE_SHARE_SESSION_LIMIT_REACHED) {
        fetch->stage = STAGE_DELAYING_REFUSAL;
        kl_timer_start_at(&fetch->timer, fetch->deadline_ms);
    } else {
        finish(fetch);
    }
}

static void begin(struct kl_task *task)
{
    struct kl_share_fetch *fetch = KL_CONTAINER_OF(task, struct kl_share_fetch, task);
    const struct kl_share_fetch_request *request = fetch->request;
    struct kl_share_failure failure;
    struct kl_share_session *session =
        kl_share_session_resolve(fetch->group, &fetch->options, fetch->connection, &failure);
    if (!session) {
        refuse(fetch, failure);
        return;
    }
    const struct kl_share_config config = kl_leader_group_config(fetch->group);
    fetch->response.acquisition_lock_timeout_ms = config.record_lock_duration_ms;
    fetch->pending_count = 1; /* Until every acknowledgement has been started. */
    acknowledge_all(fetch, &config);
    if (request->share_session_epoch == KL_SHARE_FINAL_EPOCH) {
        kl_share_session_close(session);
    } else if (request->max_records > 0 && request->max_bytes > 0) {
        fetch->session = session;
        session->user = &fetch->user;
    }
    on_acknowledged(fetch);
}

struct kl_share_fetch *kl_share_fetch_start(struct kl_share_partition_manager *manager,
                                            const struct kl_share_fetch_options *options)
{
    const struct kl_share_fetch_request *request = options->request;
    struct kl_arena *arena = kl_call_arena(options->call);
    struct kl_leader_group *group = kl_leader_group_acquire(manager, request->group_id);
    struct kl_share_fetch *fetch = kl_arena_alloc(arena, sizeof(*fetch));
    *fetch = (struct kl_share_fetch){
        .options = *options,
        .request = request,
        .arena = arena,
        .loop = kl_loop_current(),
        .group_loop = group->loop,
        .task.run = begin,
        .tasks_away = 1,
        .arrived_ns = kl_call_received_ns(options->call),
        .group = group,
        .user.on_displaced = on_displaced,
        .member = kl_share_member_key(request->member_id),
        .deadline_ms = kl_loop_now_ms(kl_loop_current()) + KL_MAX(request->max_wait_ms, 0),
        .response = kl_share_fetch_response_defaults,
    };
    kl_timer_init(&fetch->timer, group->loop, on_timer);
    if (request->share_session_epoch == KL_SHARE_INITIAL_EPOCH && !options->is_acknowledge) {
        fetch->connection = kl_session_connection_new(options->call, group->loop);
    }
    kl_loop_post(fetch->group_loop, &fetch->task);
    return fetch;
}

static void on_abandon_back(struct kl_task *task)
{
    on_task_back(KL_CONTAINER_OF(task, struct kl_share_fetch, abandon_task));
}

static void abandon(struct kl_task *task)
{
    struct kl_share_fetch *fetch = KL_CONTAINER_OF(task, struct kl_share_fetch, abandon_task);
    stop_fetching(fetch);
    task->run = on_abandon_back;
    kl_loop_post(fetch->loop, task);
}

void kl_share_fetch_abandon(struct kl_share_fetch *fetch)
{
    fetch->tasks_away++;
    fetch->abandon_task.run = abandon;
    kl_loop_post(fetch->group_loop, &fetch->abandon_task);
}
