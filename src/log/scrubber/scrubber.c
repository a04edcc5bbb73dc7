#include "scrubber/scrubber.h"

#include "klamm/base/clock.h"
#include "klamm/base/logging.h"
#include "klamm/log/read.h"
#include "klamm/metrics/metrics.h"
#include "partition/index_repair.h"
#include "scrubber/checkpoint.h"

/* A turn reads one second's worth of bytes. */
#define TURN_MS 1000
#define MAX_PAUSE_MS 60000

/* A follower refuses a whole fetch for one batch in it. Few fetch more than this at a time. */
#define SUSPECT_BYTES (10 * KL_MIB)

/* So that many small segments cannot make a turn long. */
#define MIN_CHARGE_BYTES ((int64_t)(16 * KL_KIB))

/* Progress is saved once the scrub has read this many times as much as saving writes. */
#define READ_BYTES_PER_SAVED_BYTE 32

KL_METRIC(scrubbed_bytes, "klamm_log_scrubbed_bytes_total", KL_COUNTER,
          .help = "Bytes of stored records whose checksums were verified in the background.");
KL_METRIC(damaged_segments, "klamm_log_damaged_segments_total", KL_COUNTER,
          .help = "Segments that were found damaged while the broker ran.");

void kl_log_request_scrub(struct kl_log *log, int64_t offset)
{
    if (!log->is_metadata && atomic_exchange(&log->suspect_offset, offset) != offset) {
        atomic_store(&log->store->has_suspects, true);
        kl_log_manager_wake(log->store);
    }
}

int64_t kl_log_first_damaged_offset(struct kl_log *log)
{
    int64_t base_offset = -1;
    pthread_mutex_lock(&log->mutex);
    for (size_t i = 0; log->had_unsound_segment && base_offset < 0 && i < log->segments.count;
         i++) {
        base_offset = log->segments.items[i]->is_unsound ? log->segments.items[i]->base_offset : -1;
    }
    pthread_mutex_unlock(&log->mutex);
    return base_offset;
}

/* A stretch of one segment, as it was when the scan began. */
struct stretch {
    struct kl_log *log;
    int64_t base_offset;
    int64_t size;
    uint64_t truncation_count;
    struct kl_scanner scanner;
};

static enum kl_status open_stretch(struct stretch *stretch, int64_t offset, bool from_start,
                                   struct kl_error *error)
{
    struct kl_log *log = stretch->log;
    pthread_mutex_lock(&log->layout_mutex);
    pthread_mutex_lock(&log->mutex);
    const struct kl_segment *segment = log->segments.items[kl_log_segment_index(log, offset)];
    const int64_t position = from_start ? 0 : segment->scrubbed_position;
    stretch->base_offset = segment->base_offset;
    stretch->size = segment->size;
    stretch->truncation_count = log->truncation_count;
    enum kl_status status = segment->is_unsound ? KL_CANCELLED : kl_log_check_usable(log, error);
    pthread_mutex_unlock(&log->mutex);
    if (status == KL_OK) {
        status = kl_segment_scan(log, segment, position, &stretch->scanner, error);
    }
    pthread_mutex_unlock(&log->layout_mutex);
    return status;
}

/* KL_NOT_FOUND at the segment's end. */
static enum kl_status scan(struct stretch *stretch, int64_t max_bytes, struct kl_error *error)
{
    struct kl_scanner *scanner = &stretch->scanner;
    const int64_t from = scanner->position;
    scanner->size = KL_MIN(scanner->size, stretch->size);
    struct kl_stored_batch frame;
    enum kl_status status = KL_OK;
    while (status == KL_OK && scanner->position - from < max_bytes &&
           !atomic_load(&stretch->log->store->is_stopping)) {
        status = kl_scanner_next(scanner, &frame, error);
    }
    if (status == KL_NOT_FOUND && scanner->size < stretch->size) {
        return kl_fail(error, KL_CORRUPT, "%s is damaged at position %lld: the file ends early",
                       scanner->file.path, (long long)scanner->position);
    }
    return status;
}

