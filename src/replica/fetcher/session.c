/* The follower's half of a fetch session: each request lists only what changed since the last. */
#include "fetcher/internal.h"
#include "klamm/base/alloc.h"

/* For a partition whose previous fetcher is still at work on it. */
#define BUSY_REST_MS 10

/* So that a throttle that was lifted is noticed. */
#define MAX_THROTTLED_REST_MS 1000

static struct kl_followed *followed_at(struct kl_list *link)
{
    return KL_CONTAINER_OF(link, struct kl_followed, link);
}

static void move_to(struct kl_list *list, struct kl_followed *followed)
{
    kl_list_remove(&followed->link);
    kl_list_push_back(list, &followed->link);
}

struct kl_followed *kl_followed_find(const struct kl_fetcher *fetcher, struct kl_uuid topic_id,
                                     int32_t index)
{
    const struct kl_followed_key key = { topic_id, index };
    struct kl_followed *followed = kl_map_get(&fetcher->followed, KL_BYTES_OF(key));
    return followed && followed->partition ? followed : NULL;
}

void kl_followed_obey(struct kl_fetcher *fetcher, const struct kl_fetcher_order *order)
{
    const struct kl_followed_key key = { order->partition->topic_id, order->partition->index };
    struct kl_followed *followed = kl_map_get(&fetcher->followed, KL_BYTES_OF(key));
    if (!followed) {
        followed = KL_NEW(struct kl_followed);
        followed->key = key;
        kl_list_init(&followed->link);
        kl_map_put(&fetcher->followed, KL_BYTES_OF(followed->key), followed);
    }
    if (followed->partition) {
        kl_partition_release(followed->partition);
    }
    followed->partition = order->partition;
    if (order->leader_epoch == KL_FETCHER_DROP) {
        kl_partition_release(followed->partition);
        followed->partition = NULL;
    }
    followed->leader_epoch = order->leader_epoch;
    followed->resting_until_ms = 0;
    followed->backoff_ms = 0;
    move_to(&fetcher->changed, followed);
}

void kl_followed_touch(struct kl_fetcher *fetcher, struct kl_followed *followed)
{
    if (!kl_list_is_linked(&followed->link)) {
        kl_list_push_back(&fetcher->changed, &followed->link);
    }
}

void kl_followed_rest(struct kl_fetcher *fetcher, struct kl_followed *followed, int64_t delay_ms)
{
    followed->resting_until_ms = kl_loop_now_ms(fetcher->loop) + KL_MAX(delay_ms, 1);
    move_to(&fetcher->changed, followed);
}

static void end_rests(struct kl_fetcher *fetcher, int64_t now_ms)
{
    if (now_ms < fetcher->first_rested_ms) {
        return;
    }
    fetcher->first_rested_ms = INT64_MAX;
    KL_LIST_EACH(link, &fetcher->resting) {
        struct kl_followed *followed = followed_at(link);
        if (followed->resting_until_ms <= now_ms) {
            followed->resting_until_ms = 0;
            move_to(&fetcher->changed, followed);
        } else {
            fetcher->first_rested_ms = KL_MIN(fetcher->first_rested_ms, followed->resting_until_ms);
        }
    }
}

static void list(struct kl_fetcher *fetcher, struct kl_fetch_request *request,
                 struct kl_followed *followed, int32_t max_bytes)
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
                   struct kl_followed *followed)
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

/* Reads its position, or else makes it rest. */
static bool is_ready(struct kl_fetcher *fetcher, struct kl_followed *followed, int64_t now_ms)
{
    if (followed->resting_until_ms != 0) {
        return false;
    }
    int64_t delay_ms = 0;
    if (!kl_follow_position(followed->partition, followed->leader_epoch, &followed->sent)) {
        delay_ms = BUSY_REST_MS;
    } else if (followed->sent.is_throttled && !followed->sent.is_in_isr) {
        delay_ms = kl_throttle_delay_ms(&fetcher->replicas->follower_throttle, now_ms);
    }
    if (delay_ms > 0) {
        followed->resting_until_ms = now_ms + KL_MIN(delay_ms, MAX_THROTTLED_REST_MS);
    }
    return delay_ms == 0;
}

bool kl_fetcher_session_fill(struct kl_fetcher *fetcher, struct kl_fetch_request *request,
                             int32_t partition_max_bytes)
{
    const int64_t now_ms = kl_loop_now_ms(fetcher->loop);
    end_rests(fetcher, now_ms);
    for (struct kl_list *link; (link = kl_list_pop_front(&fetcher->changed)) != NULL;) {
        struct kl_followed *followed = followed_at(link);
        if (!followed->partition) {
            forget(fetcher, request, followed);
            kl_map_remove(&fetcher->followed, KL_BYTES_OF(followed->key));
            free(followed);
        } else if (is_ready(fetcher, followed, now_ms)) {
            list(fetcher, request, followed, partition_max_bytes);
        } else {
            forget(fetcher, request, followed);
            kl_list_push_back(&fetcher->resting, link);
            fetcher->first_rested_ms = KL_MIN(fetcher->first_rested_ms, followed->resting_until_ms);
        }
    }
    if (fetcher->session_size == 0) {
        /* The leader is not told what was forgotten, so its session is of no further use. */
        fetcher->session_epoch = 0;
        return false;
    }
    request->session_id = fetcher->session_id;
    request->session_epoch = fetcher->session_epoch;
    return true;
}

void kl_fetcher_session_reset(struct kl_fetcher *fetcher)
{
    /* Those that just had records are listed already, and must come last in a full fetch. */
    KL_MAP_EACH(struct kl_followed, followed, &fetcher->followed) {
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
    KL_MAP_EACH(struct kl_followed, followed, &fetcher->followed) {
        KL_ASSERT(!followed->partition);
        free(followed);
    }
    kl_map_fini(&fetcher->followed);
}
