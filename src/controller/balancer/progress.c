/* Keeps the latest report on each moving replica, and derives the moves' progress from them. */
#include "balancer/progress.h"

#include "klamm/metadata/records.h"

/* A speed is trusted once it has been measured for this long. */
#define MIN_MEASURED_MS 3000

static struct kl_move_progress *find(const struct kl_progress *progress,
                                     const struct kl_move_record *move)
{
    const struct kl_partition_key key = { move->topic_id, move->partition_index };
    return kl_map_get(&progress->moves, KL_BYTES_OF(key));
}

struct kl_move_progress *kl_progress_of(struct kl_progress *progress,
                                        const struct kl_move_record *move, int64_t now_ms)
{
    struct kl_move_progress *entry = find(progress, move);
    if (!entry) {
        entry = KL_NEW(struct kl_move_progress);
        entry->key = (struct kl_partition_key){ move->topic_id, move->partition_index };
        entry->advanced_ms = now_ms;
        kl_map_put(&progress->moves, KL_BYTES_OF(entry->key), entry);
    }
    return entry;
}

static void free_entry(struct kl_move_progress *entry)
{
    KL_VEC_FINI(&entry->replicas);
    free(entry);
}

void kl_progress_forget(struct kl_progress *progress, const struct kl_move_record *move)
{
    struct kl_move_progress *entry = find(progress, move);
    if (entry) {
        kl_map_remove(&progress->moves, KL_BYTES_OF(entry->key));
        free_entry(entry);
    }
}

static bool is_new_replica(const struct kl_move_record *move, int32_t broker_id)
{
    return !kl_broker_ids_contain(kl_broker_ids_of(move->old_replicas), broker_id);
}

/* If the move names no directory, the broker chooses one, so the emptiest counts. */
static int64_t free_bytes_for(const struct kl_move_record *move,
                              const struct kl_report_load_request *report)
{
    const struct kl_uuid *placed = kl_move_directory(move, report->broker_id);
    int64_t free_bytes = 0;
    KL_EACH(directory, report->directories) {
        if (!placed || kl_uuid_equal(*placed, directory->id)) {
            free_bytes = KL_MAX(free_bytes, directory->free_bytes);
        }
    }
    return free_bytes;
}

/* A broker that has restarted may have to copy again what it had, so it is measured anew. */
static struct kl_moving_replica *replica_of(struct kl_move_progress *entry,
                                            const struct kl_report_load_request *report)
{
    const struct kl_moving_replica fresh = { .broker_id = report->broker_id,
                                             .broker_epoch = report->broker_epoch,
                                             .least_lag_records = INT64_MAX };
    KL_EACH(replica, entry->replicas) {
        if (replica->broker_id == fresh.broker_id) {
            if (replica->broker_epoch != fresh.broker_epoch) {
                *replica = fresh;
            }
            return replica;
        }
    }
    KL_VEC_PUSH(&entry->replicas, fresh);
    return &entry->replicas.items[entry->replicas.count - 1];
}

/* Offsets measure a copy between brokers, because retention and compaction change the sizes. A
 * replica that has not yet heard from its leader reports no lag. */
static bool note_catching_up(struct kl_moving_replica *replica, const struct kl_move_record *move)
{
    const int64_t lag_records = replica->report.lag_records;
    if (is_new_replica(move, replica->broker_id) && lag_records > 0 &&
        lag_records < replica->least_lag_records) {
        replica->least_lag_records = lag_records;
        return true;
    }
    return false;
}

static bool note_dir_copy(struct kl_moving_replica *replica)
{
    if (replica->report.dir_copied_bytes > replica->most_dir_copied_bytes) {
        replica->most_dir_copied_bytes = replica->report.dir_copied_bytes;
        return true;
    }
    return false;
}

/* A broker copies one log at a time out of each directory. So a copy between directories that has
 * not begun counts as advancing while another on that broker does. */