/* KL_CANCELLED if the segment has been cut or deleted, since that can look like damage. */
static enum kl_status record_verdict(const struct stretch *stretch, enum kl_status status)
{
    struct kl_log *log = stretch->log;
    pthread_mutex_lock(&log->mutex);
    struct kl_segment *segment = kl_log_find_segment(log, stretch->base_offset);
    if (!segment || log->truncation_count != stretch->truncation_count) {
        status = KL_CANCELLED;
    } else if (status == KL_CORRUPT) {
        segment->is_unsound = log->had_unsound_segment = true;
    } else if (status == KL_NOT_FOUND) {
        segment->scrubbed_position = 0;
        segment->scrubbed_ms = kl_wall_ms();
    } else {
        segment->scrubbed_position = stretch->scanner.position;
    }
    pthread_mutex_unlock(&log->mutex);
    return status;
}

/* Verifies part of the segment that holds offset. Returns the bytes read, or -1 if it cannot. */
static int64_t verify(struct kl_log *log, int64_t offset, bool from_start, int64_t max_bytes)
{
    struct stretch stretch = { .log = log };
    struct kl_error error;
    if (kl_log_dir_report(log->dir, open_stretch(&stretch, offset, from_start, &error), &error) !=
        KL_OK) {
        return -1;
    }
    const int64_t from = stretch.scanner.position;
    const enum kl_status status = record_verdict(&stretch, scan(&stretch, max_bytes, &error));
    const int64_t bytes = stretch.scanner.position - from;
    kl_scanner_close(&stretch.scanner);
    kl_metric_add(&scrubbed_bytes, bytes);
    if (status == KL_CORRUPT) {
        KL_ERROR(STORAGE, "%s", error.message);
        kl_metric_add(&damaged_segments, 1);
        if (log->store->on_log_changed) {
            log->store->on_log_changed(log->store->arg, log);
        }
    } else if (status != KL_NOT_FOUND) {
        kl_log_dir_report(log->dir, status, &error);
    }
    return bytes;
}

/* Most suspicions are groundless, and need no scan of a whole segment. */
static bool reads_badly(struct kl_log *log, int64_t offset)
{
    const struct kl_read_request read = {
        .offset = offset, .max_bytes = SUSPECT_BYTES, .at_least_one = true, .may_block = true
    };
    struct kl_buf bytes = { 0 };
    struct kl_read_result result;
    const enum kl_status status = kl_log_read_into(log, &read, &bytes, &result, NULL);
    struct kl_bytes rest = kl_buf_bytes(&bytes);
    struct kl_bytes batch;
    struct kl_stored_batch frame;
    bool is_bad = status == KL_CORRUPT;
    while (!is_bad && rest.size > 0) {
        is_bad = kl_stored_batch_next(&rest, &batch, &frame) != KL_OK ||
                 !kl_stored_batch_checksum_matches(&frame, batch.data);
    }
    kl_read_result_fini(&result);
    kl_buf_fini(&bytes);
    return is_bad;
}

static void save_progress(struct kl_scrubber *scrubber)
{
    scrubber->saved_size = kl_scrub_checkpoint_save(scrubber->store, scrubber->began_ms);
    scrubber->saved_began_ms = scrubber->began_ms;
    scrubber->saved_ms = kl_monotonic_ms();
    scrubber->unsaved_bytes = 0;
}

/* The suspect stays on record, so that a reader who keeps trying it wakes nobody. */
static void examine_suspects(struct kl_scrubber *scrubber)
{
    struct kl_log_list logs = kl_log_manager_list(scrubber->store);
    KL_EACH(item, logs) {
        struct kl_log *log = *item;
        int64_t offset = atomic_load(&log->suspect_offset);
        if (offset < 0) {
            continue;
        }
        if (reads_badly(log, offset)) {
            /* The saved progress may say that the segment was sound a short time ago. */
            if (verify(log, offset, true, INT64_MAX) >= 0) {
                save_progress(scrubber);
            }
        } else {
            atomic_compare_exchange_strong(&log->suspect_offset, &offset, -1);
        }
    }
    kl_log_list_fini(&logs);
}

/* The start of the first segment from that offset on that has been neither written since
 * written_ms nor verified since verified_ms. */
