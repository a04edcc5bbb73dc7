/* The follower's side of a fetch session (KIP-227): each request lists only the partitions that
 * changed since the previous request. */
#include "fetcher/internal.h"
#include "klamm/base/alloc.h"

/* The delay for a partition that is not ready, for example because its previous fetcher is
 * still writing to it. */
#define BUSY_DELAY_MS 10

/* Caps a throttle delay, so that the fetcher notices when the throttle is removed. */
#define MAX_THROTTLED_DELAY_MS 1000

#define MIN_MOVE_FETCH_BYTES 65536

static struct kl_fetcher_partition *followed_at(struct kl_list *link)
{
    return KL_CONTAINER_OF(link, struct kl_fetcher_partition, link);
}

static void move_to(struct kl_list *list, struct kl_fetcher_partition *followed)
{
    kl_list_remove(&followed->link);
    kl_list_push_back(list, &followed->link);
}

struct kl_fetcher_partition *kl_fetcher_partition_find(const struct kl_fetcher *fetcher,
                                                       struct kl_uuid topic_id, int32_t index)
{
    const struct kl_fetcher_partition_key key = { topic_id, index };
    struct kl_fetcher_partition *followed = kl_map_get(&fetcher->followed, KL_BYTES_OF(key));
    return followed && followed->partition ? followed : NULL;
}

void kl_fetcher_apply_command(struct kl_fetcher *fetcher, const struct kl_fetcher_command *command)
{
    const struct kl_fetcher_partition_key key = { command->partition->topic_id,
                                                  command->partition->index };
    struct kl_fetcher_partition *followed = kl_map_get(&fetcher->followed, KL_BYTES_OF(key));
    if (!followed) {
        followed = KL_NEW(struct kl_fetcher_partition);
        followed->key = key;
        kl_list_init(&followed->link);
        kl_map_put(&fetcher->followed, KL_BYTES_OF(followed->key), followed);
    }
    if (followed->partition) {
        kl_partition_release(followed->partition);
    }
    followed->partition = command->partition;
    if (command->leader_epoch == KL_FETCHER_REMOVE) {
        kl_partition_release(followed->partition);
        followed->partition = NULL;
    }
    followed->leader_epoch = command->leader_epoch;
    followed->delayed_until_ms = 0;
    followed->backoff_ms = 0;
    move_to(&fetcher->changed, followed);
}

void kl_fetcher_partition_mark_changed(struct kl_fetcher *fetcher,
                                       struct kl_fetcher_partition *followed)
{
    if (!kl_list_is_linked(&followed->link)) {
        kl_list_push_back(&fetcher->changed, &followed->link);
    }
}

void kl_fetcher_partition_delay(struct kl_fetcher *fetcher, struct kl_fetcher_partition *followed,
                                int64_t delay_ms)
{
    followed->delayed_until_ms = kl_loop_now_ms(fetcher->loop) + KL_MAX(delay_ms, 1);
    move_to(&fetcher->changed, followed);
}

static void resume_delayed(struct kl_fetcher *fetcher, int64_t now_ms)
{
    if (now_ms < fetcher->next_resume_ms) {
        return;
    }
    fetcher->next_resume_ms = INT64_MAX;
    KL_LIST_EACH(link, &fetcher->delayed) {
        struct kl_fetcher_partition *followed = followed_at(link);
        if (followed->delayed_until_ms <= now_ms) {
            followed->delayed_until_ms = 0;
            move_to(&fetcher->changed, followed);
        } else {
            fetcher->next_resume_ms = KL_MIN(fetcher->next_resume_ms, followed->delayed_until_ms);
        }
    }
}

static void list(struct kl_fetcher *fetcher, struct kl_fetch_request *request,
                 struct kl_fetcher_partition *followed, int32_t max_bytes)
{
    struct kl_fetch_request_topic_array *topics = &request->topics;
    if (topics->count == 0 ||
        !kl_uuid_equal(topics->items[topics->count - 1].topic_id, followed->key.topic_id)) {
        kl_fetch_request_topic_push(&fetcher->arena, topics)->topic_id = followed->key.topic_id;
    }
    struct kl_fetch_request_partition *wanted = kl_fetch_request_partition_push(
        &fetcher->arena, &topics->items[topics->count - 1].partitions);
    wanted->partition = followed->key.index;
    wanted->current_leader_epoch = followed->sent.leader_epoch;
    wanted->fetch_offset = followed->sent.end_offset;
    wanted->last_fetched_epoch = followed->sent.last_epoch;
    wanted->log_start_offset = followed->sent.start_offset;
    wanted->partition_max_bytes = max_bytes;
    wanted->klamm_is_disk_full = followed->sent.is_disk_full;

    fetcher->session_size += !followed->is_in_session;
    followed->is_in_session = true;
}

