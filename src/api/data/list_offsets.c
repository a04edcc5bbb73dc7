/* Handles ListOffsets. */
#include "klamm/protocol/messages/list_offsets.h"

#include "data.h"
#include "klamm/base/map.h"
#include "klamm/config/config.h"
#include "klamm/log/tiered.h"
#include "klamm/replica/list_offsets.h"
#include "klamm/replica/time_search.h"

#define CONSUMER_REPLICA_ID (-1)
#define DEBUGGING_REPLICA_ID (-2)

/* For each request, so that one with many partitions cannot fill an executor's queue. A search of
 * a tiered log counts as several, because it may go on to the store, whose queue is short. */
#define MAX_RUNNING_SEARCHES 32
#define TIERED_SEARCH_WEIGHT 8

/* One partition of the request. */
struct lookup {
    struct lookup *next;
    struct listing *listing;
    struct kl_partition *partition; /* A search holds a reference. */
    const struct kl_list_offsets_request_partition *query;
    struct kl_list_offsets_response_partition *reply;
    struct kl_partition_state state; /* From before the lookup. */
    size_t weight;                   /* What its search adds to running_count. */
};

struct listing {
    struct kl_request *request;
    struct kl_list_offsets_response response;
    /* Each partition's first response entry, keyed by the partition's pointer. */
    struct kl_map first_replies;
    /* The lookups by timestamp, or of the maximum timestamp, that have not started. */
    struct lookup *searches;
    int64_t remote_deadline_ms;
    size_t running_count;
};

static enum kl_read_bound bound_of(const struct kl_list_offsets_request *body)
{
    if (body->replica_id != CONSUMER_REPLICA_ID) {
        return KL_READ_TO_END;
    }
    return body->isolation_level == 1 ? KL_READ_TO_LAST_STABLE : KL_READ_TO_HIGH_WATERMARK;
}

/* Whether the query needs the copied end, and the log has remote records but has not been told it
 * since the broker started. */
static bool awaits_copied_end(struct kl_log *log, int64_t timestamp)
{
    if (timestamp != KL_OFFSET_LATEST_TIERED && timestamp != KL_OFFSET_EARLIEST_PENDING_UPLOAD) {
        return false;
    }
    const struct kl_log_offsets offsets = kl_log_offsets(log);
    return offsets.start < offsets.local_start && kl_log_copied_end(log).offset < 0;
}

static struct kl_timed_offset find_special_offset(const struct lookup *lookup, struct kl_log *log)
{
    const struct kl_log_offsets offsets = kl_log_offsets(log);
    int64_t offset = -1;
    switch (lookup->query->timestamp) {
    case KL_OFFSET_LATEST:
        offset = kl_read_bound_offset(offsets, bound_of(lookup->listing->request->body));
        return (struct kl_timed_offset){ offset, -1, lookup->state.leader_epoch };
    case KL_OFFSET_EARLIEST:
        offset = offsets.start;
        break;
    case KL_OFFSET_EARLIEST_LOCAL:
        offset = offsets.local_start;
        break;
    case KL_OFFSET_LATEST_TIERED:
        offset = KL_MAX(kl_log_copied_end(log).offset - 1, -1);
        break;
    default: /* KL_OFFSET_EARLIEST_PENDING_UPLOAD (KIP-1023). */
        offset = kl_log_is_tiered(log) ? KL_MAX(kl_log_copied_end(log).offset, offsets.start) : -1;
    }
    return (struct kl_timed_offset){ offset, -1, kl_log_epoch_at(log, offset) };
}

/* Returns the log, and sets lookup->state. If the replica may not answer, sets the reply's error
 * and returns NULL. */
static struct kl_log *begin_lookup(struct lookup *lookup)
{
    const struct kl_list_offsets_request *body = lookup->listing->request->body;
    const struct kl_partition_access access = { lookup->query->current_leader_epoch,
                                                body->replica_id != DEBUGGING_REPLICA_ID };
    enum kl_wire_error error = KL_WIRE_NONE;
    struct kl_log *log = kl_partition_log(lookup->partition, access, &error);
    /* The state is read after the log. In the other order, a replica that became leader in between
     * would pass the leader check, and then answer from its earlier state as a follower. */
    lookup->state = kl_partition_state(lookup->partition);
    if (log && access.needs_leader && lookup->state.role != KL_ROLE_LEADER) {
        error = KL_WIRE_NOT_LEADER_OR_FOLLOWER;
    }
    lookup->reply->error_code = error;
    return error == KL_WIRE_NONE ? log : NULL;
}

static void answer(const struct lookup *lookup, struct kl_timed_offset found)
{
    const struct kl_request *request = lookup->listing->request;
    const struct kl_list_offsets_request *body = request->body;
    const int64_t timestamp = lookup->query->timestamp;
    struct kl_list_offsets_response_partition *reply = lookup->reply;
    /* Until a new leader's high watermark reaches the start of its epoch, it may be lower than an
     * offset that the previous leader returned. Consumers get a retriable error rather than an
     * offset that goes backwards (KIP-207). */
    const bool may_regress =
        body->replica_id == CONSUMER_REPLICA_ID &&
        lookup->state.high_watermark < lookup->state.epoch_start_offset &&
        (timestamp == KL_OFFSET_LATEST || timestamp == KL_OFFSET_MAX_TIMESTAMP ||
         (timestamp >= 0 && found.offset == -1));
    if (may_regress) {
        reply->error_code =
            request->version >= 5 ? KL_WIRE_OFFSET_NOT_AVAILABLE : KL_WIRE_LEADER_NOT_AVAILABLE;
        return;
    }
    reply->offset = found.offset;
    reply->timestamp = found.timestamp;
    reply->leader_epoch = found.leader_epoch;
}

