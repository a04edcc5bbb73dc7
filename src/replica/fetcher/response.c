/* Handles one partition of a leader's Fetch response: appends its records, truncates the log, or
 * backs off. */
#include "fetcher/internal.h"
#include "klamm/base/alloc.h"
#include "klamm/base/logging.h"
#include "klamm/log/append.h"
#include "klamm/protocol/messages/list_offsets.h"

#define LATEST_OFFSET (-1)
#define EARLIEST_OFFSET (-2)

/* Errors are normal while new metadata propagates, so they are logged only once the back-off has
 * reached this delay. */
#define QUIET_BACKOFF_MS 500

/* An asynchronous step for one partition: a job or a ListOffsets request. It does not point
 * to the struct kl_fetcher_partition, which a command may remove meanwhile. */
struct kl_fetcher_step {
    struct kl_fetcher *fetcher;
    struct kl_partition *partition; /* Retained. */
    struct kl_follower_log_position from;
    uint64_t round;
    struct kl_job job;
    enum kl_status status;
    struct kl_error error;

    struct kl_follower_log_update update; /* For an append. */
    struct kl_reply *reply;               /* Retained, because it holds the batches. */
    struct kl_epoch_offset target;        /* For a truncation. */

    struct kl_list_offsets_request list_offsets;
    struct kl_list_offsets_request_topic list_offsets_topic;
    struct kl_list_offsets_request_partition list_offsets_partition;
};

static void back_off(struct kl_fetcher *fetcher, struct kl_fetcher_partition *followed,
                     const char *cause)
{
    if (followed->backoff_ms >= QUIET_BACKOFF_MS) {
        KL_LOG_LIMITED(REPLICA, WARN, "cannot replicate %s-%d from broker %d: %s",
                       followed->partition->topic.data, followed->key.index, fetcher->leader_id,
                       cause);
    }
    followed->backoff_ms = kl_fetcher_next_backoff_ms(fetcher, followed->backoff_ms);
    kl_fetcher_partition_delay(fetcher, followed, followed->backoff_ms);
}

static void complete(struct kl_fetcher *fetcher, struct kl_fetcher_partition *followed,
                     enum kl_status status, const struct kl_error *error)
{
    if (status == KL_OK || status == KL_CANCELLED) {
        followed->backoff_ms = 0;
        kl_fetcher_partition_mark_changed(fetcher, followed);
    } else {
        back_off(fetcher, followed, error->message);
    }
}

static struct kl_fetcher_step *begin_step(struct kl_fetcher *fetcher,
                                          struct kl_fetcher_partition *followed)
{
    struct kl_fetcher_step *step = KL_NEW(struct kl_fetcher_step);
    step->fetcher = fetcher;
    step->partition = followed->partition;
    step->from = followed->sent;
    kl_partition_retain(step->partition);
    step->round = fetcher->round;
    fetcher->pending_steps++;
    fetcher->awaited_steps++;
    followed->step = step;
    kl_fetcher_partition_mark_changed(fetcher, followed);
    return step;
}

static void end_step(struct kl_fetcher_step *step)
{
    struct kl_fetcher *fetcher = step->fetcher;
    const struct kl_fetcher_partition_key key = { step->partition->topic_id,
                                                  step->partition->index };
    struct kl_fetcher_partition *followed = kl_map_get(&fetcher->followed, KL_BYTES_OF(key));
    if (followed && followed->step == step) {
        followed->step = NULL;
        const bool is_current =
            followed->partition && followed->leader_epoch == step->from.leader_epoch;
        complete(fetcher, followed, is_current ? step->status : KL_CANCELLED, &step->error);
    }
    if (step->reply) {
        kl_reply_release(step->reply);
    }
    const uint64_t round = step->round;
    kl_partition_release(step->partition);
    free(step);
    kl_fetcher_on_step_done(fetcher, round);
}

static struct kl_fetcher_step *step_of(struct kl_job *job)
{
    return KL_CONTAINER_OF(job, struct kl_fetcher_step, job);
}

static void on_job_done(struct kl_job *job)
{
    end_step(step_of(job));
}

static void submit(struct kl_fetcher_step *step, void (*work)(struct kl_job *))
{
    step->job = (struct kl_job){ .work = work, .done = on_job_done };
    kl_executor_submit(kl_partition_executor(step->partition, KL_DISK_SYNCS), &step->job,
                       step->fetcher->loop);
}

static void append_and_sync(struct kl_job *job)
{
    struct kl_fetcher_step *step = step_of(job);
    step->status =
        kl_follower_log_append(step->partition, &step->from, &step->update, &step->error);
}

static void write_reserved(struct kl_job *job)
{
    kl_log_write_reserved(step_of(job)->partition->log);
}

static void on_written(struct kl_job *job)
{
    struct kl_fetcher_step *step = step_of(job);
    step->status =
        kl_follower_log_publish(step->partition, &step->from, &step->update, &step->error);
    end_step(step);
}

static void truncate_log(struct kl_job *job)
{
    struct kl_fetcher_step *step = step_of(job);
    step->status =
        kl_follower_log_truncate(step->partition, &step->from, step->target, &step->error);
}

static void truncate_log_fully(struct kl_job *job)
{
    struct kl_fetcher_step *step = step_of(job);
    step->status = kl_follower_log_truncate_fully(step->partition, &step->from, step->target.offset,
                                                  &step->error);
}

static void send_list_offsets(struct kl_fetcher_step *step, int64_t which);

