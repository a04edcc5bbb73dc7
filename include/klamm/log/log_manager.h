/* The log directories and the logs in them, laid out as Kafka lays them out.
 *
 * A store lives through: open, identify, load, start, close, free. Identify and load may come in
 * either order. The metadata log needs only an open store.
 *
 * Once started, one thread of the store's own writes checkpoints and applies retention, flush.ms
 * and producer expiry, and another compacts and scrubs. Both may run for minutes, so neither takes
 * a worker.
 *
 * Threads: any. Functions marked "Blocks" must not run on a loop. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/slice.h"
#include "klamm/base/status.h"
#include "klamm/base/uuid.h"
#include "klamm/base/vec.h"
#include "klamm/base/workers.h"
#include "klamm/log/config.h"
#include "klamm/log/log.h"

struct kl_log_manager;

struct kl_log_manager_options {
    int32_t node_id;
    const char *const *dirs; /* log.dirs; none on a node that is only a controller. */
    size_t dir_count;
    const char *metadata_dir; /* metadata.log.dir, or NULL for the first of dirs. */
    struct kl_log_manager_config config;
    struct kl_workers *workers; /* Retained. */

    /* Called once for each directory that goes offline after kl_log_manager_open, on any thread and
     * perhaps from inside a call on one of its logs: it should only post to a loop. From then on
     * those logs answer KL_IO. May be NULL. */
    void (*on_dir_failed)(void *arg, size_t dir_index);

    /* Called, with no lock held, when retention has raised a log's start. May be NULL. */
    void (*on_start_raised)(void *arg, struct kl_log *log);

    /* Called, with no lock held, when a log has changed its directory or has proved damaged. May
     * be NULL. */
    void (*on_log_changed)(void *arg, struct kl_log *log);

    /* The id of the directory to which the metadata assigns this node's replica, or zero. Called by
     * kl_log_manager_load, on any thread. May be NULL. */
    struct kl_uuid (*assigned_directory)(void *arg, struct kl_str topic, int32_t partition);
    void *arg;
};

/* Creates and locks the directories, and reads their meta.properties and clean-shutdown markers.
 * Changes no existing file. KL_BUSY if another process has one; KL_INVALID if they belong to
 * another node or to different clusters; KL_UNSUPPORTED for ZooKeeper's. An unusable directory
 * starts offline, unless it is the metadata directory or the last one left. Blocks. */
KL_MUST_USE enum kl_status kl_log_manager_open(const struct kl_log_manager_options *options,
                                               struct kl_log_manager **manager,
                                               struct kl_error *error);

/* The cluster that the directories belong to, or NULL while all are new. Lasts as long as the
 * store. It is text because Kafka accepts any text here. */
const char *kl_log_manager_cluster_id(struct kl_log_manager *manager);

/* Durably gives each new directory its meta.properties. KL_INVALID, with nothing changed, if
 * they belong to another cluster. Harmless to repeat. Blocks. */
KL_MUST_USE enum kl_status kl_log_manager_identify(struct kl_log_manager *manager,
                                                   const char *cluster_id, struct kl_error *error);

/* Whether any partition directory was there at kl_log_manager_open. */
bool kl_log_manager_has_partitions(const struct kl_log_manager *manager);

/* The broker epoch with which every directory was cleanly shut down, or -1. It also becomes -1
 * if loading finds that records were lost. */
int64_t kl_log_manager_previous_broker_epoch(const struct kl_log_manager *manager);

/* Records in each directory which broker process last used it. */
#define KL_DIR_USAGE_FILE ".klamm_usage"

enum kl_dir_age {
    KL_DIR_CURRENT,
    KL_DIR_FROM_EARLIER_RUN, /* A copy from before that registration. */
    KL_DIR_COPIED_IN_USE,    /* A copy from after it, without a clean shutdown. */
};

/* How a directory, as it was at kl_log_manager_open, compares with a registration that named it. */
enum kl_dir_age kl_log_manager_dir_age(const struct kl_log_manager *manager, size_t dir_index,
                                       int64_t broker_epoch, struct kl_uuid incarnation_id);

