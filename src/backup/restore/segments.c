/* Finds each tiered partition's segments in the store, and chooses those that form its log.
 *
 * Segments may overlap, because replicas roll at different offsets, and some may be from a branch
 * of the log that an unclean election abandoned. Of those that fit the leader's saved epochs, the
 * one with the highest leader epoch ends the log, and its epoch checkpoint says which of the others
 * belong before it. */
#include "klamm/base/executor.h"
#include "klamm/log/tiered.h"
#include "klamm/remote/read.h"
#include "restore/internal.h"

/* Each spends its time waiting for the store. */
#define READER_THREADS 32

struct search {
    struct kl_planner *planner;
    struct kl_remote_storage *storage;

    /* While listing. A segment's keys are adjacent, and so are a partition's. */
    struct kl_uuid segment_id;
    size_t object_count;
    struct kl_uuid unknown_topic_id;

    atomic_bool has_failed; /* The job that sets it also sets the next two fields. */
    enum kl_status status;
    struct kl_error error;
};

struct search_job {
    struct kl_job job;
    struct search *search;
    struct kl_planned_partition *partition;
    struct kl_found_segment *found;
};

static void add_object(void *arg, const struct kl_object_info *object)
{
    struct search *search = arg;
    const char *prefix = kl_objectstore_key_prefix(search->planner->restore->folder.store);
    struct kl_remote_segment segment;
    enum kl_remote_object kind;
    if (!kl_remote_key_parse(kl_str_from(object->key + strlen(prefix)), &segment, &kind)) {
        return;
    }
    search->object_count =
        kl_uuid_equal(segment.id, search->segment_id) ? search->object_count + 1 : 1;
    search->segment_id = segment.id;
    if (search->object_count != KL_REMOTE_OBJECT_COUNT) {
        return;
    }
    struct kl_planned_partition *partition =
        kl_planner_partition(search->planner, segment.topic_id, segment.partition);
    if (partition && partition->is_tiered) {
        segment.topic = partition->topic->name;
        KL_VEC_PUSH(&partition->segments, (struct kl_found_segment){ segment });
    } else if (!kl_uuid_equal(segment.topic_id, search->unknown_topic_id)) {
        search->unknown_topic_id = segment.topic_id;
        kl_planner_note(search->planner,
                        "The store has segments of partition %d of %.*s (topic id %s), which the "
                        "backup does not list as tiered. They are left as they are.",
                        segment.partition, KL_STR_ARG(segment.topic),
                        kl_uuid_format(segment.topic_id).text);
    }
}

/* Damage costs one segment. Any other failure ends the restore. */
static void note_failure(struct search *search, enum kl_status status, const struct kl_error *error)
{
    if (status != KL_OK && status != KL_CORRUPT && status != KL_NOT_FOUND &&
        !atomic_exchange(&search->has_failed, true)) {
        search->status = status;
        search->error = *error;
    }
}

static void read_manifest(struct kl_job *base)
{
    struct search_job *job = KL_CONTAINER_OF(base, struct search_job, job);
    struct kl_remote_segment described = job->found->segment;
    struct kl_arena scratch = { 0 };
    struct kl_error error = { 0 };
    const enum kl_status status =
        job->search->has_failed
            ? KL_CANCELLED
            : kl_remote_describe_segment(job->search->storage, &described, &scratch, &error);
    note_failure(job->search, status, &error);
    if (status == KL_OK && described.epochs.count > 0) {
        described.epochs.items = kl_memdup(described.epochs.items,
                                           described.epochs.count * sizeof(struct kl_epoch_offset));
        described.custom_metadata = KL_BYTES_NULL;
        *job->found = (struct kl_found_segment){ described, .is_readable = true };
    }
    kl_arena_fini(&scratch);
    free(job);
}

/* -1 if offset precedes the first epoch. */
static int32_t epoch_at(const struct kl_epoch_offset *starts, size_t count, int64_t offset)
{
    while (count > 0 && starts[count - 1].offset > offset) {
        count--;
    }
    return count > 0 ? starts[count - 1].epoch : -1;
}

static int32_t segment_epoch_at(const struct kl_remote_segment *segment, int64_t offset)
{
    return epoch_at(segment->epochs.items, segment->epochs.count, offset);
}

static int32_t last_epoch_of(const struct kl_found_segment *found)
{
    return segment_epoch_at(&found->segment, found->segment.end_offset);
}

/* Whether a later leader had other records at the segment's last offset, or had none there. The
 * store alone does not show that until the later leader has copied a segment. */
static bool is_abandoned(const struct kl_planned_partition *partition,
                         const struct kl_found_segment *found)
{
    const struct kl_epoch_offset *starts = partition->saved_epochs.starts.items;
    const size_t count = partition->saved_epochs.starts.count;
    const int32_t saved_epoch = epoch_at(starts, count, found->segment.end_offset);
    return saved_epoch >= 0 && last_epoch_of(found) < starts[count - 1].epoch &&
           last_epoch_of(found) != saved_epoch;
}

/* The usable segment with the highest epoch, and then the highest end offset; or NULL. */
static struct kl_found_segment *find_last(const struct kl_planned_partition *partition)
{
    struct kl_found_segment *last = NULL;
    KL_EACH(found, partition->segments) {
        if (found->is_readable && !is_abandoned(partition, found) &&
            (!last || last_epoch_of(found) > last_epoch_of(last) ||
             (last_epoch_of(found) == last_epoch_of(last) &&
              found->segment.end_offset > last->segment.end_offset))) {
            last = found;
        }
    }
    return last;
}

