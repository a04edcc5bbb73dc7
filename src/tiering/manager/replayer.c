/* Decides which partitions of __remote_log_metadata are read, and applies their records. */
#include "manager/replayer.h"

#include <inttypes.h>

#include "klamm/base/clock.h"
#include "klamm/metrics/metrics.h"
#include "klamm/record/reader.h"
#include "manager/replay_source.h"

#define CREATION_RETRY_MS 1000

KL_METRIC(skipped, "klamm_tiered_metadata_records_skipped_total", KL_COUNTER,
          .help = "Records of __remote_log_metadata that were malformed or of an unknown type.");

struct kl_replayer {
    struct kl_tiering *tiering;
    struct kl_uuid topic_id;
    KL_VEC(struct kl_replay_source *) sources; /* By index. Empty while there is no topic. */
    struct kl_map fetchers;                    /* By broker id. */
    struct kl_timer poll_timer;
    struct kl_timer sweep_timer;
    bool is_creating_topic;
};

static bool is_swept(const struct kl_replay_source *source)
{
    return source->leader_id == source->tiering->node_id;
}

void kl_replay_source_release(struct kl_replay_source *source)
{
    if (--source->ref_count == 0) {
        free(source);
    }
}

static void move_to(struct kl_replay_source *source, int64_t position)
{
    source->position = position;
    source->generation++;
    source->is_caught_up = false;
    source->is_out_of_range = false;
    kl_replayer_poll_in(source->tiering->replayer, 0);
}

static struct kl_replay_source *source_of(const struct kl_replayer *replayer,
                                          struct kl_tiered_key key)
{
    const int32_t count = (int32_t)replayer->sources.count;
    return count > 0 ? replayer->sources
                           .items[kl_remote_metadata_partition(key.topic_id, key.index, count)]
                     : NULL;
}

static void attach(struct kl_tiered_partition *partition, struct kl_replay_source *source)
{
    partition->source = source;
    kl_list_push_back(&source->partitions, &partition->source_link);
}

void kl_replayer_add(struct kl_tiered_partition *partition)
{
    struct kl_replayer *replayer = partition->tiering->replayer;
    struct kl_replay_source *source = source_of(replayer, partition->key);
    if (source) {
        attach(partition, source);
        move_to(source, 0);
    }
    kl_replayer_poll_in(replayer, 0);
}

void kl_replayer_catch_up(struct kl_tiered_partition *partition)
{
    if (partition->source && partition->source->is_caught_up) {
        move_to(partition->source, partition->source->position);
    }
}

bool kl_replayer_is_caught_up(const struct kl_tiered_partition *partition)
{
    return !partition->source || partition->source->is_caught_up;
}

/* Completes the waits that are over. A callback may add and complete others. */
static void complete_waits(struct kl_replay_source *source)
{
    struct kl_list over;
    kl_list_init(&over);
    KL_LIST_EACH(link, &source->waits) {
        const struct kl_replay_wait *wait = KL_CONTAINER_OF(link, struct kl_replay_wait, link);
        if (wait->partition->is_dropped || wait->end_offset <= source->position) {
            kl_list_remove(link);
            kl_list_push_back(&over, link);
        }
    }
    for (struct kl_list *link; (link = kl_list_pop_front(&over)) != NULL;) {
        struct kl_replay_wait *wait = KL_CONTAINER_OF(link, struct kl_replay_wait, link);
        wait->on_done(wait);
    }
}

void kl_replayer_remove(struct kl_tiered_partition *partition)
{
    struct kl_replay_source *source = partition->source;
    if (source) {
        kl_list_remove(&partition->source_link);
        partition->source = NULL;
        complete_waits(source);
    }
}

bool kl_replayer_destination(const struct kl_tiered_partition *partition, int32_t *index,
                             int32_t *leader_id)
{
    *index = partition->source ? partition->source->index : -1;
    *leader_id = partition->source ? partition->source->leader_id : KL_NO_LEADER;
    return *leader_id != KL_NO_LEADER;
}

