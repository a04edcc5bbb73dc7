/* Finds a group's dead-letter topic, and takes one batch of dead letters through its steps. */
#include "leader/dead_letters.h"

#include "klamm/base/backoff.h"
#include "klamm/base/clock.h"
#include "klamm/base/executors.h"
#include "klamm/base/logging.h"
#include "klamm/cluster/calls.h"
#include "klamm/config/config.h"
#include "klamm/coordinator/broker_clients.h"
#include "klamm/metadata/image.h"
#include "klamm/metrics/metrics.h"
#include "klamm/protocol/messages/produce.h"
#include "leader/dead_letter_batch.h"
#include "leader/partition.h"

#define ENABLE_CONFIG "errors.deadletterqueue.group.enable"

#define MAX_LETTERS_PER_BATCH 1024
#define READ_BYTES (256 * KL_KIB)
#define PRODUCE_TIMEOUT_MS 10000
#define FIRST_BACKOFF_MS 100
#define MAX_BACKOFF_MS 5000

KL_METRIC(written, "klamm_share_dead_letters_total", KL_COUNTER,
          .help = "Records that were written to dead-letter topics.");
KL_METRIC(failures, "klamm_share_dead_letter_failures_total", KL_COUNTER,
          .help =
              "Failed attempts to write to a dead-letter topic. They are retried, and hold back "
              "the share group's start offset meanwhile.");

struct write {
    struct kl_leader_partition *partition;
    struct kl_arena arena;
    struct kl_dead_letter_source source;
    struct kl_job job;
    struct kl_dead_letter_batch batch;
    enum kl_status status;
    struct kl_error error;
    struct kl_produce_request request;
};

struct destination {
    struct kl_str topic;
    int32_t index;
    int32_t leader_id;
};

static void back_off(struct kl_leader_partition *partition, const char *cause, struct kl_str detail)
{
    struct kl_dead_letters *letters = &partition->dead_letters;
    if (partition->stage == KL_LEADER_PARTITION_CLOSED) {
        return;
    }
    kl_metric_add(&failures, 1);
    KL_LOG_LIMITED(
        SHARE, WARN,
        "share group %.*s keeps the dead letters of %.*s-%d until they can be written to "
        "%.*s: %s%s%.*s",
        KL_STR_ARG(partition->group->id), KL_STR_ARG(kl_partition_topic(partition->replica)),
        partition->id.index, KL_STR_ARG(kl_leader_group_config(partition->group).dead_letter_topic),
        cause, detail.size > 0 ? ": " : "", KL_STR_ARG(detail));
    kl_timer_start(&letters->retry_timer,
                   kl_backoff_next_ms(&letters->backoff_ms, FIRST_BACKOFF_MS, MAX_BACKOFF_MS));
}

static void end_write(struct write *write)
{
    struct kl_leader_partition *partition = write->partition;
    partition->dead_letters.is_writing = false;
    kl_buf_fini(&write->batch.bytes);
    kl_arena_fini(&write->arena);
    free(write);
    kl_leader_partition_schedule_update(partition);
    kl_leader_partition_release(partition);
}

static void fail_write(struct write *write, const char *cause, struct kl_str detail)
{
    back_off(write->partition, cause, detail);
    end_write(write);
}

static void create_topic(const struct kl_leader_group *group, struct kl_str name)
{
    static const struct kl_topic_setting settings[] = {
        { ENABLE_CONFIG, "true" },
        { "message.timestamp.type", "CreateTime" },
    };
    const struct kl_topic_creation creation = {
        .name = name,
        .partition_count = -1,
        .replication_factor = -1,
        .settings = settings,
        .setting_count = KL_COUNT_OF(settings),
    };
    kl_cluster_create_topic(group->manager->options.host.cluster, &creation);
}

/* Returns NULL, or why there is no destination now. The prefix and the topic's own config keep
 * whoever may configure a group from writing to any topic with the broker's rights. */