void kl_progress_take_report(struct kl_progress *progress, const struct kl_image *image,
                             const struct kl_report_load_request *report, int64_t now_ms,
                             struct kl_arena *scratch)
{
    KL_VEC(struct kl_move_progress *) queued = { 0 };
    bool has_dir_copy_advanced = false;
    KL_EACH(replica, report->replicas) {
        const struct kl_move_record *move =
            kl_image_running_move(image, replica->topic_id, replica->partition_index, scratch);
        if (!move) {
            continue;
        }
        struct kl_move_progress *entry = kl_progress_of(progress, move, now_ms);
        struct kl_moving_replica *known = replica_of(entry, report);
        known->report = *replica;
        known->free_bytes = free_bytes_for(move, report);
        if (note_catching_up(known, move)) {
            entry->advanced_ms = now_ms;
        }
        if (note_dir_copy(known)) {
            entry->advanced_ms = now_ms;
            has_dir_copy_advanced = true;
        } else if (replica->dir_copied_bytes == 0) {
            KL_VEC_PUSH(&queued, entry);
        }
    }
    for (size_t i = 0; has_dir_copy_advanced && i < queued.count; i++) {
        queued.items[i]->advanced_ms = now_ms;
    }
    KL_VEC_FINI(&queued);
}

/* Returns -1 if the move copies nothing to that replica's broker now. */
static int64_t copied_to(const struct kl_moving_replica *replica, const struct kl_move_record *move)
{
    return is_new_replica(move, replica->broker_id) ? replica->report.size_bytes
                                                    : replica->report.dir_copied_bytes;
}

int64_t kl_progress_copied_bytes(const struct kl_progress *progress,
                                 const struct kl_move_record *move)
{
    const struct kl_move_progress *entry = find(progress, move);
    int64_t copied_bytes = 0;
    if (entry) {
        KL_EACH(replica, entry->replicas) {
            copied_bytes += KL_MIN(KL_MAX(copied_to(replica, move), 0), move->size_bytes);
        }
    }
    return KL_MIN(copied_bytes, move->copy_bytes);
}

int32_t kl_progress_broker_without_room(const struct kl_move_progress *entry,
                                        const struct kl_move_record *move)
{
    int64_t source_bytes = -1; /* Unless an old replica is on a broker that reports. */
    KL_EACH(replica, entry->replicas) {
        if (!is_new_replica(move, replica->broker_id)) {
            source_bytes = KL_MAX(source_bytes, replica->report.size_bytes);
        }
    }
    KL_EACH(replica, entry->replicas) {
        const int64_t copied_bytes = copied_to(replica, move);
        const int64_t needed_bytes =
            source_bytes < 0 ? replica->report.lag_bytes : source_bytes - copied_bytes;
        if (copied_bytes >= 0 && needed_bytes > replica->free_bytes) {
            return replica->broker_id;
        }
    }
    return -1;
}

static int64_t extrapolate(int64_t elapsed_ms, int64_t done, int64_t left)
{
    return (int64_t)KL_MIN((double)elapsed_ms * (double)left / (double)done,
                           (double)INT32_MAX * 1e3);
}

int64_t kl_progress_remaining_ms(struct kl_progress *progress, const struct kl_plan_record *plan,
                                 int64_t copied_bytes, int64_t now_ms)
{
    const int32_t ended_moves = plan->done_moves + plan->failed_moves;
    if (progress->plan_id != plan->plan_id) {
        progress->plan_id = plan->plan_id;
        progress->since_ms = now_ms;
        progress->since_bytes = copied_bytes;
        progress->since_moves = ended_moves;
    }
    const int64_t elapsed_ms = now_ms - progress->since_ms;
    const int64_t bytes_left = plan->total_bytes - copied_bytes;
    if (elapsed_ms < MIN_MEASURED_MS) {
        return plan->throttle_bytes_per_s > 0 && bytes_left > 0
                   ? extrapolate(1000, plan->throttle_bytes_per_s, bytes_left)
                   : -1;
    }
    if (bytes_left > 0 && copied_bytes > progress->since_bytes) {
        return extrapolate(elapsed_ms, copied_bytes - progress->since_bytes, bytes_left);
    }
    if (ended_moves > progress->since_moves) {
        return extrapolate(elapsed_ms, ended_moves - progress->since_moves,
                           plan->total_moves - ended_moves);
    }
    return -1;
}

void kl_progress_fini(struct kl_progress *progress)
{
    KL_MAP_EACH(struct kl_move_progress, entry, &progress->moves) {
        free_entry(entry);
    }
    kl_map_fini(&progress->moves);
    *progress = (struct kl_progress){ 0 };
}