/* Gives each hosted partition of the source an empty index, and drops the others. */
static void reload_partitions(struct kl_tiering *tiering, const struct kl_replay_source *source)
{
    KL_VEC(struct kl_tiered_partition *) stale = { 0 };
    KL_MAP_EACH(struct kl_tiered_partition, partition, &tiering->partitions) {
        if (partition->source == source) {
            KL_VEC_PUSH(&stale, partition);
        }
    }
    KL_EACH(each, stale) {
        struct kl_tiered_partition *old = *each;
        const bool was_hosted = old->is_hosted;
        kl_tiered_partition_retain(old);
        kl_tiered_partition_drop(old);
        if (was_hosted) {
            struct kl_tiered_partition *fresh =
                kl_tiered_partition_add(tiering, old->topic, old->key, old->replica);
            kl_replayer_add(fresh);
            if (old->purge_possible_ms != 0) {
                kl_purge_fence_raise(fresh);
            }
        }
        kl_tiered_partition_release(old);
    }
    KL_VEC_FINI(&stale);
}

static void replay_after_truncation(struct kl_replay_source *source)
{
    KL_WARN(TIERING,
            KL_REMOTE_METADATA_TOPIC "-%d has lost records below offset %" PRId64
                                     ", so it is replayed from its start",
            source->index, source->last.offset + 1);
    source->last = (struct kl_epoch_offset){ -1, -1 };
    move_to(source, 0);
    reload_partitions(source->tiering, source);
}

void kl_replay_source_reposition(struct kl_replay_source *source, int64_t start_offset)
{
    if (start_offset <= source->position) {
        replay_after_truncation(source);
    }
    move_to(source, start_offset);
}

int64_t kl_replayer_last_offset(const struct kl_tiered_partition *partition)
{
    return partition->source ? partition->source->last.offset : -1;
}

void kl_replayer_await(struct kl_replay_wait *wait)
{
    struct kl_replay_source *source = wait->partition->source;
    if (source && wait->base_offset <= wait->earlier_offset) {
        replay_after_truncation(source);
    } else if (source && source->position < wait->end_offset) {
        kl_list_push_back(&source->waits, &wait->link);
        return;
    }
    wait->on_done(wait);
}

/* An unclean election may have replaced records that were applied. Such a log goes on in a later
 * epoch, so at each new epoch the last applied record is fetched again, and compared. Returns false
 * if the position has been moved. */
static bool follows_on(struct kl_replay_source *source, const struct kl_batch_header *header)
{
    const struct kl_epoch_offset last = source->last;
    if (last.offset < 0 || header->leader_epoch == last.epoch) {
        return true;
    }
    if (header->base_offset > last.offset) {
        if (!source->is_last_rechecked) {
            source->is_last_rechecked = true;
            move_to(source, last.offset);
            return false;
        }
    } else if (header->leader_epoch > last.epoch || kl_batch_last_offset(header) >= last.offset) {
        replay_after_truncation(source);
        return false;
    }
    return true;
}

/* The partition that a record is to be applied to, or NULL. */
static struct kl_tiered_partition *partition_for(struct kl_replay_source *source,
                                                 const struct kl_segment_record *record)
{
    struct kl_tiering *tiering = source->tiering;
    const struct kl_tiered_key key = { record->segment.topic_id, record->segment.partition };
    struct kl_tiered_partition *partition = kl_map_get(&tiering->partitions, KL_BYTES_OF(key));
    if (!partition && is_swept(source) && record->state == KL_SEGMENT_COPY_STARTED &&
        kl_tiering_is_retired(tiering->image, key.topic_id) &&
        source_of(tiering->replayer, key) == source) {
        partition = kl_tiered_partition_add(tiering, record->segment.topic, key, NULL);
        attach(partition, source);
    }
    return partition && partition->source == source ? partition : NULL;
}

