/* Acts on what the leader answered for one partition. */
#include "fetcher/internal.h"
#include "klamm/base/alloc.h"
#include "klamm/base/logging.h"
#include "klamm/protocol/messages/list_offsets.h"

#define LATEST_OFFSET (-1)
#define EARLIEST_OFFSET (-2)

/* Failures are expected while the metadata spreads; one that outlasts this pause is reported. */
#define QUIET_BACKOFF_MS 500

/* A step that cannot be taken at once. It does not point to the followed partition's record,
 * which an order may drop meanwhile. */
struct repair {
    struct kl_fetcher *fetcher;
    struct kl_partition *partition; /* Counted. */
    struct kl_follow_position from;
    struct kl_job job;
    enum kl_status status;
    struct kl_error error;

    struct kl_follow_update update; /* For a copy; it owns its batches. */
    struct kl_epoch_offset target;  /* For a cut or a restart. */

    struct kl_list_offsets_request question;
    struct kl_list_offsets_request_topic question_topic;
    struct kl_list_offsets_request_partition question_partition;
};

static void back_off(struct kl_fetcher *fetcher, struct kl_followed *followed, const char *cause)
{
    if (followed->backoff_ms >= QUIET_BACKOFF_MS) {
        KL_LOG_LIMITED(REPLICA, WARN, "cannot replicate %s-%d from broker %d: %s",
                       followed->partition->topic.data, followed->key.index, fetcher->leader_id,
                       cause);
    }
    followed->backoff_ms = kl_fetcher_next_backoff_ms(fetcher, followed->backoff_ms);
    kl_followed_rest(fetcher, followed, followed->backoff_ms);
}

static void conclude(struct kl_fetcher *fetcher, struct kl_followed *followed,
                     enum kl_status status, const struct kl_error *error)
{
    if (status == KL_OK || status == KL_CANCELLED) {
        followed->backoff_ms = 0;
        kl_followed_touch(fetcher, followed);
    } else {
        back_off(fetcher, followed, error->message);
    }
}

static struct repair *begin_repair(struct kl_fetcher *fetcher, const struct kl_followed *followed)
{
    struct repair *repair = KL_NEW(struct repair);
    repair->fetcher = fetcher;
    repair->partition = followed->partition;
    repair->from = followed->sent;
    kl_partition_retain(repair->partition);
    fetcher->side_work++;
    return repair;
}

static void end_repair(struct repair *repair)
{
    struct kl_fetcher *fetcher = repair->fetcher;
    struct kl_followed *followed =
        kl_followed_find(fetcher, repair->partition->topic_id, repair->partition->index);
    if (followed && followed->leader_epoch == repair->from.leader_epoch) {
        conclude(fetcher, followed, repair->status, &repair->error);
    }
    kl_bytes_free(repair->update.batches);
    kl_partition_release(repair->partition);
    free(repair);
    kl_fetcher_side_work_done(fetcher);
}

static struct repair *repair_of(struct kl_job *job)
{
    return KL_CONTAINER_OF(job, struct repair, job);
}

static void on_job_done(struct kl_job *job)
{
    end_repair(repair_of(job));
}

static void submit(struct repair *repair, void (*work)(struct kl_job *))
{
    repair->job = (struct kl_job){ .work = work, .done = on_job_done };
    kl_workers_submit(repair->fetcher->replicas->options.workers, &repair->job,
                      repair->fetcher->loop);
}

static void copy_on_worker(struct kl_job *job)
{
    struct repair *repair = repair_of(job);
    repair->status =
        kl_follow_copy(repair->partition, &repair->from, &repair->update, true, &repair->error);
}

static void cut_on_worker(struct kl_job *job)
{
    struct repair *repair = repair_of(job);
    repair->status =
        kl_follow_cut(repair->partition, &repair->from, repair->target, &repair->error);
}

static void restart_on_worker(struct kl_job *job)
{
    struct repair *repair = repair_of(job);
    repair->status =
        kl_follow_restart(repair->partition, &repair->from, repair->target.offset, &repair->error);
}

static void ask_offset(struct repair *repair, int64_t which);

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

/* Our end is either before the leader's start, or beyond its end in a way that epochs did not
 * explain. The first is by far the more common, so it is asked first. */
