/* Runs a broker's backup rounds. Each round checks that this cluster still owns the store, and then
 * saves what is due. Every broker saves its own offsets, and the active broker with the lowest id
 * saves the metadata. */
#include "klamm/backup/saver.h"

#include <errno.h>

#include "format/folder.h"
#include "format/metadata.h"
#include "klamm/base/clock.h"
#include "klamm/base/logging.h"
#include "klamm/base/rcu.h"
#include "klamm/log/log_manager.h"
#include "klamm/metadata/features.h"
#include "klamm/metrics/metrics.h"
#include "save/lost_metadata.h"
#include "save/offsets.h"

#define MAX_ROUND_INTERVAL_MS 10000
#define RETRY_MS 1000
/* Of the metadata, and of each broker's offsets. An older backup stands in for a damaged one, and
 * for a coordinator's shard that was between two brokers when the newest ones were taken. */
#define KEPT_BACKUPS 10
/* Offsets that an unregistered broker saved are deleted at this age. */
#define FORMER_BROKER_RETENTION_MS (24 * 3600 * 1000L)

KL_METRIC(age, "klamm_backup_age_seconds", KL_GAUGE, .per_unit = KL_FROM_MS, .is_collected = true,
          .help = "How long ago this broker last saved all that was due of its backups, or else "
                  "started. Absent if backups are off.");
KL_METRIC(interval, "klamm_backup_interval_seconds", KL_GAUGE, .per_unit = KL_FROM_MS,
          .is_collected = true, .help = "klamm.backup.interval.ms. Absent if backups are off.");
KL_METRIC(failures, "klamm_backup_failures_total", KL_COUNTER,
          .help = "Rounds of backup that failed.");
KL_METRIC(foreign_owner, "klamm_objectstore_has_other_owner", KL_GAUGE,
          .help = "1 if another cluster has taken over the object store, so that this broker "
                  "writes nothing to it.");

struct kl_backup_saver {
    struct kl_backup_saver_options broker;
    struct kl_backup_folder folder;
    const char *cluster_id;
    int32_t broker_id;
    int64_t interval_ms;
    struct kl_collector *collector;
    _Atomic int64_t saved_ms;

    /* These belong to the thread. */
    struct kl_backup_cipher cipher;
    const struct kl_image *saved_image; /* NULL unless this broker saved the latest metadata. */
    int64_t offsets_due_ms;
    bool has_deleted_plan;
    bool has_checked_backups;

    pthread_t thread;
    bool has_thread;
    pthread_mutex_t mutex;
    pthread_cond_t stop_requested;
    bool is_stopping; /* Guarded by the mutex. */
};

/* Puts go on while the owner cannot be read, because they only add objects. */
static enum kl_status claim_store(struct kl_backup_saver *saver, struct kl_error *error)
{
    enum kl_status status = kl_backup_check_owner(saver->folder, saver->cluster_id, error);
    if (status == KL_NOT_FOUND) {
        status = kl_backup_set_owner(saver->folder, saver->cluster_id, error);
        /* Of brokers that put the object at once, some may fail. */
        if (status != KL_OK &&
            kl_backup_check_owner(saver->folder, saver->cluster_id, NULL) == KL_OK) {
            status = KL_OK;
        }
    }
    if (status == KL_OK && !saver->has_checked_backups) {
        const struct kl_image *image = kl_rcu_acquire(saver->broker.images);
        status = kl_backup_check_for_lost_metadata(saver->folder, saver->cluster_id, image, error);
        kl_image_release(image);
        saver->has_checked_backups = status == KL_OK;
    }
    if (status == KL_OK || status == KL_EXISTS) {
        kl_objectstore_set_read_only(saver->folder.store, status == KL_OK ? NULL : error->message);
        kl_series_set(kl_metric_series(&foreign_owner), status == KL_EXISTS);
    }
    return status;
}

/* Once a restored cluster runs, a further restore must make a new plan. */
static enum kl_status delete_plan(const struct kl_backup_saver *saver,
                                  const struct kl_backup_listing *listing, struct kl_arena *scratch,
                                  struct kl_error *error)
{
    const char *key = kl_backup_folder_key(saver->folder, KL_BACKUP_PLAN, scratch);
    return listing->has_plan ? kl_objectstore_delete(saver->folder.store, key, error) : KL_OK;
}