static const char *find_destination(const struct kl_leader_partition *partition, struct kl_str name,
                                    struct destination *destination)
{
    const struct kl_config *config = kl_leader_group_broker_config(partition->group);
    const struct kl_image *image = kl_leader_group_image(partition->group);
    const struct kl_topic_image *topic = kl_image_topic(image, name);
    const char *prefix = kl_config_text(config, KL_SET_ERRORS_DEADLETTERQUEUE_TOPIC_NAME_PREFIX);
    if (!kl_str_starts_with(name, kl_str_from(prefix)) || kl_str_starts_with(name, KL_STR("__"))) {
        return "its name must start with errors.deadletterqueue.topic.name.prefix, and not with __";
    }
    if (!topic && kl_config_bool(config, KL_SET_ERRORS_DEADLETTERQUEUE_AUTO_CREATE_TOPICS_ENABLE)) {
        create_topic(partition->group, name);
        return "the topic is being created";
    }
    if (!topic || topic->partitions.count == 0) {
        return "the topic does not exist";
    }
    const struct kl_str is_enabled = kl_config_image_get(
        kl_image_config(image, KL_IMAGE_TOPIC_CONFIG, name), KL_STR(ENABLE_CONFIG));
    if (!kl_str_is_nocase(kl_str_trim(is_enabled), "true")) {
        return "the topic lacks " ENABLE_CONFIG "=true";
    }
    const int32_t index = (int32_t)((size_t)partition->id.index % topic->partitions.count);
    const struct kl_partition_image *target = kl_topic_image_partition(topic, index);
    if (!target || target->leader == KL_NO_LEADER) {
        return "its partition has no leader";
    }
    *destination = (struct destination){ name, index, target->leader };
    return NULL;
}

static void archive(struct write *write)
{
    struct kl_leader_partition *partition = write->partition;
    struct kl_dead_letters *letters = &partition->dead_letters;
    /* Records between these ranges may have become Archiving since the write began. */
    KL_EACH(range, write->source.ranges) {
        if (range->first_offset <= write->batch.last_offset) {
            kl_share_partition_finish_archiving(
                &partition->state, range->first_offset,
                KL_MIN(range->last_offset, write->batch.last_offset));
        }
    }
    kl_metric_add(&written, (int64_t)write->batch.count);
    letters->backoff_ms = 0;
    letters->max_count = KL_MIN(letters->max_count + 1, MAX_LETTERS_PER_BATCH);
}

static void on_produced(void *arg, struct kl_reply *reply)
{
    struct write *write = arg;
    const struct kl_produce_response *response = reply->body;
    if (reply->outcome != KL_REPLY_OK) {
        fail_write(write, reply->cause, KL_STR_NULL);
        return;
    }
    if (response->responses.count != 1 ||
        response->responses.items[0].partition_responses.count != 1) {
        fail_write(write, "the response does not match the request", KL_STR_NULL);
        return;
    }
    const struct kl_produce_response_partition *result =
        response->responses.items[0].partition_responses.items;
    const bool is_too_large = result->error_code == KL_WIRE_MESSAGE_TOO_LARGE ||
                              result->error_code == KL_WIRE_RECORD_LIST_TOO_LARGE;
    if (result->error_code == KL_WIRE_NONE) {
        archive(write);
    } else if (is_too_large && write->batch.count > 1) {
        write->partition->dead_letters.max_count = write->batch.count / 2;
    } else {
        back_off(write->partition, kl_wire_error_name(result->error_code), result->error_message);
    }
    end_write(write);
}

static void produce(struct write *write, struct kl_client *client,
                    const struct destination *destination)
{
    write->request = kl_produce_request_defaults;
    write->request.acks = -1;
    write->request.timeout_ms = PRODUCE_TIMEOUT_MS;
    struct kl_produce_request_topic *topic =
        kl_produce_request_topic_push(&write->arena, &write->request.topic_data);
    topic->name = kl_arena_str(&write->arena, destination->topic);
    struct kl_produce_request_partition *target =
        kl_produce_request_partition_push(&write->arena, &topic->partition_data);
    target->index = destination->index;
    target->records.bytes = kl_buf_bytes(&write->batch.bytes);

    const struct kl_client_request request = {
        .api = &kl_produce_schema,
        .versions = { 9, 12 },
        .body = &write->request,
        .timeout_ms = 2 * (int64_t)PRODUCE_TIMEOUT_MS,
        .on_reply = on_produced,
        .arg = write,
    };
    kl_client_send(client, &request);
}

static void on_built(struct kl_job *job)
{
    struct write *write = KL_CONTAINER_OF(job, struct write, job);
    const struct kl_leader_partition *partition = write->partition;
    if (partition->stage == KL_LEADER_PARTITION_CLOSED) {
        end_write(write);
        return;
    }
    struct destination destination;
    const char *fault =
        write->status != KL_OK
            ? write->error.message
            : find_destination(partition,
                               kl_leader_group_config(partition->group).dead_letter_topic,
                               &destination);
    struct kl_client *client =
        fault ? NULL
              : kl_broker_clients_get(partition->group->manager->dead_letter_clients,
                                      destination.leader_id);
    if (client) {
        produce(write, client, &destination);
    } else {
        fail_write(write, fault ? fault : "its leader's address is unknown", KL_STR_NULL);
    }
}