static int64_t next_due(struct kl_log *log, int64_t offset, int64_t written_ms, int64_t verified_ms)
{
    int64_t base_offset = -1;
    pthread_mutex_lock(&log->mutex);
    for (size_t i = kl_log_segment_index(log, offset); base_offset < 0 && i < log->segments.count;
         i++) {
        const struct kl_segment *segment = log->segments.items[i];
        if (!segment->is_unsound && segment->modified_ms < written_ms &&
            segment->scrubbed_ms < verified_ms) {
            base_offset = segment->base_offset;
        }
    }
    pthread_mutex_unlock(&log->mutex);
    return base_offset;
}

static void take_turn(struct kl_scrubber *scrubber, const struct kl_log_manager_config *config)
{
    if (!scrubber->logs.items) {
        scrubber->logs = kl_log_manager_list(scrubber->store);
        scrubber->next_log = 0;
        scrubber->began_ms = scrubber->began_ms > 0 ? scrubber->began_ms : kl_wall_ms();
    }
    const int64_t before_ms = kl_wall_ms() - config->scrub_interval_ms;
    int64_t budget = config->scrub_max_bytes_per_second;
    while (budget > 0 && !atomic_load(&scrubber->store->is_stopping)) {
        if (scrubber->next_log == scrubber->logs.count) {
            kl_log_list_fini(&scrubber->logs);
            scrubber->began_ms = 0;
            return;
        }
        struct kl_log *log = scrubber->logs.items[scrubber->next_log];
        const int64_t offset = scrubber->next_offset =
            next_due(log, scrubber->next_offset, before_ms, KL_MIN(before_ms, scrubber->began_ms));
        const int64_t bytes = offset < 0 ? -1 : verify(log, offset, false, budget);
        if (bytes < 0) {
            scrubber->next_log++;
            scrubber->next_offset = 0;
        } else {
            budget -= KL_MAX(bytes, MIN_CHARGE_BYTES);
            scrubber->unsaved_bytes += KL_MAX(bytes, MIN_CHARGE_BYTES);
        }
    }
}

static int64_t due_ms(const struct kl_scrubber *scrubber,
                      const struct kl_log_manager_config *config)
{
    const int64_t pause_ms =
        scrubber->began_ms > 0 ? 0 : KL_MIN(config->scrub_interval_ms, MAX_PAUSE_MS);
    return config->scrub_max_bytes_per_second > 0 ? scrubber->ran_ms + KL_MAX(pause_ms, TURN_MS)
                                                  : INT64_MAX;
}

static bool should_save(const struct kl_scrubber *scrubber,
                        const struct kl_log_manager_config *config)
{
    const bool has_pass_ended = scrubber->began_ms == 0;
    if (has_pass_ended && scrubber->saved_began_ms > 0) {
        return true;
    }
    return scrubber->unsaved_bytes > (int64_t)scrubber->saved_size * READ_BYTES_PER_SAVED_BYTE &&
           kl_monotonic_ms() >= kl_deadline_ms(scrubber->saved_ms, config->checkpoint_interval_ms);
}

int64_t kl_scrubber_run(struct kl_scrubber *scrubber)
{
    if (!scrubber->is_loaded) {
        scrubber->began_ms = scrubber->saved_began_ms = kl_scrub_checkpoint_load(scrubber->store);
        scrubber->is_loaded = true;
    }
    if (atomic_exchange(&scrubber->store->has_suspects, false)) {
        examine_suspects(scrubber);
    }
    const struct kl_log_manager_config config = kl_log_manager_current_config(scrubber->store);
    if (kl_monotonic_ms() >= due_ms(scrubber, &config)) {
        scrubber->ran_ms = kl_monotonic_ms();
        take_turn(scrubber, &config);
        if (should_save(scrubber, &config)) {
            save_progress(scrubber);
        }
    }
    return due_ms(scrubber, &config);
}

void kl_scrubber_fini(struct kl_scrubber *scrubber)
{
    if (scrubber->unsaved_bytes > 0) {
        save_progress(scrubber);
    }
    kl_log_list_fini(&scrubber->logs);
}