/* Deletes what the new backup of broker_id has made needless. listing does not include that one. */
static enum kl_status prune(const struct kl_backup_saver *saver, const struct kl_image *image,
                            int32_t broker_id, const struct kl_backup_listing *listing,
                            struct kl_arena *scratch, struct kl_error *error)
{
    const bool is_metadata = broker_id == KL_METADATA_BACKUP;
    size_t count = 1;
    KL_EACH(id, listing->backups) {
        const bool is_former_brokers = is_metadata && id->broker_id != KL_METADATA_BACKUP &&
                                       !kl_image_broker(image, id->broker_id) &&
                                       kl_wall_ms() - id->time_ms > FORMER_BROKER_RETENTION_MS;
        if (id->broker_id == broker_id ? ++count > KEPT_BACKUPS : is_former_brokers) {
            KL_TRY(kl_objectstore_delete(saver->folder.store,
                                         kl_backup_key(saver->folder, *id, scratch), error));
        }
    }
    return is_metadata ? delete_plan(saver, listing, scratch, error) : KL_OK;
}

static void forget_saved_image(struct kl_backup_saver *saver)
{
    kl_image_release(saver->saved_image);
    saver->saved_image = NULL;
}

/* Saves this broker's offsets, or the metadata if broker_id is KL_METADATA_BACKUP. */
static enum kl_status save(struct kl_backup_saver *saver, const struct kl_image *image,
                           int32_t broker_id, struct kl_arena *scratch, struct kl_error *error)
{
    struct kl_backup_listing listing;
    KL_TRY(kl_backup_list(saver->folder, scratch, &listing, error));
    if (listing.backups.count == 0 || listing.backups.items[0].broker_id != KL_METADATA_BACKUP) {
        /* If someone has deleted the metadata, the next round must save it even unchanged. */
        forget_saved_image(saver);
    }
    const struct kl_backup_header header = {
        .cluster_id = kl_str_from(saver->cluster_id),
        .broker_id = saver->broker_id,
        .time_ms = kl_wall_ms(),
    };
    /* The name must sort last even if the previous writer's clock was ahead. */
    struct kl_backup_id id = { broker_id, header.time_ms };
    KL_EACH(earlier, listing.backups) {
        if (earlier->broker_id == broker_id) {
            id.time_ms = KL_MAX(id.time_ms, earlier->time_ms + 1);
        }
    }

    struct kl_archive_writer writer;
    kl_archive_writer_init(&writer, &header);
    enum kl_status status = KL_OK;
    if (broker_id == KL_METADATA_BACKUP) {
        status = kl_backup_write_image(&writer, image, &saver->cipher, error);
    } else {
        kl_backup_write_offsets(&writer, &saver->broker);
    }
    const enum kl_status finished = kl_archive_writer_finish(&writer, error);
    status = status != KL_OK ? status : finished;
    if (status == KL_OK) {
        status = kl_objectstore_put(saver->folder.store, kl_backup_key(saver->folder, id, scratch),
                                    kl_buf_bytes(&writer.bytes), error);
    }
    kl_buf_fini(&writer.bytes);
    return status != KL_OK ? status : prune(saver, image, broker_id, &listing, scratch, error);
}

/* Kafka's brokers, and Klamm's without a store, do not list the feature. */
static bool saves_metadata(const struct kl_backup_saver *saver, const struct kl_image *image)
{
    KL_TREE_EACH(struct kl_node_image, broker, &image->brokers) {
        if (kl_broker_is_active(broker) &&
            kl_node_image_feature(broker, KL_FEATURE_TIERED_STORAGE).max_level > 0) {
            return broker->id == saver->broker_id;
        }
    }
    return false;
}

static enum kl_status save_what_is_due(struct kl_backup_saver *saver, const struct kl_image *image,
                                       int64_t started_ms, struct kl_arena *scratch,
                                       struct kl_error *error)
{
    const bool is_metadata_saver = saves_metadata(saver, image);
    if (saver->saved_image &&
        !(is_metadata_saver && kl_backup_images_match(saver->saved_image, image))) {
        forget_saved_image(saver);
    }
    if (is_metadata_saver && !saver->saved_image) {
        KL_TRY(save(saver, image, KL_METADATA_BACKUP, scratch, error));
        saver->saved_image = kl_image_retain(image);
    }
    if (started_ms >= saver->offsets_due_ms) {
        KL_TRY(save(saver, image, saver->broker_id, scratch, error));
        saver->offsets_due_ms = started_ms + saver->interval_ms;
        saver->saved_ms = started_ms;
    }
    return KL_OK;
}

/* All that a round does if backups are off. */
static enum kl_status delete_plan_once(struct kl_backup_saver *saver, struct kl_arena *scratch,
                                       struct kl_error *error)
{
    struct kl_backup_listing listing;
    if (!saver->has_deleted_plan) {
        KL_TRY(kl_backup_list(saver->folder, scratch, &listing, error));
        KL_TRY(delete_plan(saver, &listing, scratch, error));
        saver->has_deleted_plan = true;
    }
    return KL_OK;
}