static void apply_record(struct kl_replay_source *source, const struct kl_record *stored)
{
    struct kl_arena arena = { 0 };
    struct kl_segment_record record;
    struct kl_error error;
    const enum kl_status status = kl_segment_record_decode(stored->value, &arena, &record, &error);
    struct kl_tiered_partition *partition = status == KL_OK ? partition_for(source, &record) : NULL;
    if (partition && stored->offset >= partition->applied_end) {
        partition->applied_end = stored->offset + 1;
        pthread_mutex_lock(&source->tiering->mutex);
        kl_segment_index_apply(partition->index, &record);
        pthread_mutex_unlock(&source->tiering->mutex);
        kl_tiered_partition_update_in(partition, 0);
    } else if (status != KL_OK && status != KL_NOT_FOUND) {
        kl_metric_add(&skipped, 1);
        KL_LOG_LIMITED(TIERING, ERROR,
                       "skipping offset %" PRId64 " of " KL_REMOTE_METADATA_TOPIC "-%d: %s",
                       stored->offset, source->index, error.message);
    }
    kl_arena_fini(&arena);
}

static enum kl_status apply_batch(struct kl_replay_source *source, struct kl_bytes batch,
                                  const struct kl_batch_header *header, struct kl_error *error)
{
    if (!kl_batch_crc_matches(batch)) {
        return kl_fail(error, KL_CORRUPT, "the batch at offset %" PRId64 " has a wrong checksum",
                       header->base_offset);
    }
    struct kl_batch_reader reader;
    kl_batch_reader_init(&reader, batch, header, KL_READ_CONTENTS);
    for (struct kl_record record; !header->is_control && kl_batch_reader_next(&reader, &record);) {
        apply_record(source, &record);
    }
    const enum kl_status status = header->is_control || reader.status == KL_OK
                                      ? KL_OK
                                      : kl_fail(error, KL_CORRUPT, "%s", reader.fault);
    kl_batch_reader_fini(&reader);
    return status;
}

static void mark_loaded(struct kl_replay_source *source)
{
    const bool was_caught_up = source->is_caught_up;
    source->is_caught_up = true;
    /* Partitions join at the back. Any of them may be waiting for the source to catch up. */
    for (struct kl_list *link = source->partitions.prev; link != &source->partitions;
         link = link->prev) {
        struct kl_tiered_partition *partition =
            KL_CONTAINER_OF(link, struct kl_tiered_partition, source_link);
        if (partition->is_loaded && was_caught_up) {
            break;
        }
        pthread_mutex_lock(&source->tiering->mutex);
        partition->is_loaded = true;
        pthread_mutex_unlock(&source->tiering->mutex);
        kl_tiered_partition_update_in(partition, 0);
    }
}

enum kl_status kl_replay_source_apply(struct kl_replay_source *source, struct kl_bytes batches,
                                      int64_t high_watermark, struct kl_error *error)
{
    enum kl_status status;
    for (bool follows_last = false;;) {
        struct kl_bytes batch;
        struct kl_batch_header header;
        status = kl_batch_next(&batches, &batch, &header, error);
        if (status != KL_OK) {
            break;
        }
        /* A batch that follows another in one response is from the same log. */
        source->is_last_rechecked |= follows_last;
        if (!follows_on(source, &header)) {
            return KL_OK;
        }
        status = apply_batch(source, batch, &header, error);
        if (status != KL_OK) {
            break;
        }
        const int64_t last_offset = kl_batch_last_offset(&header);
        source->position = KL_MAX(source->position, last_offset + 1);
        follows_last = last_offset >= source->last.offset;
        if (last_offset > source->last.offset) {
            source->last = (struct kl_epoch_offset){ header.leader_epoch, last_offset };
            source->is_last_rechecked = false;
        }
    }
    if (source->position >= high_watermark) {
        mark_loaded(source);
    }
    complete_waits(source);
    return status == KL_AGAIN ? KL_OK : status;
}

static void on_topic_created(void *arg, int16_t error)
{
    (void)error; /* The cluster module logs a failure, and the next poll tries again. */
    struct kl_replayer *replayer = arg;
    replayer->is_creating_topic = false;
    kl_replayer_poll_in(replayer, CREATION_RETRY_MS);
}

