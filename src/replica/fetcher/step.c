/* Begins and ends a fetcher's steps, and sends their requests to the leader. */
#include "fetcher/step.h"

#include "klamm/base/alloc.h"
#include "klamm/base/logging.h"

/* Errors are normal while new metadata propagates, so they are logged only once the back-off has
 * reached this delay. */
#define QUIET_BACKOFF_MS 500

/* The round of a step that no fetch waits for. */
#define NO_ROUND UINT64_MAX

/* The first version of ListOffsets with leader epochs. */
#define MIN_LIST_OFFSETS_VERSION 4

void kl_fetcher_partition_back_off(struct kl_fetcher *fetcher,
                                   struct kl_fetcher_partition *followed, const char *cause)
{
    if (followed->backoff_ms >= QUIET_BACKOFF_MS) {
        KL_LOG_LIMITED(REPLICA, WARN, "cannot replicate %s-%d from broker %d: %s",
                       followed->partition->topic.data, followed->key.index, fetcher->leader_id,
                       cause);
    }
    followed->backoff_ms = kl_fetcher_next_backoff_ms(fetcher, followed->backoff_ms);
    kl_fetcher_partition_delay(fetcher, followed, followed->backoff_ms);
}

void kl_fetcher_partition_complete(struct kl_fetcher *fetcher,
                                   struct kl_fetcher_partition *followed, enum kl_status status,
                                   const struct kl_error *error)
{
    if (status == KL_OK || status == KL_CANCELLED) {
        followed->backoff_ms = 0;
        kl_fetcher_partition_mark_changed(fetcher, followed);
    } else {
        kl_fetcher_partition_back_off(fetcher, followed, error->message);
    }
}

struct kl_fetcher_step *kl_fetcher_step_begin(struct kl_fetcher *fetcher,
                                              struct kl_fetcher_partition *followed,
                                              bool is_awaited)
{
    struct kl_fetcher_step *step = KL_NEW(struct kl_fetcher_step);
    step->fetcher = fetcher;
    step->partition = followed->partition;
    step->from = followed->sent;
    kl_partition_retain(step->partition);
    step->round = is_awaited ? fetcher->round : NO_ROUND;
    fetcher->pending_steps++;
    fetcher->awaited_steps += is_awaited;
    followed->step = step;
    kl_fetcher_partition_mark_changed(fetcher, followed);
    return step;
}

void kl_fetcher_step_end(struct kl_fetcher_step *step)
{
    struct kl_fetcher *fetcher = step->fetcher;
    const struct kl_fetcher_partition_key key = { step->partition->topic_id,
                                                  step->partition->index };
    struct kl_fetcher_partition *followed = kl_map_get(&fetcher->followed, KL_BYTES_OF(key));
    if (followed && followed->step == step) {
        followed->step = NULL;
        const bool is_current =
            followed->partition && followed->leader_epoch == step->from.leader_epoch;
        kl_fetcher_partition_complete(fetcher, followed, is_current ? step->status : KL_CANCELLED,
                                      &step->error);
    }
    if (step->reply) {
        kl_reply_release(step->reply);
    }
    const uint64_t round = step->round;
    kl_partition_release(step->partition);
    free(step);
    kl_fetcher_on_step_done(fetcher, round);
}

static void on_job_done(struct kl_job *job)
{
    kl_fetcher_step_end(kl_fetcher_step_of(job));
}

void kl_fetcher_step_finish_with(struct kl_fetcher_step *step, void (*work)(struct kl_job *))
{
    step->job = (struct kl_job){ .work = work, .done = on_job_done };
    kl_executor_submit(kl_partition_executor(step->partition, KL_DISK_SYNCS), &step->job,
                       step->fetcher->loop);
}

static void send_request(struct kl_fetcher_step *step, struct kl_client_request request)
{
    request.timeout_ms = kl_config_long(kl_rcu_read(step->fetcher->replicas->options.config),
                                        KL_SET_REPLICA_SOCKET_TIMEOUT_MS);
    request.arg = step;
    kl_client_send(step->fetcher->client, &request);
}

