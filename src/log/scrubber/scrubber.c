/* Schedules and throttles the background verification of stored batches. */
#include "scrubber/scrubber.h"

#include "klamm/base/clock.h"
#include "klamm/log/read.h"
#include "klamm/log/stored_batch.h"
#include "manager/manager.h"
#include "partition/log.h"
#include "partition/verify.h"
#include "scrubber/checkpoint.h"

/* The interval between steps of a pass. Each step reads one second's quota of bytes. */
#define STEP_MS 1000
#define MAX_PAUSE_MS 60000

/* How much to verify after a suspect offset. A follower rejects a whole fetch response for one
 * corrupt batch, and few fetches are larger than this. */
#define SUSPECT_BYTES (10 * KL_MIB)

/* Each segment counts as at least this many bytes, so that many small segments cannot make a step
 * long. */
#define MIN_CHARGE_BYTES ((int64_t)(16 * KL_KIB))

/* Progress is saved once the scrubber has read this many times the size of the checkpoint file. */
#define READ_BYTES_PER_SAVED_BYTE 32

/* Repeats the suspect read, and verifies its checksums. Most requests find no damage, so this
 * avoids scanning a whole segment. */
static bool read_finds_damage(struct kl_log *log, int64_t offset)
{
    const struct kl_read_request read = {
        .offset = offset, .max_bytes = SUSPECT_BYTES, .at_least_one = true, .may_block = true
    };
    struct kl_buf bytes = { 0 };
    struct kl_read_result result;
    const enum kl_status status = kl_log_read_into(log, &read, &bytes, &result, NULL);
    struct kl_bytes rest = kl_buf_bytes(&bytes);
    struct kl_bytes batch;
    struct kl_stored_batch parsed;
    bool is_bad = status == KL_CORRUPT;
    while (!is_bad && rest.size > 0) {
        is_bad = kl_stored_batch_next(&rest, &batch, &parsed) != KL_OK ||
                 !kl_stored_batch_checksum_matches(&parsed, batch.data);
    }
    kl_read_result_fini(&result);
    kl_buf_fini(&bytes);
    return is_bad;
}

static void save_progress(struct kl_scrubber *scrubber)
{
    scrubber->saved_size = kl_scrub_checkpoint_save(scrubber->dir, scrubber->began_ms);
    scrubber->saved_began_ms = scrubber->began_ms;
    scrubber->saved_ms = kl_monotonic_ms();
    scrubber->unsaved_bytes = 0;
}

/* Handles the offsets from kl_log_request_scrub. An offset with confirmed damage stays recorded, so
 * that a consumer that keeps retrying it does not run the scrubber each time. */
static void verify_requested(struct kl_scrubber *scrubber)
{
    struct kl_log_list logs =
        kl_log_manager_list_dir(kl_log_dir_manager(scrubber->dir), scrubber->dir);
    KL_EACH(item, logs) {
        struct kl_log *log = *item;
        const int64_t offset = kl_log_suspect_offset(log);
        if (offset < 0) {
            continue;
        }
        if (!kl_log_try_claim(log, scrubber->dir)) {
            atomic_store(&scrubber->has_requests, true);
            continue;
        }
        if (read_finds_damage(log, offset)) {
            /* Save now, because the checkpoint may still say that this segment was recently
             * verified as valid. */
            if (kl_log_verify_segment(log, offset, true, INT64_MAX) >= 0) {
                save_progress(scrubber);
            }
        } else {
            kl_log_clear_suspect_offset(log, offset);
        }
        kl_log_unclaim(log);
    }
    kl_log_list_fini(&logs);
}

static void run_step(struct kl_scrubber *scrubber, const struct kl_log_manager_config *config)
{
    if (!scrubber->logs.items) {
        scrubber->logs = kl_log_manager_list_dir(kl_log_dir_manager(scrubber->dir), scrubber->dir);
        scrubber->next_log = 0;
        scrubber->began_ms = scrubber->began_ms > 0 ? scrubber->began_ms : kl_wall_ms();
    }
    const int64_t before_ms = kl_wall_ms() - config->scrub_interval_ms;
    int64_t budget =
        KL_MAX(config->scrub_max_bytes_per_second /
                   (int64_t)kl_log_manager_partition_dir_count(kl_log_dir_manager(scrubber->dir)),
               1);
    while (budget > 0 && !kl_log_manager_is_stopping(kl_log_dir_manager(scrubber->dir))) {
        if (scrubber->next_log == scrubber->logs.count) {
            kl_log_list_fini(&scrubber->logs);
            scrubber->began_ms = 0;
            return;
        }
        struct kl_log *log = scrubber->logs.items[scrubber->next_log];
        const int64_t offset = scrubber->next_offset = kl_log_next_unverified_segment(
            log, scrubber->next_offset, before_ms, KL_MIN(before_ms, scrubber->began_ms));
        /* A log that is being compacted or moved is left for the next pass. */
        int64_t bytes = -1;
        if (offset >= 0 && kl_log_try_claim(log, scrubber->dir)) {
            bytes = kl_log_verify_segment(log, offset, false, budget);
            kl_log_unclaim(log);
        }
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
    return config->scrub_max_bytes_per_second > 0 ? scrubber->ran_ms + KL_MAX(pause_ms, STEP_MS)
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
        scrubber->began_ms = scrubber->saved_began_ms = kl_scrub_checkpoint_load(scrubber->dir);
        scrubber->is_loaded = true;
    }
    if (atomic_exchange(&scrubber->has_requests, false)) {
        verify_requested(scrubber);
    }
    const struct kl_log_manager_config config =
        kl_log_manager_current_config(kl_log_dir_manager(scrubber->dir));
    if (kl_monotonic_ms() >= due_ms(scrubber, &config)) {
        scrubber->ran_ms = kl_monotonic_ms();
        run_step(scrubber, &config);
        if (should_save(scrubber, &config)) {
            save_progress(scrubber);
        }
    }
    return atomic_load(&scrubber->has_requests) ? kl_monotonic_ms() + KL_CLAIM_RETRY_MS
                                                : due_ms(scrubber, &config);
}

void kl_scrubber_fini(struct kl_scrubber *scrubber)
{
    if (scrubber->unsaved_bytes > 0) {
        save_progress(scrubber);
    }
    kl_log_list_fini(&scrubber->logs);
}