static void create_topic(struct kl_replayer *replayer)
{
    const struct kl_tiering *tiering = replayer->tiering;
    struct kl_arena arena = { 0 };
    struct kl_topic_creation creation =
        kl_remote_metadata_topic(kl_tiering_config(tiering), tiering->image->brokers.count, &arena);
    creation.on_done = on_topic_created;
    creation.arg = replayer;
    replayer->is_creating_topic = true;
    kl_cluster_create_topic(tiering->options.cluster, &creation);
    kl_arena_fini(&arena);
}

static struct kl_replay_fetcher *fetcher_of(struct kl_replayer *replayer, int32_t broker_id)
{
    struct kl_replay_fetcher *fetcher = kl_map_get(&replayer->fetchers, KL_BYTES_OF(broker_id));
    if (!fetcher) {
        fetcher = KL_NEW(struct kl_replay_fetcher);
        fetcher->broker_id = broker_id;
        kl_map_put(&replayer->fetchers, KL_BYTES_OF(fetcher->broker_id), fetcher);
    }
    return fetcher;
}

static int compare_leaders(const void *a, const void *b)
{
    const int32_t left = (*(struct kl_replay_source *const *)a)->leader_id;
    const int32_t right = (*(struct kl_replay_source *const *)b)->leader_id;
    return (left > right) - (left < right);
}

static void poll_sources(struct kl_timer *timer)
{
    struct kl_replayer *replayer = KL_CONTAINER_OF(timer, struct kl_replayer, poll_timer);
    const int64_t now_ms = kl_tiering_now_ms(replayer->tiering);
    if (replayer->sources.count == 0 && replayer->tiering->partitions.count > 0 &&
        !replayer->is_creating_topic) {
        create_topic(replayer);
    }
    KL_VEC(struct kl_replay_source *) due = { 0 };
    KL_EACH(each, replayer->sources) {
        struct kl_replay_source *source = *each;
        if (source->leader_id == KL_NO_LEADER ||
            (!is_swept(source) && kl_list_is_empty(&source->partitions))) {
            continue;
        }
        if (source->retry_at_ms > now_ms) {
            kl_replayer_poll_in(replayer, source->retry_at_ms - now_ms);
        } else {
            KL_VEC_PUSH(&due, source);
        }
    }
    if (due.count > 0) {
        qsort((void *)due.items, due.count, sizeof(*due.items), compare_leaders);
    }
    for (size_t first = 0, end = 1; first < due.count; end++) {
        const int32_t leader_id = due.items[first]->leader_id;
        if (end == due.count || due.items[end]->leader_id != leader_id) {
            kl_replay_fetcher_send(fetcher_of(replayer, leader_id), &due.items[first], end - first);
            first = end;
        }
    }
    KL_VEC_FINI(&due);
}

void kl_replayer_poll_in(struct kl_replayer *replayer, int64_t delay_ms)
{
    if (!replayer->tiering->is_stopped) {
        kl_timer_start_no_later_than(&replayer->poll_timer,
                                     kl_tiering_now_ms(replayer->tiering) + delay_ms);
    }
}

/* A partition that an earlier sweep added has only the records that followed its topic's deletion,
 * so it is dropped, and added again with all of them. */
static void restart_sweep(struct kl_replay_source *source)
{
    KL_LIST_EACH(link, &source->partitions) {
        struct kl_tiered_partition *partition =
            KL_CONTAINER_OF(link, struct kl_tiered_partition, source_link);
        if (!partition->replica) {
            kl_tiered_partition_drop(partition);
        }
    }
    move_to(source, 0);
}

static void sweep(struct kl_timer *timer)
{
    const struct kl_replayer *replayer = KL_CONTAINER_OF(timer, struct kl_replayer, sweep_timer);
    KL_EACH(source, replayer->sources) {
        if ((*source)->needs_sweep && is_swept(*source)) {
            restart_sweep(*source);
        }
        (*source)->needs_sweep = false;
    }
}