static enum kl_status read_offset(const struct kl_reply *reply, int64_t *offset,
                                  struct kl_error *error)
{
    if (reply->outcome != KL_REPLY_OK) {
        return kl_fail(error, KL_IO, "%s", reply->cause);
    }
    const struct kl_list_offsets_response *response = reply->body;
    if (response->topics.count != 1 || response->topics.items[0].partitions.count != 1) {
        return kl_fail(error, KL_INVALID, "its answer to ListOffsets is not for one partition");
    }
    const struct kl_list_offsets_response_partition *answer =
        response->topics.items[0].partitions.items;
    if (answer->error_code != KL_WIRE_NONE || answer->offset < 0) {
        return kl_fail(error, KL_INVALID, "ListOffsets gave offset %lld and %s",
                       (long long)answer->offset, kl_wire_error_name(answer->error_code));
    }
    *offset = answer->offset;
    return KL_OK;
}

/* After OFFSET_OUT_OF_RANGE, this log's end is either below the leader's log start offset, or above
 * the leader's log end without a diverging epoch. The first case is far more common, so the
 * earliest offset is requested first. */
static void on_list_offsets(void *arg, struct kl_reply *reply)
{
    struct kl_fetcher_step *step = arg;
    const bool is_earliest = step->list_offsets_partition.timestamp == EARLIEST_OFFSET;
    step->target.epoch = -1;
    step->status = read_offset(reply, &step->target.offset, &step->error);

    if (step->status != KL_OK) {
        end_step(step);
    } else if (is_earliest && step->target.offset > step->from.end_offset) {
        submit(step, truncate_log_fully);
    } else if (is_earliest) {
        send_list_offsets(step, LATEST_OFFSET);
    } else if (step->target.offset < step->from.end_offset) {
        submit(step, truncate_log);
    } else {
        step->status = kl_fail(&step->error, KL_INVALID, "it refuses offset %lld",
                               (long long)step->from.end_offset);
        end_step(step);
    }
}

static void send_list_offsets(struct kl_fetcher_step *step, int64_t which)
{
    struct kl_replica_manager *replicas = step->fetcher->replicas;
    step->list_offsets_partition = (struct kl_list_offsets_request_partition){
        .partition_index = step->partition->index,
        .current_leader_epoch = step->from.leader_epoch,
        .timestamp = which,
    };
    step->list_offsets_topic = (struct kl_list_offsets_request_topic){
        .name = step->partition->topic,
        .partitions = { .items = &step->list_offsets_partition, .count = 1 },
    };
    step->list_offsets = (struct kl_list_offsets_request){
        .replica_id = replicas->node_id,
        .topics = { .items = &step->list_offsets_topic, .count = 1 },
    };
    const struct kl_client_request request = {
        .api = &kl_list_offsets_schema,
        .versions = { 4, kl_list_offsets_schema.versions.max },
        .body = &step->list_offsets,
        .timeout_ms =
            kl_config_long(kl_rcu_read(replicas->options.config), KL_SET_REPLICA_SOCKET_TIMEOUT_MS),
        .on_reply = on_list_offsets,
        .arg = step,
    };
    kl_client_send(step->fetcher->client, &request);
}

static void append_records(struct kl_fetcher *fetcher, struct kl_fetcher_partition *followed,
                           struct kl_reply *reply, const struct kl_fetch_response_partition *answer)
{
    const struct kl_follower_log_update update = {
        .batches = answer->records.bytes,
        .high_watermark = answer->high_watermark,
        .start_offset = answer->log_start_offset,
    };
    if (followed->sent.is_throttled) {
        kl_throttle_record(&fetcher->replicas->follower_throttle, update.batches.size,
                           kl_loop_now_ms(fetcher->loop));
    }
    struct kl_error error;
    bool is_reserved;
    const enum kl_status status = kl_follower_log_reserve(followed->partition, &followed->sent,
                                                          &update, &is_reserved, &error);
    if (is_reserved || status == KL_AGAIN) {
        struct kl_fetcher_step *step = begin_step(fetcher, followed);
        step->update = update;
        step->reply = reply;
        kl_reply_retain(reply);
        if (is_reserved) {
            step->job = (struct kl_job){ .work = write_reserved, .done = on_written };
            kl_executor_run_inline(kl_partition_executor(step->partition, KL_DISK_WRITES),
                                   &step->job);
        } else {
            submit(step, append_and_sync);
        }
    } else if (status != KL_OK || update.batches.size > 0 ||
               update.start_offset > followed->sent.start_offset) {
        complete(fetcher, followed, status, &error);
    } else {
        followed->backoff_ms = 0;
    }
}

void kl_fetcher_partition_on_response(struct kl_fetcher *fetcher,
                                      struct kl_fetcher_partition *followed, struct kl_reply *reply,
                                      const struct kl_fetch_response_partition *answer)
{
    kl_follower_log_set_fetch_failed(followed->partition, answer->error_code != KL_WIRE_NONE);
    if (answer->error_code == KL_WIRE_OFFSET_OUT_OF_RANGE) {
        send_list_offsets(begin_step(fetcher, followed), EARLIEST_OFFSET);
    } else if (answer->error_code != KL_WIRE_NONE) {
        back_off(fetcher, followed, kl_wire_error_name(answer->error_code));
    } else if (fetcher->kind == KL_FETCHER_OF_WATERMARKS) {
        followed->backoff_ms = 0;
        kl_follower_log_set_high_watermark(followed->partition, followed->leader_epoch,
                                           answer->high_watermark);
    } else if (answer->diverging_epoch.epoch >= 0 && answer->diverging_epoch.end_offset >= 0) {
        struct kl_fetcher_step *step = begin_step(fetcher, followed);
        step->target = (struct kl_epoch_offset){ answer->diverging_epoch.epoch,
                                                 answer->diverging_epoch.end_offset };
        submit(step, truncate_log);
    } else {
        append_records(fetcher, followed, reply, answer);
    }
}