static void proceed(struct listing *listing);

static void on_searched(void *arg, enum kl_wire_error error, struct kl_timed_offset found)
{
    const struct lookup *lookup = arg;
    lookup->reply->error_code = error;
    if (error == KL_WIRE_NONE) {
        answer(lookup, found);
    }
    lookup->listing->running_count -= lookup->weight;
    proceed(lookup->listing);
}

/* Starts the next searches, or responds if all are done. */
static void proceed(struct listing *listing)
{
    while (listing->searches && listing->running_count < MAX_RUNNING_SEARCHES) {
        struct lookup *lookup = listing->searches;
        listing->searches = lookup->next;
        struct kl_log *log =
            lookup->reply->error_code == KL_WIRE_NONE ? begin_lookup(lookup) : NULL;
        if (log) {
            const struct kl_time_search search = {
                .partition = lookup->partition,
                .wants_max = lookup->query->timestamp == KL_OFFSET_MAX_TIMESTAMP,
                .timestamp = lookup->query->timestamp,
                .bound = bound_of(listing->request->body),
                .remote_deadline_ms = listing->remote_deadline_ms,
            };
            lookup->weight = kl_log_is_tiered(log) ? TIERED_SEARCH_WEIGHT : 1;
            listing->running_count += lookup->weight;
            kl_partition_find_time(&search, on_searched, lookup);
        }
        kl_partition_release(lookup->partition);
    }
    if (listing->running_count == 0) {
        kl_request_finish(listing->request, &listing->response);
    }
}

/* Returns whether the request has listed the partition before. If so, both entries get
 * INVALID_REQUEST, as in Kafka. */
static bool is_repeated(struct listing *listing, struct kl_partition *partition,
                        struct kl_list_offsets_response_partition *reply)
{
    const uintptr_t key = (uintptr_t)partition;
    struct kl_list_offsets_response_partition *first =
        kl_map_get(&listing->first_replies, KL_BYTES_OF(key));
    if (first) {
        *first = kl_list_offsets_response_partition_defaults;
        first->partition_index = reply->partition_index;
        first->error_code = reply->error_code = KL_WIRE_INVALID_REQUEST;
        return true;
    }
    kl_map_put(&listing->first_replies, kl_arena_bytes(listing->request->arena, KL_BYTES_OF(key)),
               reply);
    return false;
}

static bool is_supported(int64_t timestamp, int16_t version)
{
    return timestamp >= 0 ||
           (timestamp >= KL_OFFSET_EARLIEST_PENDING_UPLOAD &&
            version >= kl_list_offsets_first_version((enum kl_list_offsets_query)timestamp));
}

static void list_partition(struct listing *listing, const struct kl_found_topic *topic,
                           const struct kl_list_offsets_request_partition *query,
                           struct kl_list_offsets_response_partition *reply)
{
    enum kl_wire_error error = KL_WIRE_NONE;
    struct kl_partition *partition = kl_found_partition(topic, query->partition_index, &error);
    reply->partition_index = query->partition_index;
    reply->error_code = error;
    if (!partition || is_repeated(listing, partition, reply)) {
        return;
    }
    struct lookup lookup = { listing->searches, listing, partition, query, reply, { 0 }, 0 };
    if (!is_supported(query->timestamp, listing->request->version)) {
        reply->error_code = KL_WIRE_UNSUPPORTED_VERSION;
    } else if (query->timestamp >= 0 || query->timestamp == KL_OFFSET_MAX_TIMESTAMP) {
        listing->searches = KL_ARENA_NEW(listing->request->arena, struct lookup);
        *listing->searches = lookup;
        kl_partition_retain(partition);
    } else {
        struct kl_log *log = begin_lookup(&lookup);
        if (log && awaits_copied_end(log, query->timestamp)) {
            reply->error_code = KL_WIRE_OFFSET_NOT_AVAILABLE;
        } else if (log) {
            answer(&lookup, find_special_offset(&lookup, log));
        }
    }
}

void kl_api_list_offsets(struct kl_request *request)
{
    const struct kl_list_offsets_request *body = request->body;
    if (kl_data_close_if_too_many_partitions(request,
                                             KL_DATA_PARTITION_COUNT(body->topics, partitions))) {
        return;
    }
    KL_EACH(wanted, body->topics) {
        KL_EACH(query, wanted->partitions) {
            if (kl_data_defer_until_log_open(request, wanted->name, query->partition_index,
                                             kl_api_list_offsets)) {
                return;
            }
        }
    }
    struct listing *listing = KL_ARENA_NEW(request->arena, struct listing);
    listing->request = request;
    const int64_t timeout_ms = body->timeout_ms > 0
                                   ? body->timeout_ms
                                   : kl_config_long(kl_request_config(request),
                                                    KL_SET_REMOTE_LIST_OFFSETS_REQUEST_TIMEOUT_MS);
    listing->remote_deadline_ms = kl_loop_now_ms(request->loop) + timeout_ms;
    listing->response = kl_list_offsets_response_defaults;
    KL_EACH(wanted, body->topics) {
        const struct kl_found_topic topic = kl_data_topic(request, wanted->name, KL_ACL_DESCRIBE);
        struct kl_list_offsets_response_topic *reply =
            kl_list_offsets_response_topic_push(request->arena, &listing->response.topics);
        reply->name = wanted->name;
        reply->partitions =
            kl_list_offsets_response_partition_array(request->arena, wanted->partitions.count);
        for (size_t i = 0; i < wanted->partitions.count; i++) {
            list_partition(listing, &topic, &wanted->partitions.items[i],
                           &reply->partitions.items[i]);
        }
    }
    kl_map_fini(&listing->first_replies);
    proceed(listing);
}