static void on_offset(void *arg, struct kl_reply *reply)
{
    struct repair *repair = arg;
    const bool is_earliest = repair->question_partition.timestamp == EARLIEST_OFFSET;
    repair->target.epoch = -1;
    repair->status = read_offset(reply, &repair->target.offset, &repair->error);

    if (repair->status != KL_OK) {
        end_repair(repair);
    } else if (is_earliest && repair->target.offset > repair->from.end_offset) {
        submit(repair, restart_on_worker);
    } else if (is_earliest) {
        ask_offset(repair, LATEST_OFFSET);
    } else if (repair->target.offset < repair->from.end_offset) {
        submit(repair, cut_on_worker);
    } else {
        repair->status = kl_fail(&repair->error, KL_INVALID, "it refuses offset %lld",
                                 (long long)repair->from.end_offset);
        end_repair(repair);
    }
}

static void ask_offset(struct repair *repair, int64_t which)
{
    struct kl_replica_manager *replicas = repair->fetcher->replicas;
    repair->question_partition = (struct kl_list_offsets_request_partition){
        .partition_index = repair->partition->index,
        .current_leader_epoch = repair->from.leader_epoch,
        .timestamp = which,
    };
    repair->question_topic = (struct kl_list_offsets_request_topic){
        .name = repair->partition->topic,
        .partitions = { .items = &repair->question_partition, .count = 1 },
    };
    repair->question = (struct kl_list_offsets_request){
        .replica_id = replicas->node_id,
        .topics = { .items = &repair->question_topic, .count = 1 },
    };
    const struct kl_client_request request = {
        .api = &kl_list_offsets_schema,
        .versions = { 4, kl_list_offsets_schema.versions.max },
        .body = &repair->question,
        .timeout_ms =
            kl_config_long(kl_rcu_read(replicas->options.config), KL_SET_REPLICA_SOCKET_TIMEOUT_MS),
        .on_reply = on_offset,
        .arg = repair,
    };
    kl_client_send(repair->fetcher->client, &request);
}

static void take_records(struct kl_fetcher *fetcher, struct kl_followed *followed,
                         const struct kl_fetch_response_partition *answer)
{
    const struct kl_follow_update update = {
        .batches = answer->records.bytes,
        .high_watermark = answer->high_watermark,
        .start_offset = answer->log_start_offset,
    };
    if (followed->sent.is_throttled) {
        kl_throttle_record(&fetcher->replicas->follower_throttle, update.batches.size,
                           kl_loop_now_ms(fetcher->loop));
    }
    struct kl_error error;
    const enum kl_status status =
        kl_follow_copy(followed->partition, &followed->sent, &update, false, &error);
    if (status == KL_AGAIN) {
        struct repair *repair = begin_repair(fetcher, followed);
        repair->update = update;
        repair->update.batches = kl_bytes_dup(update.batches);
        submit(repair, copy_on_worker);
    } else if (status != KL_OK || update.batches.size > 0 ||
               update.start_offset > followed->sent.start_offset) {
        conclude(fetcher, followed, status, &error);
    } else {
        followed->backoff_ms = 0;
    }
}

void kl_followed_take_answer(struct kl_fetcher *fetcher, struct kl_followed *followed,
                             const struct kl_fetch_response_partition *answer)
{
    atomic_store_explicit(&followed->partition->is_refused, answer->error_code != KL_WIRE_NONE,
                          memory_order_relaxed);
    if (answer->error_code == KL_WIRE_OFFSET_OUT_OF_RANGE) {
        ask_offset(begin_repair(fetcher, followed), EARLIEST_OFFSET);
    } else if (answer->error_code != KL_WIRE_NONE) {
        back_off(fetcher, followed, kl_wire_error_name(answer->error_code));
    } else if (fetcher->kind == KL_FETCHER_OF_WATERMARKS) {
        followed->backoff_ms = 0;
        kl_follow_hear(followed->partition, followed->leader_epoch, answer->high_watermark);
    } else if (answer->diverging_epoch.epoch >= 0 && answer->diverging_epoch.end_offset >= 0) {
        struct repair *repair = begin_repair(fetcher, followed);
        repair->target = (struct kl_epoch_offset){ answer->diverging_epoch.epoch,
                                                   answer->diverging_epoch.end_offset };
        submit(repair, cut_on_worker);
    } else {
        take_records(fetcher, followed, answer);
    }
}