static void forget(struct kl_fetcher *fetcher, struct kl_fetch_request *request,
                   struct kl_fetcher_partition *followed)
{
    if (followed->is_in_session) {
        struct kl_fetch_request_forgotten_topic *topic =
            kl_fetch_request_forgotten_topic_push(&fetcher->arena, &request->forgotten_topics_data);
        topic->topic_id = followed->key.topic_id;
        *kl_i32_push(&fetcher->arena, &topic->partitions) = followed->key.index;
        followed->is_in_session = false;
        fetcher->session_size--;
    }
}

static int64_t throttle_delay_ms(const struct kl_replica_manager *replicas,
                                 const struct kl_follower_log_position *position, int64_t now_ms)
{
    int64_t delay_ms = 0;
    if (position->is_throttled && !position->is_in_isr) {
        delay_ms = kl_throttle_delay_ms(&replicas->follower_throttle, now_ms);
    }
    if (position->is_move_throttled) {
        delay_ms = KL_MAX(delay_ms, kl_throttle_delay_ms(&replicas->move_in_throttle, now_ms));
    }
    return delay_ms;
}

/* Reads the partition's fetch position and returns true, or delays the partition and returns
 * false. */
static bool is_ready(struct kl_fetcher *fetcher, struct kl_fetcher_partition *followed,
                     int64_t now_ms)
{
    if (followed->delayed_until_ms != 0) {
        return false;
    }
    int64_t delay_ms = 0;
    if (!kl_follower_log_position(followed->partition, followed->leader_epoch, &followed->sent)) {
        delay_ms = BUSY_DELAY_MS;
    } else {
        delay_ms = throttle_delay_ms(fetcher->replicas, &followed->sent, now_ms);
    }
    if (delay_ms > 0) {
        followed->delayed_until_ms = now_ms + KL_MIN(delay_ms, MAX_THROTTLED_DELAY_MS);
    }
    return delay_ms == 0;
}

/* The in-sync partitions of a response wait for the moving ones in it, and their producers with
 * them. So a move fetches little at a time while it keeps up with its throttle. On a slow link it
 * does not, and the unused rate makes its fetches grow. */
static int32_t fetch_size(const struct kl_fetcher *fetcher,
                          const struct kl_fetcher_partition *followed, int32_t max_bytes,
                          int64_t now_ms)
{
    if (!followed->sent.is_move_throttled) {
        return max_bytes;
    }
    const int64_t credit = kl_throttle_credit_bytes(&fetcher->replicas->move_in_throttle, now_ms);
    return (int32_t)KL_MIN(KL_MAX(credit, MIN_MOVE_FETCH_BYTES), max_bytes);
}

bool kl_fetcher_session_fill(struct kl_fetcher *fetcher, struct kl_fetch_request *request,
                             int32_t partition_max_bytes)
{
    const int64_t now_ms = kl_loop_now_ms(fetcher->loop);
    resume_delayed(fetcher, now_ms);
    for (struct kl_list *link; (link = kl_list_pop_front(&fetcher->changed)) != NULL;) {
        struct kl_fetcher_partition *followed = followed_at(link);
        if (!followed->partition) {
            forget(fetcher, request, followed);
            kl_map_remove(&fetcher->followed, KL_BYTES_OF(followed->key));
            free(followed);
        } else if (followed->step) {
            forget(fetcher, request, followed);
        } else if (is_ready(fetcher, followed, now_ms)) {
            list(fetcher, request, followed,
                 fetch_size(fetcher, followed, partition_max_bytes, now_ms));
        } else {
            forget(fetcher, request, followed);
            kl_list_push_back(&fetcher->delayed, link);
            fetcher->next_resume_ms = KL_MIN(fetcher->next_resume_ms, followed->delayed_until_ms);
        }
    }
    if (fetcher->session_size == 0) {
        /* No request is sent, so the leader does not learn which partitions were forgotten. Start a
         * new session next time. */
        fetcher->session_epoch = 0;
        return false;
    }
    request->session_id = fetcher->session_id;
    request->session_epoch = fetcher->session_epoch;
    return true;
}

void kl_fetcher_session_reset(struct kl_fetcher *fetcher)
{
    /* Partitions that just received records are already in the changed list. Put the others in
     * front, so that the full fetch serves them first. */
    KL_MAP_EACH(struct kl_fetcher_partition, followed, &fetcher->followed) {
        followed->is_in_session = false;
        if (!kl_list_is_linked(&followed->link)) {
            kl_list_push_front(&fetcher->changed, &followed->link);
        }
    }
    fetcher->session_size = 0;
    fetcher->session_epoch = 0;
}

void kl_fetcher_session_advance(struct kl_fetcher *fetcher, int32_t session_id)
{
    fetcher->session_id = session_id;
    if (session_id == 0) {
        kl_fetcher_session_reset(fetcher);
    } else {
        fetcher->session_epoch =
            fetcher->session_epoch == INT32_MAX ? 1 : fetcher->session_epoch + 1;
    }
}

void kl_fetcher_session_fini(struct kl_fetcher *fetcher)
{
    KL_MAP_EACH(struct kl_fetcher_partition, followed, &fetcher->followed) {
        KL_ASSERT(!followed->partition);
        free(followed);
    }
    kl_map_fini(&fetcher->followed);
}