/* Keeps KL_DIR_USAGE_FILE as it is until kl_log_manager_load has succeeded, so that an outdated
 * copy still looks like one if its registration is refused. Call it before
 * kl_log_manager_record_usage. */
void kl_log_manager_defer_usage(struct kl_log_manager *manager, size_t dir_index);

/* Says that a directory has appeared while another has gone missing. If it has never been used and
 * has no file system of its own, it may be the mount point of the missing disk, and new partitions
 * avoid it from now on. Call it before kl_log_manager_record_usage. */
void kl_log_manager_note_replacement(struct kl_log_manager *manager, size_t dir_index);

/* Durably notes in each directory that this process is about to replace the registration with that
 * epoch. A directory that cannot be written goes offline. Blocks. */
void kl_log_manager_record_usage(struct kl_log_manager *manager, struct kl_uuid incarnation_id,
                                 int64_t replaced_epoch);

/* Fills fingerprint, of at most 32 bytes, with a hash of the machine's boot id and of the device
 * and inode of the metadata directory's lock file. Two running processes cannot have the same one,
 * since only one holds that lock. Leaves it unchanged if the boot id cannot be read. */
void kl_log_manager_lock_fingerprint(const struct kl_log_manager *manager, uint8_t *fingerprint,
                                     size_t size);

/* Opens __cluster_metadata-0, creating it if it is missing and always verifying all of it. Files
 * and directories in it that are not a log's are left alone. It is in no checkpoint, no listing
 * and no cleanup, and may use the reserved space. The caller releases *log; kl_log_manager_close
 * closes it. At most once. Blocks. */
KL_MUST_USE enum kl_status kl_log_manager_open_metadata_log(struct kl_log_manager *manager,
                                                            const struct kl_log_config *config,
                                                            struct kl_log **log,
                                                            struct kl_error *error);

/* Loads every partition, in parallel, recovering those that need it and logging its progress.
 * A loaded log has kl_log_config_default until kl_log_configure, so nothing is cleaned up under
 * the wrong settings. A directory that cannot be read goes offline; it is an error only when none
 * is left, when a partition is not one that we can serve, or KL_CANCELLED. Of a partition in two
 * directories, the copy in the assigned one is loaded and the other is set aside as a stray; it is
 * an error if neither is assigned. Blocks. */
KL_MUST_USE enum kl_status kl_log_manager_load(struct kl_log_manager *manager,
                                               struct kl_error *error);

/* Makes a running or later kl_log_manager_load give up soon. */
void kl_log_manager_cancel_load(struct kl_log_manager *manager);

void kl_log_manager_load_progress(const struct kl_log_manager *manager, size_t *loaded,
                                  size_t *total);

/* Starts the background threads. */
void kl_log_manager_start(struct kl_log_manager *manager);

void kl_log_manager_configure(struct kl_log_manager *manager,
                              const struct kl_log_manager_config *config);

/* How many descriptors the logs keep open, at most. */
size_t kl_log_manager_max_open_files(const struct kl_log_manager *manager);

/* Stops the background threads, makes every log durable and closes it, writes the checkpoints and,
 * if the store was loaded, marks each healthy directory as cleanly shut down with broker_epoch.
 * -1 keeps the previous epoch. Logs answer KL_CLOSED afterwards. Blocks. */
KL_MUST_USE enum kl_status kl_log_manager_close(struct kl_log_manager *manager,
                                                int64_t broker_epoch, struct kl_error *error);

/* Waits for the workers and unlocks the directories. Without kl_log_manager_close, it leaves them
 * as a crash would. Every log and extent must have been released. Blocks; not on a worker. */
void kl_log_manager_free(struct kl_log_manager *manager);

