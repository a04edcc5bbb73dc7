/* Opens, updates and closes share sessions. */
#include "leader/session.h"

#include "klamm/base/ref.h"
#include "klamm/config/config.h"
#include "klamm/metrics/metrics.h"
#include "klamm/metrics/refusals.h"
#include "klamm/net/call.h"

/* Includes the entry's slots in the session's table. */
#define ENTRY_BYTES (sizeof(struct kl_session_partition) + 96)

KL_METRIC(sessions, "klamm_share_sessions", KL_GAUGE, .help = "The open share sessions.");
KL_METRIC(refusals, "klamm_share_session_refusals_total", KL_COUNTER,
          .help = "Share sessions that were refused for group.share.max.share.sessions.");

/* Either side may end first, and tells the other through a task on the other's loop. */
struct kl_session_connection {
    struct kl_ref ref;
    struct kl_loop *group_loop;
    struct kl_share_session *session; /* Used only on group_loop. */
    struct kl_task close_task;

    struct kl_loop *loop;
    struct kl_conn_watch watch; /* Used only on loop. */
    struct kl_task unwatch_task;
};

static void release_connection(struct kl_session_connection *connection)
{
    if (kl_ref_release(&connection->ref)) {
        free(connection);
    }
}

static void close_with_connection(struct kl_task *task)
{
    struct kl_session_connection *connection =
        KL_CONTAINER_OF(task, struct kl_session_connection, close_task);
    if (connection->session) {
        kl_share_session_close(connection->session);
    }
    release_connection(connection);
}

static void on_connection_closed(struct kl_conn_watch *watch)
{
    struct kl_session_connection *connection =
        KL_CONTAINER_OF(watch, struct kl_session_connection, watch);
    kl_ref_acquire(&connection->ref);
    kl_loop_post(connection->group_loop, &connection->close_task);
}

static void unwatch(struct kl_task *task)
{
    struct kl_session_connection *connection =
        KL_CONTAINER_OF(task, struct kl_session_connection, unwatch_task);
    kl_conn_watch_cancel(&connection->watch);
    release_connection(connection);
}

struct kl_session_connection *kl_session_connection_new(struct kl_call *call,
                                                        struct kl_loop *group_loop)
{
    struct kl_session_connection *connection = KL_NEW(struct kl_session_connection);
    kl_ref_init(&connection->ref);
    connection->group_loop = group_loop;
    connection->close_task.run = close_with_connection;
    connection->loop = kl_call_loop(call);
    connection->watch.on_closed = on_connection_closed;
    connection->unwatch_task.run = unwatch;
    if (!kl_call_watch_connection(call, &connection->watch)) {
        free(connection);
        return NULL;
    }
    return connection;
}

static void drop_connection(struct kl_session_connection *connection)
{
    connection->session = NULL;
    kl_loop_post(connection->loop, &connection->unwatch_task);
}

/* Includes the group, because the session may be all that keeps it in memory. */
static size_t size_of(const struct kl_leader_group *group, size_t partition_count)
{
    return sizeof(struct kl_share_session) + sizeof(struct kl_session_connection) + sizeof(*group) +
           group->id.size + 512 + (partition_count * ENTRY_BYTES);
}

void kl_session_partition_unbind(struct kl_session_partition *entry)
{
    kl_list_remove(&entry->waiter.link);
    if (entry->partition) {
        kl_leader_partition_leave(entry->partition);
        entry->partition = NULL;
    }
}

static void remove_entry(struct kl_session_partition *entry)
{
    kl_session_partition_unbind(entry);
    kl_map_remove(&entry->session->partitions_by_id, KL_BYTES_OF(entry->id));
    kl_list_remove(&entry->link);
    free(entry);
}

static void remove_all_entries(struct kl_share_session *session)
{
    KL_LIST_EACH(link, &session->partitions) {
        remove_entry(KL_CONTAINER_OF(link, struct kl_session_partition, link));
    }
    kl_map_fini(&session->partitions_by_id);
}

static void displace_user(struct kl_share_session *session)
{
    if (session->user) {
        session->user->on_displaced(session->user);
    }
}

void kl_share_session_close(struct kl_share_session *session)
{
    struct kl_leader_group *group = session->group;
    displace_user(session);
    /* The member may also hold records of partitions that have left its session. */
    const uint64_t member = kl_share_member_key(session->member_id);
    const struct kl_share_config config = kl_leader_group_config(group);
    KL_MAP_EACH(struct kl_leader_partition, partition, &group->partitions) {
        if (partition->state.ranges.count > 0) {
            kl_leader_partition_configure(partition, &config);
            kl_share_partition_release(&partition->state, member);
            kl_leader_partition_schedule_update(partition);
        }
    }
    remove_all_entries(session);
    drop_connection(session->connection);
    kl_map_remove(&group->sessions, kl_str_bytes(session->member_id));
    kl_leader_group_charge(group, &session->charged_bytes, 0);
    group->manager->session_count--;
    kl_metric_add(&sessions, -1);
    kl_str_free(session->member_id);
    free(session);
    kl_leader_group_release(group);
}

static struct kl_share_session *refuse(struct kl_share_failure *failure, enum kl_wire_error error,
                                       const char *message)
{
    *failure = (struct kl_share_failure){ error, message };
    return NULL;
}

