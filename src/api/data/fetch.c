/* Handles Fetch on a broker listener. Authorises the client, removes duplicate partitions, passes
 * the request to the replica manager, and adapts the response to the request's version. */
#include "klamm/replica/fetch.h"

#include "data.h"
#include "klamm/base/map.h"
#include "klamm/net/call.h"

/* The cap on max_wait_ms for a large Fetch while the request memory budget is short, because other
 * requests may be waiting for its memory. */
#define LOW_MEMORY_MAX_WAIT_MS 100

struct fetch {
    struct kl_request *request;
    bool is_follower;
    bool is_trusted_follower;
};

static bool may_read(void *arg, struct kl_str topic)
{
    const struct fetch *fetch = arg;
    return fetch->is_follower
               ? fetch->is_trusted_follower
               : kl_request_authorize(fetch->request, KL_ACL_READ, KL_RESOURCE_TOPIC, topic);
}

static void add_leader_hint(struct kl_request *request, struct kl_fetch_response *response,
                            struct kl_uuid topic_id, struct kl_fetch_response_partition *reply)
{
    const struct kl_leader_hint hint = kl_data_leader_hint(
        request, KL_STR_NULL, topic_id, reply->partition_index, reply->error_code);
    KL_DATA_ADD_LEADER_HINT(fetch, request->arena, response, reply, hint);
}

static void on_done(void *arg, struct kl_fetch_response *response)
{
    struct kl_request *request = ((struct fetch *)arg)->request;
    KL_EACH(topic, response->responses) {
        KL_EACH(reply, topic->partitions) {
            if (request->version <= 5) {
                reply->error_code = kl_data_legacy_error(reply->error_code);
            } else if (request->version >= 16 &&
                       (reply->error_code == KL_WIRE_NOT_LEADER_OR_FOLLOWER ||
                        reply->error_code == KL_WIRE_FENCED_LEADER_EPOCH)) {
                add_leader_hint(request, response, topic->topic_id, reply);
            }
        }
    }
    kl_request_finish(request, response);
}

static void on_abandoned(void *arg)
{
    kl_fetch_abandon(arg);
}

static void on_next_request(void *arg)
{
    kl_fetch_expire(arg);
}

/* Removes from wanted each partition that occurs again later in the request. seen has a bit for
 * each of the topic's count partitions. Duplicates of partitions that do not exist are kept, since
 * they cause no read. */
static void drop_seen(struct kl_fetch_request_partition_array *wanted, uint8_t *seen, size_t count)
{
    struct kl_fetch_request_partition *const end = wanted->items + wanted->count;
    struct kl_fetch_request_partition *kept = end;
    for (size_t i = wanted->count; i-- > 0;) {
        const size_t index = (uint32_t)wanted->items[i].partition;
        const uint8_t bit = (uint8_t)(1U << (index % 8));
        if (index < count && (seen[index / 8] & bit)) {
            continue;
        }
        if (index < count) {
            seen[index / 8] |= bit;
        }
        *--kept = wanted->items[i];
    }
    wanted->items = kept;
    wanted->count = (size_t)(end - kept);
}

/* As in Kafka, a partition that is listed several times is answered once, for its last entry.
 * Otherwise every duplicate would read the log and wait on it. */
static void drop_duplicate_partitions(const struct kl_request *request)
{
    struct kl_fetch_request *body = request->body;
    const struct kl_image *image = kl_request_image(request);
    struct kl_map seen_by_topic = { 0 };
    for (size_t i = body->topics.count; i-- > 0;) {
        struct kl_fetch_request_topic *wanted = &body->topics.items[i];
        const struct kl_topic_image *topic = request->version >= 13
                                                 ? kl_image_topic_by_id(image, wanted->topic_id)
                                                 : kl_image_topic(image, wanted->topic);
        if (!topic || wanted->partitions.count == 0) {
            continue;
        }
        uint8_t *seen = kl_map_get(&seen_by_topic, KL_BYTES_OF(topic->id));
        seen = seen ? seen : kl_arena_calloc(request->arena, (topic->partitions.count / 8) + 1, 1);
        if (i > 0) {
            kl_map_put(&seen_by_topic, KL_BYTES_OF(topic->id), seen);
        }
        drop_seen(&wanted->partitions, seen, topic->partitions.count);
    }
    kl_map_fini(&seen_by_topic);
}

void kl_api_fetch(struct kl_request *request)
{
    struct kl_fetch_request *body = request->body;
    const size_t partition_count = KL_DATA_PARTITION_COUNT(body->topics, partitions);
    if (kl_data_close_if_too_many_partitions(request, partition_count)) {
        return;
    }
    if (partition_count > 1) {
        drop_duplicate_partitions(request);
    }
    if (kl_call_is_large_under_memory_pressure(request->call)) {
        body->max_wait_ms = KL_MIN(body->max_wait_ms, LOW_MEMORY_MAX_WAIT_MS);
    }

    struct fetch *fetch = KL_ARENA_NEW(request->arena, struct fetch);
    fetch->request = request;
    fetch->is_follower = kl_fetch_replica_id(body, request->version) >= 0;
    fetch->is_trusted_follower =
        fetch->is_follower && kl_request_authorize_cluster(request, KL_ACL_CLUSTER_ACTION);

    const struct kl_fetch_options options = {
        .request = body,
        .version = request->version,
        .arena = request->arena,
        .owner = body->session_epoch == 0 ? kl_ip_bucket(&kl_call_peer(request->call)->ip) : 0,
        .max_partitions = kl_data_partition_limit(request),
        .is_memory_short = kl_call_is_under_memory_pressure(request->call),
        .is_trusted_follower = fetch->is_trusted_follower,
        .may_read = may_read,
        .on_done = on_done,
        .arg = fetch,
    };
    struct kl_fetch *parked = kl_fetch_start(request->services->replicas, &options);
    if (parked) {
        kl_request_on_abandoned(request, on_abandoned, parked);
    }
    /* A Klamm follower that has new partitions to fetch sends a request behind its long poll. */
    if (parked && fetch->is_follower) {
        kl_call_on_next_request(request->call, on_next_request, parked);
    }
}