static enum kl_status run_round(struct kl_backup_saver *saver, struct kl_error *error)
{
    KL_TRY(claim_store(saver, error));
    struct kl_arena scratch = { 0 };
    /* Taken first, so that the backup holds every change from before this time. */
    const int64_t started_ms = kl_monotonic_ms();
    const struct kl_image *image = kl_rcu_acquire(saver->broker.images);
    const enum kl_status status = saver->interval_ms > 0
                                      ? save_what_is_due(saver, image, started_ms, &scratch, error)
                                      : delete_plan_once(saver, &scratch, error);
    kl_image_release(image);
    kl_arena_fini(&scratch);
    return status;
}

/* Returns false if the saver is stopping. */
static bool sleep_until(struct kl_backup_saver *saver, int64_t deadline_ms)
{
    const struct timespec deadline = { deadline_ms / 1000, deadline_ms % 1000 * 1000000 };
    pthread_mutex_lock(&saver->mutex);
    while (!saver->is_stopping &&
           pthread_cond_timedwait(&saver->stop_requested, &saver->mutex, &deadline) != ETIMEDOUT) {
    }
    const bool goes_on = !saver->is_stopping;
    pthread_mutex_unlock(&saver->mutex);
    return goes_on;
}

static void *run(void *arg)
{
    struct kl_backup_saver *saver = arg;
    pthread_setname_np(pthread_self(), "backup");
    enum kl_status previous = KL_OK;
    for (int64_t next_ms = 0; sleep_until(saver, next_ms);) {
        struct kl_error error;
        const enum kl_status status = run_round(saver, &error);
        if (status == KL_CANCELLED) {
            break;
        }
        kl_metric_add(&failures, status != KL_OK);
        if (status != previous && status == KL_OK) {
            KL_INFO(TIERING, "backups work again");
        } else if (status != previous) {
            kl_logger_write(KL_LOGGER_TIERING, status == KL_EXISTS ? KL_LEVEL_ERROR : KL_LEVEL_WARN,
                            NULL, "cannot save a backup: %s", error.message);
        }
        previous = status;
        next_ms = kl_monotonic_ms() + (status == KL_OK ? MAX_ROUND_INTERVAL_MS : RETRY_MS);
        if (status == KL_OK && saver->interval_ms > 0) {
            next_ms = KL_MIN(next_ms, saver->offsets_due_ms);
        }
    }
    return NULL;
}

static void collect(void *arg, struct kl_scrape *scrape)
{
    const struct kl_backup_saver *saver = arg;
    if (saver->interval_ms > 0) {
        kl_scrape_emit(scrape, &age, kl_monotonic_ms() - saver->saved_ms, NULL);
        kl_scrape_emit(scrape, &interval, saver->interval_ms, NULL);
    }
}

enum kl_status kl_backup_saver_new(const struct kl_backup_saver_options *options,
                                   struct kl_backup_saver **created, struct kl_error *error)
{
    struct kl_backup_saver *saver = KL_NEW(struct kl_backup_saver);
    *saver = (struct kl_backup_saver){
        .broker = *options,
        .folder = kl_backup_folder_of(options->config, options->store),
        .cluster_id = kl_log_manager_cluster_id(options->log_manager),
        .broker_id = kl_config_node(options->config)->id,
        .interval_ms = kl_config_long(options->config, KL_SET_BACKUP_INTERVAL_MS),
        .saved_ms = kl_monotonic_ms(),
        .cipher.passphrase = kl_config_text(options->config, KL_SET_BACKUP_KEY),
    };
    kl_objectstore_set_read_only(options->store,
                                 "the store has not yet been reached to check who owns it");
    kl_backup_require_owner(saver->folder, saver->cluster_id);
    struct kl_error cause;
    if (claim_store(saver, &cause) == KL_EXISTS) {
        free(saver);
        return kl_fail(error, KL_EXISTS, "%s", cause.message);
    }
    pthread_mutex_init(&saver->mutex, NULL);
    kl_monotonic_cond_init(&saver->stop_requested);
    saver->collector = kl_collector_new(collect, saver);
    *created = saver;
    return KL_OK;
}

void kl_backup_saver_start(struct kl_backup_saver *saver)
{
    saver->has_thread = pthread_create(&saver->thread, NULL, run, saver) == 0;
    KL_ASSERT(saver->has_thread);
}

void kl_backup_saver_free(struct kl_backup_saver *saver)
{
    if (!saver) {
        return;
    }
    pthread_mutex_lock(&saver->mutex);
    saver->is_stopping = true;
    pthread_cond_signal(&saver->stop_requested);
    pthread_mutex_unlock(&saver->mutex);
    if (saver->has_thread) {
        pthread_join(saver->thread, NULL);
    }
    kl_collector_free(saver->collector);
    kl_image_release(saver->saved_image);
    pthread_cond_destroy(&saver->stop_requested);
    pthread_mutex_destroy(&saver->mutex);
    free(saver);
}