static enum kl_status read_offset(const struct kl_reply *reply, struct kl_epoch_offset *found,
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
        return kl_fail(error, answer->error_code != KL_WIRE_NONE ? KL_BUSY : KL_INVALID,
                       "ListOffsets gave offset %lld and %s", (long long)answer->offset,
                       kl_wire_error_name(answer->error_code));
    }
    *found = (struct kl_epoch_offset){ answer->leader_epoch, answer->offset };
    return KL_OK;
}

static void on_list_offsets(void *arg, struct kl_reply *reply)
{
    struct kl_fetcher_step *step = arg;
    struct kl_epoch_offset found = { -1, -1 };
    step->status = read_offset(reply, &found, &step->error);
    step->on_answer(step, found);
}

void kl_fetcher_step_list_offsets(struct kl_fetcher_step *step, enum kl_list_offsets_query query,
                                  void (*on_answer)(struct kl_fetcher_step *,
                                                    struct kl_epoch_offset))
{
    step->on_answer = on_answer;
    step->list_offsets.partition = (struct kl_list_offsets_request_partition){
        .partition_index = step->partition->index,
        .current_leader_epoch = step->from.leader_epoch,
        .timestamp = query,
    };
    step->list_offsets.topic = (struct kl_list_offsets_request_topic){
        .name = step->partition->topic,
        .partitions = { .items = &step->list_offsets.partition, .count = 1 },
    };
    step->list_offsets.request = (struct kl_list_offsets_request){
        .replica_id = step->fetcher->replicas->node_id,
        .topics = { .items = &step->list_offsets.topic, .count = 1 },
    };
    const int16_t first_version = kl_list_offsets_first_version(query);
    const struct kl_client_request request = {
        .api = &kl_list_offsets_schema,
        .versions = { (int16_t)KL_MAX(first_version, MIN_LIST_OFFSETS_VERSION),
                      kl_list_offsets_schema.versions.max },
        .body = &step->list_offsets.request,
        .on_reply = on_list_offsets,
    };
    send_request(step, request);
}

static enum kl_status read_epoch_end(const struct kl_reply *reply, struct kl_epoch_offset *end,
                                     struct kl_error *error)
{
    if (reply->outcome != KL_REPLY_OK) {
        return kl_fail(error, KL_IO, "%s", reply->cause);
    }
    const struct kl_offset_for_leader_epoch_response *response = reply->body;
    if (response->topics.count != 1 || response->topics.items[0].partitions.count != 1) {
        return kl_fail(error, KL_INVALID,
                       "its answer to OffsetForLeaderEpoch is not for one partition");
    }
    const struct kl_offset_for_leader_epoch_response_partition *answer =
        response->topics.items[0].partitions.items;
    if (answer->error_code != KL_WIRE_NONE) {
        return kl_fail(error, KL_INVALID, "OffsetForLeaderEpoch gave %s",
                       kl_wire_error_name(answer->error_code));
    }
    *end = (struct kl_epoch_offset){ answer->leader_epoch, answer->end_offset };
    return KL_OK;
}

static void on_epoch_end(void *arg, struct kl_reply *reply)
{
    struct kl_fetcher_step *step = arg;
    struct kl_epoch_offset end = { -1, -1 };
    step->status = read_epoch_end(reply, &end, &step->error);
    step->on_answer(step, end);
}

void kl_fetcher_step_find_epoch_end(struct kl_fetcher_step *step, int32_t epoch,
                                    void (*on_answer)(struct kl_fetcher_step *,
                                                      struct kl_epoch_offset))
{
    step->on_answer = on_answer;
    step->epoch_end.partition = (struct kl_offset_for_leader_epoch_request_partition){
        .partition = step->partition->index,
        .current_leader_epoch = step->from.leader_epoch,
        .leader_epoch = epoch,
    };
    step->epoch_end.topic = (struct kl_offset_for_leader_epoch_request_topic){
        .topic = step->partition->topic,
        .partitions = { .items = &step->epoch_end.partition, .count = 1 },
    };
    step->epoch_end.request = (struct kl_offset_for_leader_epoch_request){
        .replica_id = step->fetcher->replicas->node_id,
        .topics = { .items = &step->epoch_end.topic, .count = 1 },
    };
    const struct kl_client_request request = {
        .api = &kl_offset_for_leader_epoch_schema,
        .versions = kl_offset_for_leader_epoch_schema.versions,
        .body = &step->epoch_end.request,
        .on_reply = on_epoch_end,
    };
    send_request(step, request);
}
