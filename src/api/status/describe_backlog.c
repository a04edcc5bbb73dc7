/* Handles DescribeBacklog. High watermarks come from memory. Timestamps are read from the logs,
 * one at a time, until the time for reading has run out. */
#include "klamm/protocol/messages/describe_backlog.h"

#include "data/data.h"
#include "klamm/base/clock.h"
#include "klamm/record/batch.h"
#include "klamm/replica/replica_manager.h"
#include "status/handlers.h"

#define READ_TIME_MS 300

/* Enough for a run of transaction markers. A larger batch is returned whole anyway. */
#define READ_BYTES 1024

struct description {
    struct kl_request *request;
    struct kl_describe_backlog_response response;
    int64_t deadline_ms;
    size_t position;     /* The entry whose timestamp is being read. */
    int64_t next_offset; /* Where that entry's next read starts, if it has passed markers. */
};

static void read_next(struct description *description);

static struct kl_partition *find_partition(const struct kl_request *request, size_t position,
                                           enum kl_wire_error *error)
{
    const struct kl_describe_backlog_request *body = request->body;
    const struct kl_describe_backlog_request_partition *wanted = &body->partitions.items[position];
    return kl_replica_manager_find_by_id(request->services->replicas, wanted->topic_id,
                                         wanted->partition_index, error);
}

static void skip_entry(struct description *description)
{
    description->position++;
    description->next_offset = -1;
}

static void on_read(void *arg, const struct kl_partition_batches *result)
{
    struct description *description = arg;
    struct kl_bytes rest = result->error == KL_WIRE_NONE ? result->batches : KL_BYTES_EMPTY;
    struct kl_bytes batch;
    struct kl_batch_header header = { .is_control = true };
    while (header.is_control && kl_batch_next(&rest, &batch, &header, NULL) == KL_OK) {
    }
    if (!header.is_control) {
        description->response.partitions.items[description->position].timestamp =
            KL_MAX(header.max_timestamp, -1);
        skip_entry(description);
    } else if (result->error == KL_WIRE_NONE && result->next_offset > description->next_offset) {
        description->next_offset = result->next_offset;
    } else {
        skip_entry(description);
    }
    read_next(description);
}

/* Starts the next read, or responds if there is none. */
static void read_next(struct description *description)
{
    const struct kl_describe_backlog_request *body = description->request->body;
    for (; description->position < body->partitions.count; skip_entry(description)) {
        struct kl_describe_backlog_response_partition *reply =
            &description->response.partitions.items[description->position];
        const int64_t wanted = body->partitions.items[description->position].offset;
        if (wanted < 0 || reply->error_code != KL_WIRE_NONE) {
            continue;
        }
        struct kl_partition *partition =
            find_partition(description->request, description->position, NULL);
        struct kl_log *log =
            partition ? kl_partition_log(partition, (struct kl_partition_access){ -1, true },
                                         &(enum kl_wire_error){ KL_WIRE_NONE })
                      : NULL;
        if (!log || kl_log_is_slow(log) || kl_monotonic_ms() > description->deadline_ms) {
            continue;
        }
        /* The object store is not read. The oldest local record stands in for one that is only
         * there, which gives a lower bound on its age. */
        const struct kl_log_offsets offsets = kl_log_offsets(log);
        const bool is_remote = KL_MAX(wanted, offsets.start) < offsets.local_start;
        description->next_offset =
            KL_MAX(description->next_offset, KL_MAX(wanted, offsets.local_start));
        if (description->next_offset >= reply->high_watermark) {
            reply->timestamp = is_remote ? -1 : INT64_MAX;
            continue;
        }
        kl_partition_read(partition, description->next_offset, reply->high_watermark, READ_BYTES,
                          on_read, description);
        return;
    }
    kl_request_finish(description->request, &description->response);
}

static struct kl_describe_backlog_response_partition describe_end(const struct kl_request *request,
                                                                  size_t position)
{
    struct kl_describe_backlog_response_partition reply =
        kl_describe_backlog_response_partition_defaults;
    enum kl_wire_error error = KL_WIRE_NONE;
    struct kl_partition *partition = find_partition(request, position, &error);
    if (partition) {
        const struct kl_partition_state state = kl_partition_state(partition);
        error = state.role == KL_ROLE_LEADER && !state.is_cut_off ? KL_WIRE_NONE
                                                                  : KL_WIRE_NOT_LEADER_OR_FOLLOWER;
        reply.high_watermark = state.high_watermark;
    }
    reply.error_code = (int16_t)error;
    return reply;
}

void kl_api_describe_backlog(struct kl_request *request)
{
    const struct kl_describe_backlog_request *body = request->body;
    struct description *description = KL_ARENA_NEW(request->arena, struct description);
    *description = (struct description){
        .request = request,
        .response = kl_describe_backlog_response_defaults,
        .deadline_ms = kl_monotonic_ms() + READ_TIME_MS,
        .next_offset = -1,
    };
    if (!kl_request_authorize_cluster(request, KL_ACL_CLUSTER_ACTION)) {
        description->response.error_code = KL_WIRE_CLUSTER_AUTHORIZATION_FAILED;
        kl_request_finish(request, &description->response);
        return;
    }
    if (kl_data_close_if_too_many_partitions(request, body->partitions.count)) {
        return;
    }
    description->response.partitions =
        kl_describe_backlog_response_partition_array(request->arena, body->partitions.count);
    for (size_t i = 0; i < body->partitions.count; i++) {
        description->response.partitions.items[i] = describe_end(request, i);
    }
    read_next(description);
}
