/* Handles ListOffsets. */
#include "klamm/protocol/messages/list_offsets.h"

#include "data.h"
#include "klamm/base/executor.h"
#include "klamm/base/map.h"
#include "klamm/log/read.h"

/* The special timestamps of a ListOffsets request. */
enum query {
    LATEST = -1,
    EARLIEST = -2,
    MAX_TIMESTAMP = -3,
    EARLIEST_LOCAL = -4,
    LATEST_TIERED = -5,
    EARLIEST_PENDING_UPLOAD = -6,
};

static const int16_t first_version_of[] = {
    [-LATEST] = 1,         [-EARLIEST] = 1,      [-MAX_TIMESTAMP] = 7,
    [-EARLIEST_LOCAL] = 8, [-LATEST_TIERED] = 9, [-EARLIEST_PENDING_UPLOAD] = 11,
};

#define CONSUMER_REPLICA_ID (-1)
#define DEBUGGING_REPLICA_ID (-2)

/* For each request, so that one with many partitions cannot fill an executor's queue. */
#define MAX_RUNNING_SEARCHES 4

/* A lookup by timestamp, or of the maximum timestamp. It reads from disk, so it runs on the
 * executor of the partition's log directory. */
struct search {
    struct search *next;
    struct listing *listing;
    struct kl_job job;
    struct kl_partition *partition; /* Holds a reference. */
    const struct kl_list_offsets_request_partition *query;
    struct kl_list_offsets_response_partition *reply;
};

struct listing {
    struct kl_request *request;
    struct kl_list_offsets_response response;
    /* Each partition's first response entry, keyed by the partition's pointer. */
    struct kl_map first_replies;
    struct search *searches; /* Those that have not started. */
    size_t running_count;
};

static enum kl_read_bound bound_of(const struct kl_list_offsets_request *body)
{
    if (body->replica_id != CONSUMER_REPLICA_ID) {
        return KL_READ_TO_END;
    }
    return body->isolation_level == 1 ? KL_READ_TO_LAST_STABLE : KL_READ_TO_HIGH_WATERMARK;
}

static enum kl_wire_error find_offset(struct kl_log *log, int64_t timestamp,
                                      enum kl_read_bound bound, int32_t leader_epoch,
                                      struct kl_timed_offset *found)
{
    const struct kl_log_offsets offsets = kl_log_offsets(log);
    enum kl_status status = KL_OK;
    if (timestamp == LATEST) {
        found->offset = kl_read_bound_offset(offsets, bound);
        found->leader_epoch = leader_epoch;
    } else if (timestamp == EARLIEST || timestamp == EARLIEST_LOCAL) {
        found->offset = offsets.start;
        found->leader_epoch = kl_log_epoch_at(log, offsets.start);
    } else if (timestamp == MAX_TIMESTAMP) {
        status = kl_log_find_max_time(log, bound, found, NULL);
    } else if (timestamp >= 0) {
        status = kl_log_find_time(log, timestamp, bound, found, NULL);
    }
    if (status == KL_OK) {
        return KL_WIRE_NONE;
    }
    return status == KL_CLOSED ? KL_WIRE_NOT_LEADER_OR_FOLLOWER : KL_WIRE_KAFKA_STORAGE_ERROR;
}

static void answer(const struct kl_request *request, struct kl_partition *partition,
                   const struct kl_list_offsets_request_partition *query,
                   struct kl_list_offsets_response_partition *reply)
{
    const struct kl_list_offsets_request *body = request->body;
    const struct kl_partition_access access = { query->current_leader_epoch,
                                                body->replica_id != DEBUGGING_REPLICA_ID };
    struct kl_timed_offset found = { -1, -1, -1 };
    enum kl_wire_error error = KL_WIRE_NONE;
    struct kl_log *log = kl_partition_log(partition, access, &error);
    /* The state is read after the log. In the other order, a replica that became leader in between
     * would pass the leader check, and then answer from its earlier state as a follower. */
    const struct kl_partition_state state = kl_partition_state(partition);
    if (log && access.needs_leader && state.role != KL_ROLE_LEADER) {
        error = KL_WIRE_NOT_LEADER_OR_FOLLOWER;
    } else if (log) {
        error = find_offset(log, query->timestamp, bound_of(body), state.leader_epoch, &found);
    }
    /* Until a new leader's high watermark reaches the start of its epoch, it may be lower than an
     * offset that the previous leader returned. Consumers get a retriable error rather than an
     * offset that goes backwards (KIP-207). */
    const bool may_regress = body->replica_id == CONSUMER_REPLICA_ID &&
                             state.high_watermark < state.epoch_start_offset &&
                             (query->timestamp == LATEST || query->timestamp == MAX_TIMESTAMP ||
                              (query->timestamp >= 0 && found.offset == -1));
    if (error == KL_WIRE_NONE && may_regress) {
        error = request->version >= 5 ? KL_WIRE_OFFSET_NOT_AVAILABLE : KL_WIRE_LEADER_NOT_AVAILABLE;
    }
    reply->error_code = error;
    if (error == KL_WIRE_NONE) {
        reply->offset = found.offset;
        reply->timestamp = found.timestamp;
        reply->leader_epoch = found.leader_epoch;
    }
}

static void run_search(struct kl_job *job)
{
    const struct search *search = KL_CONTAINER_OF(job, struct search, job);
    if (search->reply->error_code == KL_WIRE_NONE) {
        answer(search->listing->request, search->partition, search->query, search->reply);
    }
}

/* Starts the next searches, or responds if all are done. */
static void proceed(struct listing *listing)
{
    for (; listing->searches && listing->running_count < MAX_RUNNING_SEARCHES;
         listing->running_count++) {
        struct search *search = listing->searches;
        listing->searches = search->next;
        kl_executor_submit(kl_partition_executor(search->partition, KL_DISK_READS), &search->job,
                           listing->request->loop);
    }
    if (listing->running_count == 0) {
        kl_request_finish(listing->request, &listing->response);
    }
}

static void on_searched(struct kl_job *job)
{
    const struct search *search = KL_CONTAINER_OF(job, struct search, job);
    kl_partition_release(search->partition);
    search->listing->running_count--;
    proceed(search->listing);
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
           (timestamp >= EARLIEST_PENDING_UPLOAD && version >= first_version_of[-timestamp]);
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
    if (!is_supported(query->timestamp, listing->request->version)) {
        reply->error_code = KL_WIRE_UNSUPPORTED_VERSION;
    } else if (query->timestamp >= 0 || query->timestamp == MAX_TIMESTAMP) {
        struct search *search = KL_ARENA_NEW(listing->request->arena, struct search);
        *search = (struct search){
            .next = listing->searches,
            .listing = listing,
            .job = { .work = run_search, .done = on_searched },
            .partition = partition,
            .query = query,
            .reply = reply,
        };
        listing->searches = search;
        kl_partition_retain(partition);
    } else {
        answer(listing->request, partition, query, reply);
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