/* Directories are numbered as in the options; a separate metadata directory comes last. */
struct kl_log_manager_dir {
    const char *path; /* Absolute. Lasts as long as the store. */
    struct kl_uuid
        id; /* Chosen at kl_log_manager_open for a new one; zero if it could not be read. */
    bool holds_partitions; /* It is in log.dirs. */
    bool holds_metadata;
    bool is_new;  /* It had no meta.properties at kl_log_manager_open. */
    bool is_copy; /* Its files were copied after a broker last started on them. */
    bool is_online;
    bool is_full;
    bool is_cordoned;
    int64_t total_bytes; /* Both are at most a second old once the store is started. */
    int64_t usable_bytes;
};

size_t kl_log_manager_dir_count(const struct kl_log_manager *manager);
struct kl_log_manager_dir kl_log_manager_dir(struct kl_log_manager *manager, size_t dir_index);
bool kl_log_manager_has_online_dir(const struct kl_log_manager *manager, struct kl_uuid id);

/* False for the ids below 100, which Kafka reserves for "unassigned", "lost" and the like. */
bool kl_uuid_names_directory(struct kl_uuid id);

/* Exactly one directory holds the metadata. */
static inline struct kl_log_manager_dir kl_log_manager_metadata_dir(struct kl_log_manager *manager)
{
    size_t index = 0;
    while (!kl_log_manager_dir(manager, index).holds_metadata) {
        index++;
    }
    return kl_log_manager_dir(manager, index);
}

/* A cordoned directory gets a new log only if the metadata names it, or no other can take it. */
void kl_log_manager_cordon(struct kl_log_manager *manager, size_t dir_index, bool is_cordoned);

/* The log of that name whatever its topic id, with a reference for the caller, or NULL. Takes a
 * lock that the whole store shares, so keep the log rather than finding it for each request. */
struct kl_log *kl_log_manager_find(struct kl_log_manager *manager, struct kl_str topic,
                                   int32_t partition);

struct kl_log_list {
    struct kl_log **items;
    size_t count;
};

/* Every partition's log, each with a reference. */
struct kl_log_list kl_log_manager_list(struct kl_log_manager *manager);
void kl_log_list_fini(struct kl_log_list *list);

struct kl_log_spec {
    struct kl_str topic;
    int32_t partition;
    struct kl_uuid topic_id;
    /* Where the metadata places the replica; zero, or an id that we lack, for the directory with
     * the fewest partitions. */
    struct kl_uuid dir_id;
    const struct kl_log_config *config;
    /* It is a new partition, and not a replacement for a replica on a missing disk. So it avoids a
     * directory that may be that disk's mount point. */
    bool is_new_partition;
};

/* Finds the log and configures it, or creates it, and gives the caller a reference. A log of that
 * name with another topic id is first set aside as a stray. Creation costs no fsync: the new
 * directory becomes durable with the log's first sync, or within a checkpoint interval.
 * KL_IO if the log may be in an offline directory: dir_id names one, or is unknown to us while
 * one is offline. Blocks. */
KL_MUST_USE enum kl_status kl_log_manager_create(struct kl_log_manager *manager,
                                                 const struct kl_log_spec *spec,
                                                 struct kl_log **log, struct kl_error *error);

/* Both close the log, take it out of the store and rename its directory. A deleted one is then
 * removed in the background; a stray is kept for the operator. The caller keeps its reference, and
 * extents stay readable. Harmless to repeat. Blocks. */
KL_MUST_USE enum kl_status kl_log_manager_delete(struct kl_log_manager *manager, struct kl_log *log,
                                                 struct kl_error *error);
KL_MUST_USE enum kl_status kl_log_manager_set_aside(struct kl_log_manager *manager,
                                                    struct kl_log *log, struct kl_error *error);

/* One round of each background thread's work, due or not, as of the wall-clock time now_ms. For
 * a store that is not started. kl_log_manager_compact cleans the dirtiest log that qualifies, and
 * returns false if none did. Both block. */
void kl_log_manager_maintain(struct kl_log_manager *manager, int64_t now_ms);
bool kl_log_manager_compact(struct kl_log_manager *manager, int64_t now_ms);