void kl_replayer_request_sweep(struct kl_replayer *replayer, struct kl_tiered_key key)
{
    struct kl_replay_source *source = source_of(replayer, key);
    if (source && is_swept(source)) {
        source->needs_sweep = true;
        const int64_t interval_ms = kl_config_long(kl_tiering_config(replayer->tiering),
                                                   KL_SET_REMOTE_LOG_MANAGER_TASK_INTERVAL_MS);
        kl_timer_start_no_later_than(
            &replayer->sweep_timer,
            kl_deadline_ms(kl_tiering_now_ms(replayer->tiering), interval_ms));
    }
}

/* Discards the sources, and what was replayed from them. */
static void clear_sources(struct kl_replayer *replayer)
{
    const size_t count = replayer->sources.count;
    replayer->sources.count = 0;
    for (size_t i = 0; i < count; i++) {
        struct kl_replay_source *source = replayer->sources.items[i];
        source->generation++;
        reload_partitions(replayer->tiering, source);
        kl_replay_source_release(source);
    }
}

static void create_sources(struct kl_replayer *replayer, const struct kl_topic_image *topic)
{
    replayer->topic_id = topic->id;
    for (size_t i = 0; i < topic->partitions.count; i++) {
        struct kl_replay_source *source = KL_NEW(struct kl_replay_source);
        *source = (struct kl_replay_source){
            .tiering = replayer->tiering,
            .index = (int32_t)i,
            .leader_id = KL_NO_LEADER,
            .ref_count = 1,
            .last = { -1, -1 },
        };
        kl_list_init(&source->partitions);
        kl_list_init(&source->waits);
        KL_VEC_PUSH(&replayer->sources, source);
    }
    KL_MAP_EACH(struct kl_tiered_partition, partition, &replayer->tiering->partitions) {
        kl_replayer_add(partition);
    }
}

void kl_replayer_on_image(struct kl_replayer *replayer)
{
    const struct kl_topic_image *topic =
        kl_image_topic(replayer->tiering->image, KL_STR(KL_REMOTE_METADATA_TOPIC));
    if (replayer->sources.count > 0 && (!topic || !kl_uuid_equal(topic->id, replayer->topic_id) ||
                                        topic->partitions.count != replayer->sources.count)) {
        KL_WARN(TIERING, KL_REMOTE_METADATA_TOPIC " was deleted or given more partitions; remote "
                                                  "segments that it listed may be unreadable");
        clear_sources(replayer);
    }
    if (topic && replayer->sources.count == 0) {
        create_sources(replayer, topic);
    }
    KL_EACH(each, replayer->sources) {
        struct kl_replay_source *source = *each;
        const struct kl_partition_image *image = kl_topic_image_partition(topic, source->index);
        const int32_t leader_id = image ? image->leader : KL_NO_LEADER;
        if (leader_id != source->leader_id) {
            source->leader_id = leader_id;
            source->retry_at_ms = source->backoff_ms = 0;
            if (is_swept(source)) {
                restart_sweep(source);
            } else {
                move_to(source, source->position);
            }
        }
    }
}

struct kl_replayer *kl_replayer_new(struct kl_tiering *tiering)
{
    struct kl_replayer *replayer = KL_NEW(struct kl_replayer);
    replayer->tiering = tiering;
    kl_timer_init(&replayer->poll_timer, tiering->options.loop, poll_sources);
    kl_timer_init(&replayer->sweep_timer, tiering->options.loop, sweep);
    return replayer;
}

void kl_replayer_stop(struct kl_replayer *replayer)
{
    clear_sources(replayer);
    kl_timer_stop(&replayer->poll_timer);
    kl_timer_stop(&replayer->sweep_timer);
}

void kl_replayer_free(struct kl_replayer *replayer)
{
    KL_MAP_EACH(struct kl_replay_fetcher, fetcher, &replayer->fetchers) {
        free(fetcher);
    }
    kl_map_fini(&replayer->fetchers);
    KL_VEC_FINI(&replayer->sources);
    free(replayer);
}