static enum kl_status read_state(struct kl_remote_storage *storage,
                                 const struct kl_remote_segment *segment,
                                 struct kl_planned_partition *partition,
                                 struct kl_epoch_history *history, struct kl_error *error)
{
    KL_TRY(kl_remote_read_index(storage, segment, KL_REMOTE_LEADER_EPOCHS,
                                &partition->epoch_checkpoint, error));
    KL_TRY(kl_remote_read_index(storage, segment, KL_REMOTE_PRODUCER_SNAPSHOT,
                                &partition->producer_snapshot, error));
    const struct kl_bytes snapshot = kl_buf_bytes(&partition->producer_snapshot);
    const bool is_valid =
        kl_epoch_history_parse(history, kl_buf_str(&partition->epoch_checkpoint), NULL) == KL_OK &&
        epoch_at(history->starts.items, history->starts.count, segment->end_offset) ==
            segment_epoch_at(segment, segment->end_offset) &&
        (snapshot.size == 0 ||
         kl_producer_snapshot_first_open(snapshot, segment->end_offset + 1) >= 0);
    return is_valid ? KL_OK : KL_CORRUPT;
}

/* Walks back from the last segment until there is a gap. Two logs that have the same epoch at one
 * offset are the same up to it, so one comparison shows whether a segment belongs. The listing has
 * left the segments in the order of their start offsets. */
static void mark_used(struct kl_planned_partition *partition, struct kl_found_segment *last,
                      const struct kl_epoch_history *history)
{
    const int64_t lowest = KL_MAX(partition->saved_start_offset, history->starts.items[0].offset);
    int64_t start = last->segment.start_offset;
    last->is_used = true;
    for (size_t i = partition->segments.count; i-- > 0 && start > lowest;) {
        struct kl_found_segment *found = &partition->segments.items[i];
        const struct kl_remote_segment *segment = &found->segment;
        if (found->is_readable && segment->start_offset < start &&
            segment->end_offset >= start - 1 &&
            segment_epoch_at(segment, start - 1) ==
                epoch_at(history->starts.items, history->starts.count, start - 1)) {
            found->is_used = true;
            start = segment->start_offset;
        }
    }
    partition->start_offset = KL_MAX(start, lowest);
    partition->end_offset = last->segment.end_offset + 1;
}

static void choose_segments(struct kl_job *base)
{
    struct search_job *job = KL_CONTAINER_OF(base, struct search_job, job);
    struct kl_planned_partition *partition = job->partition;
    struct kl_found_segment *last;
    while (!job->search->has_failed && (last = find_last(partition))) {
        partition->last_epoch = KL_MAX(partition->last_epoch, last_epoch_of(last));
        if (last->segment.end_offset < partition->saved_start_offset) {
            break;
        }
        struct kl_epoch_history history = { 0 };
        struct kl_error error = { 0 };
        const enum kl_status status =
            read_state(job->search->storage, &last->segment, partition, &history, &error);
        note_failure(job->search, status, &error);
        if (status == KL_OK) {
            mark_used(partition, last, &history);
        }
        kl_epoch_history_fini(&history);
        if (status == KL_OK) {
            break;
        }
        last->is_readable = false;
        kl_buf_fini(&partition->epoch_checkpoint);
        kl_buf_fini(&partition->producer_snapshot);
    }
    free(job);
}

static void submit(struct kl_executor *readers, struct search_job job)
{
    struct search_job *copy = kl_memdup(&job, sizeof(job));
    kl_executor_submit(readers, &copy->job, NULL);
}

static void note_unused(struct kl_planner *planner, const struct kl_planned_partition *partition)
{
    size_t damaged_count = 0;
    size_t unused_count = 0;
    KL_EACH(found, partition->segments) {
        damaged_count += !found->is_readable;
        unused_count += !found->is_used;
    }
    if (unused_count > 0) {
        kl_planner_note(planner,
                        "%s-%d: segments that are not part of the restored log, and are left in "
                        "the store: %zu, of which damaged: %zu.",
                        partition->topic->name.data, partition->key.index, unused_count,
                        damaged_count);
    }
    if (partition->saved_start_offset >= 0 && partition->start_offset < partition->end_offset &&
        partition->start_offset > partition->saved_start_offset) {
        kl_planner_note(planner,
                        "%s-%d: the log started at offset %lld at the last backup, but the store "
                        "has it unbroken only from offset %lld.",
                        partition->topic->name.data, partition->key.index,
                        (long long)partition->saved_start_offset,
                        (long long)partition->start_offset);
    }
}

enum kl_status kl_planner_find_segments(struct kl_planner *planner, struct kl_error *error)
{
    struct kl_objectstore *store = planner->restore->folder.store;
    struct search search = { .planner = planner };
    KL_TRY(
        kl_objectstore_list(store, kl_objectstore_key_prefix(store), add_object, &search, error));
    KL_TRY(kl_remote_storage_new(planner->restore->config, store, &search.storage, error));

    struct kl_executor *readers = kl_executor_new("restore", READER_THREADS);
    KL_EACH(partition, planner->partitions) {
        KL_EACH(found, (*partition)->segments) {
            submit(readers, (struct search_job){ { read_manifest }, &search, .found = found });
        }
    }
    kl_executor_drain(readers);
    KL_EACH(partition, planner->partitions) {
        /* Without segments, the log starts where the old one ended, so no offset is used twice. */
        (*partition)->start_offset = KL_MAX((*partition)->saved_end_offset, 0);
        (*partition)->end_offset = (*partition)->start_offset;
        submit(readers, (struct search_job){ { choose_segments }, &search, *partition });
    }
    kl_executor_free(readers);
    kl_remote_storage_free(search.storage);
    if (search.has_failed) {
        return kl_fail(error, search.status, "%s", search.error.message);
    }
    KL_EACH(partition, planner->partitions) {
        note_unused(planner, *partition);
    }
    return KL_OK;
}