static struct kl_share_session *create(struct kl_leader_group *group, struct kl_str member_id,
                                       struct kl_share_failure *failure)
{
    const size_t max_sessions = (size_t)kl_config_int(kl_leader_group_broker_config(group),
                                                      KL_SET_GROUP_SHARE_MAX_SHARE_SESSIONS);
    if (!kl_leader_group_admits(group, size_of(group, 0))) {
        return refuse(failure, KL_WIRE_SHARE_SESSION_LIMIT_REACHED, KL_SHARE_OUT_OF_MEMORY_MESSAGE);
    }
    if (group->manager->session_count++ >= max_sessions) {
        group->manager->session_count--;
        kl_refusal_note(&(struct kl_refusal){ .limit = "group.share.max.share.sessions" });
        kl_metric_add(&refusals, 1);
        return refuse(failure, KL_WIRE_SHARE_SESSION_LIMIT_REACHED,
                      "The broker has reached group.share.max.share.sessions.");
    }
    struct kl_share_session *session = KL_NEW(struct kl_share_session);
    session->group = group;
    session->member_id = kl_str_dup(member_id);
    kl_list_init(&session->partitions);
    kl_leader_group_retain(group);
    kl_map_put(&group->sessions, kl_str_bytes(session->member_id), session);
    kl_leader_group_charge(group, &session->charged_bytes, size_of(group, 0));
    kl_metric_add(&sessions, 1);
    return session;
}

/* As in Kafka, a member that opens its session again keeps the records that it holds. */
static struct kl_share_session *open_session(struct kl_leader_group *group, struct kl_str member_id,
                                             struct kl_session_connection *connection,
                                             struct kl_share_failure *failure)
{
    struct kl_share_session *session = kl_map_get(&group->sessions, kl_str_bytes(member_id));
    if (session) {
        displace_user(session);
        remove_all_entries(session);
        drop_connection(session->connection);
    } else if (!(session = create(group, member_id, failure))) {
        drop_connection(connection);
        return NULL;
    }
    session->connection = connection;
    connection->session = session;
    session->next_epoch = 1;
    return session;
}

static struct kl_share_session *resume(struct kl_leader_group *group, struct kl_str member_id,
                                       int32_t epoch, struct kl_share_failure *failure)
{
    struct kl_share_session *session = kl_map_get(&group->sessions, kl_str_bytes(member_id));
    if (!session) {
        return refuse(failure, KL_WIRE_SHARE_SESSION_NOT_FOUND, NULL);
    }
    if (epoch != session->next_epoch && epoch != KL_SHARE_FINAL_EPOCH) {
        return refuse(failure, KL_WIRE_INVALID_SHARE_SESSION_EPOCH, NULL);
    }
    displace_user(session);
    session->next_epoch = session->next_epoch == INT32_MAX ? 1 : session->next_epoch + 1;
    return session;
}

static const char *add_entry(struct kl_share_session *session, struct kl_share_partition_id id,
                             size_t max_partitions)
{
    const size_t count = session->partitions_by_id.count;
    if (kl_map_get(&session->partitions_by_id, KL_BYTES_OF(id))) {
        return NULL;
    }
    if (count >= max_partitions) {
        return "The share session lists far more partitions than the cluster has.";
    }
    if (!kl_leader_group_admits(session->group, ENTRY_BYTES)) {
        return KL_SHARE_OUT_OF_MEMORY_MESSAGE;
    }
    struct kl_session_partition *entry = KL_NEW(struct kl_session_partition);
    entry->id = id;
    entry->session = session;
    kl_list_init(&entry->waiter.link);
    kl_list_push_back(&session->partitions, &entry->link);
    kl_map_put(&session->partitions_by_id, KL_BYTES_OF(entry->id), entry);
    kl_leader_group_charge(session->group, &session->charged_bytes,
                           size_of(session->group, count + 1));
    return NULL;
}

/* Returns NULL, or why the session cannot hold the request's partitions. A partition that the
 * request both lists, to acknowledge its records, and forgets is removed. */
static const char *update_partitions(struct kl_share_session *session,
                                     const struct kl_share_fetch_options *options)
{
    KL_EACH(topic, options->request->topics) {
        KL_EACH(partition, topic->partitions) {
            const struct kl_share_partition_id id = { topic->topic_id, partition->partition_index };
            const char *refusal = add_entry(session, id, options->max_partitions);
            if (refusal) {
                return refusal;
            }
        }
    }
    KL_EACH(topic, options->request->forgotten_topics_data) {
        KL_EACH(index, topic->partitions) {
            const struct kl_share_partition_id id = { topic->topic_id, *index };
            struct kl_session_partition *entry =
                kl_map_get(&session->partitions_by_id, KL_BYTES_OF(id));
            if (entry) {
                remove_entry(entry);
            }
        }
    }
    kl_leader_group_charge(session->group, &session->charged_bytes,
                           size_of(session->group, session->partitions_by_id.count));
    return NULL;
}

struct kl_share_session *kl_share_session_resolve(struct kl_leader_group *group,
                                                  const struct kl_share_fetch_options *options,
                                                  struct kl_session_connection *connection,
                                                  struct kl_share_failure *failure)
{
    const struct kl_str member_id = options->request->member_id;
    const int32_t epoch = options->request->share_session_epoch;
    if (epoch == KL_SHARE_INITIAL_EPOCH && !connection) {
        return refuse(failure, KL_WIRE_INVALID_SHARE_SESSION_EPOCH, NULL);
    }
    struct kl_share_session *session = connection
                                           ? open_session(group, member_id, connection, failure)
                                           : resume(group, member_id, epoch, failure);
    if (!session || options->is_acknowledge || epoch == KL_SHARE_FINAL_EPOCH) {
        return session;
    }
    const char *refusal = update_partitions(session, options);
    if (refusal) {
        kl_share_session_close(session);
        return refuse(failure, KL_WIRE_SHARE_SESSION_LIMIT_REACHED, refusal);
    }
    return session;
}