static void build(struct kl_job *job)
{
    struct write *write = KL_CONTAINER_OF(job, struct write, job);
    write->status = kl_dead_letter_batch_build(&write->source, &write->batch, &write->error);
}

static void start_building(struct write *write)
{
    const struct kl_leader_group *group = write->partition->group;
    write->job = (struct kl_job){ .work = build, .done = on_built };
    kl_executors_submit(group->manager->options.executors, KL_WORK_DECOMPRESSION, &write->job,
                        group->loop);
}

static void on_originals_read(void *arg, const struct kl_partition_batches *result)
{
    struct write *write = arg;
    if (result->error != KL_WIRE_NONE || write->partition->stage == KL_LEADER_PARTITION_CLOSED ||
        result->next_offset <= write->source.ranges.items[0].first_offset) {
        fail_write(write, "the original records cannot be read",
                   kl_str_from(kl_wire_error_name(result->error)));
        return;
    }
    write->source.batches = kl_arena_bytes(&write->arena, result->batches);
    write->source.end_offset = result->next_offset;
    start_building(write);
}

static void begin_write(struct kl_leader_partition *partition, bool copies_records)
{
    struct write *write = KL_NEW(struct write);
    write->partition = partition;
    write->source = (struct kl_dead_letter_source){
        .group_id = partition->group->id,
        .topic = kl_partition_topic(partition->replica),
        .partition = partition->id.index,
        .max_count = partition->dead_letters.max_count,
        .batches = KL_BYTES_EMPTY,
        .end_offset = INT64_MAX,
        .timestamp = kl_wall_ms(),
    };
    struct kl_share_ranges *ranges = &write->source.ranges;
    const size_t max_ranges = KL_MIN(partition->state.ranges.count, write->source.max_count);
    ranges->items = KL_ARENA_ARRAY(&write->arena, struct kl_share_range, max_ranges);
    KL_EACH(range, partition->state.ranges) {
        if (kl_share_range_awaits_dead_letters(range) && ranges->count < max_ranges) {
            ranges->items[ranges->count++] = *range;
        }
    }
    partition->dead_letters.is_writing = true;
    kl_leader_partition_retain(partition);

    const int64_t first_offset = ranges->items[0].first_offset;
    const int64_t log_start_offset = kl_partition_state(partition->replica).log_start_offset;
    if (copies_records && first_offset >= log_start_offset) {
        kl_partition_read(partition->replica, first_offset,
                          ranges->items[ranges->count - 1].last_offset + 1, READ_BYTES,
                          on_originals_read, write);
        return;
    }
    if (copies_records) {
        /* These originals have been deleted, but their dead letters still name them. */
        write->source.end_offset = log_start_offset;
    }
    start_building(write);
}

static bool has_letters(const struct kl_share_partition *state)
{
    KL_EACH(range, state->ranges) {
        if (kl_share_range_awaits_dead_letters(range)) {
            return true;
        }
    }
    return false;
}

void kl_dead_letters_start(struct kl_leader_partition *partition)
{
    const struct kl_dead_letters *letters = &partition->dead_letters;
    if (letters->is_writing || kl_timer_is_active(&letters->retry_timer) ||
        !has_letters(&partition->state)) {
        return;
    }
    const struct kl_share_config config = kl_leader_group_config(partition->group);
    if (config.dead_letter_topic.size == 0) {
        /* Removing the group's dead-letter topic is how an operator gives these records up. */
        kl_share_partition_finish_archiving(&partition->state, 0, INT64_MAX);
        kl_leader_partition_schedule_update(partition);
        return;
    }
    struct destination destination;
    const char *fault = find_destination(partition, config.dead_letter_topic, &destination);
    if (fault) {
        back_off(partition, fault, KL_STR_NULL);
    } else {
        begin_write(partition, config.copies_dead_letters);
    }
}

static void on_retry_timer(struct kl_timer *timer)
{
    kl_leader_partition_schedule_update(
        KL_CONTAINER_OF(timer, struct kl_leader_partition, dead_letters.retry_timer));
}

void kl_dead_letters_init(struct kl_dead_letters *letters, struct kl_loop *loop)
{
    *letters = (struct kl_dead_letters){ .max_count = MAX_LETTERS_PER_BATCH };
    kl_timer_init(&letters->retry_timer, loop, on_retry_timer);
}

void kl_dead_letters_stop(struct kl_dead_letters *letters)
{
    kl_timer_stop(&letters->retry_timer);
}
