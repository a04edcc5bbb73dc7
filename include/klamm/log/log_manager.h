/* Manages the log directories and the partition logs in them, in Kafka's on-disk layout.
 *
 * The calls come in this order: open, identify, load, start, close, free. Identify and load may be
 * swapped. The metadata log can be opened as soon as the manager is open.
 *
 * A started manager runs periodic tasks: checkpoints, retention, producer id expiration,
 * compaction, moves and scrubbing. Each task of each directory runs on its own, so none waits for
 * another or for another disk.
 *
 * Threads: any. Functions marked "Blocks" must not run on an event loop. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/slice.h"
#include "klamm/base/status.h"
#include "klamm/base/uuid.h"
#include "klamm/base/vec.h"
#include "klamm/log/config.h"
#include "klamm/log/log.h"

struct kl_log_manager;

struct kl_log_manager_options {
    int32_t node_id;
    const char *const *dirs; /* log.dirs. Empty on a controller-only node. */
    size_t dir_count;
    const char *metadata_dir; /* metadata.log.dir, or NULL for the first of dirs. */
    struct kl_log_manager_config config;

    /* Called once for each directory that goes offline after kl_log_manager_open. It runs on any
     * thread, possibly inside a call on one of the directory's logs, so it should only post a
     * message to an event loop. From then on, the directory's logs return KL_IO. May be NULL. */
    void (*on_dir_failed)(void *arg, size_t dir_index);

    /* Called, with no lock held, when retention has raised a log's local start offset, or has
     * rolled the active segment of a tiered log. May be NULL. */
    void (*on_start_raised)(void *arg, struct kl_log *log);

    /* Called, with no lock held, when a log has moved to another directory or the scrubber has
     * found damage in it. May be NULL. */
    void (*on_log_changed)(void *arg, struct kl_log *log);

    /* Returns the id of the directory to which the cluster metadata assigns this node's replica
     * (KIP-858), or zero. Called by kl_log_manager_load, on any thread. May be NULL. */
    struct kl_uuid (*assigned_directory)(void *arg, struct kl_str topic, int32_t partition);
    void *arg;
};

/* Creates and locks the directories, and reads their meta.properties and clean-shutdown markers.
 * KL_BUSY if another process has locked a directory. KL_INVALID if the directories belong to
 * another node or to different clusters. KL_UNSUPPORTED if one was used in ZooKeeper mode. An
 * unusable directory starts offline, but it is an error if that is the metadata directory or the
 * last usable one. Changes no existing file, except that it deletes the .reserve file on a full
 * disk. Blocks. */
KL_MUST_USE enum kl_status kl_log_manager_open(const struct kl_log_manager_options *options,
                                               struct kl_log_manager **manager,
                                               struct kl_error *error);

/* The id of the cluster that the directories belong to, or NULL while all of them are new. Valid
 * for the lifetime of the manager. It is a string because Kafka accepts any string as a cluster
 * id. */
const char *kl_log_manager_cluster_id(struct kl_log_manager *manager);

/* Durably writes meta.properties to each new directory. KL_INVALID, with nothing changed, if a
 * directory belongs to another cluster. Idempotent. Blocks. */
KL_MUST_USE enum kl_status kl_log_manager_identify(struct kl_log_manager *manager,
                                                   const char *cluster_id, struct kl_error *error);

/* Whether any partition directory existed when the manager was opened. */
bool kl_log_manager_has_partitions(const struct kl_log_manager *manager);

/* The broker epoch in the clean-shutdown markers (KIP-966), or -1 unless all directories have the
 * same one. It also becomes -1 if loading finds that records were lost. */
int64_t kl_log_manager_previous_broker_epoch(const struct kl_log_manager *manager);

/* The file in each log directory that records which broker process last used the directory. */
#define KL_DIR_LAST_OWNER_FILE ".klamm_usage"

enum kl_dir_age {
    KL_DIR_CURRENT,
    KL_DIR_FROM_EARLIER_RUN, /* The directory is a copy that was made before the registration. */
    KL_DIR_COPIED_IN_USE,    /* A copy made after the registration, with no clean shutdown. */
};

/* Tells whether a directory, as found by kl_log_manager_open, is current or an outdated copy.
 * broker_epoch and incarnation_id are those of a broker registration that lists the directory's
 * id. */
enum kl_dir_age kl_log_manager_dir_age(const struct kl_log_manager *manager, size_t dir_index,
                                       int64_t broker_epoch, struct kl_uuid incarnation_id);

/* Delays writing the directory's KL_DIR_LAST_OWNER_FILE until kl_log_manager_load has succeeded, so
 * that an outdated copy is still recognised as outdated if the controller rejects the registration.
 * Call it before kl_log_manager_record_usage. */
void kl_log_manager_defer_usage(struct kl_log_manager *manager, size_t dir_index);

/* Tells the manager that this directory has appeared while another has gone missing. If the
 * directory has never been used and has no file system of its own, it may be the empty mount point
 * of the missing disk, so new partitions avoid it from now on. Call it before
 * kl_log_manager_record_usage. */
void kl_log_manager_note_replacement(struct kl_log_manager *manager, size_t dir_index);

/* Durably records, in each directory's KL_DIR_LAST_OWNER_FILE, that this process is about to
 * replace the broker registration that has replaced_epoch. A directory that cannot be written goes
 * offline. Blocks. */
void kl_log_manager_record_usage(struct kl_log_manager *manager, struct kl_uuid incarnation_id,
                                 int64_t replaced_epoch);

/* Fills fingerprint, of at most 32 bytes, with a hash of the machine's boot id and of the device
 * and inode of the metadata directory's lock file. Two running processes cannot have the same
 * fingerprint, because only one can hold that lock. Leaves fingerprint unchanged if the boot id
 * cannot be read. */
void kl_log_manager_lock_fingerprint(const struct kl_log_manager *manager, uint8_t *fingerprint,
                                     size_t size);

/* Opens __cluster_metadata-0, creating it if it is missing, and always verifies the whole log.
 * Other files and directories inside it are left alone. The metadata log is left out of
 * checkpoints, log listings, retention and compaction, and may use the reserved disk space. The
 * caller releases *log, and kl_log_manager_close closes it. Call it at most once. Blocks. */
KL_MUST_USE enum kl_status kl_log_manager_open_metadata_log(struct kl_log_manager *manager,
                                                            const struct kl_log_config *config,
                                                            struct kl_log **log,
                                                            struct kl_error *error);

/* Loads all partitions in parallel, recovers those that need it, and logs its progress. A loaded
 * log has kl_log_config_default until kl_log_configure is called, so no record is deleted or
 * compacted under the wrong settings.
 *
 * A directory that cannot be read goes offline. The call fails only if no directory is left, if a
 * partition cannot be served, or with KL_CANCELLED. If a partition exists in two directories, the
 * copy in the assigned directory is loaded and the other is renamed as a stray; the call fails if
 * neither directory is assigned. Blocks. */
KL_MUST_USE enum kl_status kl_log_manager_load(struct kl_log_manager *manager,
                                               struct kl_error *error);

/* Makes a running or later kl_log_manager_load return KL_CANCELLED soon. */
void kl_log_manager_cancel_load(struct kl_log_manager *manager);

void kl_log_manager_load_progress(const struct kl_log_manager *manager, size_t *loaded,
                                  size_t *total);

/* Starts the periodic tasks. */
void kl_log_manager_start(struct kl_log_manager *manager);

void kl_log_manager_configure(struct kl_log_manager *manager,
                              const struct kl_log_manager_config *config);

/* The limit on the number of file descriptors that the logs keep open. */
size_t kl_log_manager_max_open_files(const struct kl_log_manager *manager);

/* Stops the periodic tasks, makes every log durable and closes it, and writes the checkpoints.
 * If the logs were loaded, it then writes a clean-shutdown marker with broker_epoch to each online
 * directory; -1 keeps the previous epoch.
 *
 * A directory that has no room for its indexes, producer snapshots, checkpoints or marker is left
 * without the clean-shutdown marker, and the call still succeeds: the records are on disk, and the
 * next start recovers that directory.
 *
 * Logs return KL_CLOSED afterwards. Blocks. */
KL_MUST_USE enum kl_status kl_log_manager_close(struct kl_log_manager *manager,
                                                int64_t broker_epoch, struct kl_error *error);

/* Whether the directories' executors have no job, other than the periodic tasks. */
bool kl_log_manager_is_idle(const struct kl_log_manager *manager);

/* Waits until they have none at all. Blocks. */
void kl_log_manager_drain(struct kl_log_manager *manager);

/* Waits for the executors' jobs, and unlocks the directories. Without kl_log_manager_close, it
 * leaves the directories as a crash would. Every log and extent must have been released. Blocks,
 * and must not run on one of those executors. */
void kl_log_manager_free(struct kl_log_manager *manager);

/* Describes one directory. Directories are numbered in the order of the options, and a separate
 * metadata directory comes last. */
struct kl_log_manager_dir {
    const char *path;      /* Absolute. Valid for the lifetime of the manager. */
    struct kl_uuid id;     /* Generated on opening a new directory. Zero if it could not be read. */
    bool holds_partitions; /* The directory is in log.dirs. */
    bool holds_metadata;
    bool is_new;  /* It had no meta.properties when the manager was opened. */
    bool is_copy; /* Its files were copied after a broker last started on them. */
    bool is_online;
    bool is_full;
    bool is_stalled; /* See klamm.log.dir.stall.timeout.ms. */
    bool is_cordoned;
    int64_t total_bytes; /* This and usable_bytes are refreshed every second once started. */
    int64_t usable_bytes;
    int64_t headroom_bytes; /* usable_bytes less the reserve; INT64_MAX if the size is not known. */
    uint64_t device;        /* Equal for directories on one file system. */
};

size_t kl_log_manager_dir_count(const struct kl_log_manager *manager);
struct kl_log_manager_dir kl_log_manager_dir(struct kl_log_manager *manager, size_t dir_index);
struct kl_executor *kl_log_manager_executor(const struct kl_log_manager *manager, size_t dir_index,
                                            enum kl_disk_work work);
bool kl_log_manager_has_online_dir(const struct kl_log_manager *manager, struct kl_uuid id);

/* False for the ids below 100, which Kafka reserves for values such as UNASSIGNED and LOST. */
bool kl_uuid_names_directory(struct kl_uuid id);

/* The directory that holds the metadata log. There is exactly one. */
static inline struct kl_log_manager_dir kl_log_manager_metadata_dir(struct kl_log_manager *manager)
{
    size_t index = 0;
    while (!kl_log_manager_dir(manager, index).holds_metadata) {
        index++;
    }
    return kl_log_manager_dir(manager, index);
}

/* A cordoned directory (KIP-1066) gets a new log only if the cluster metadata assigns the log to
 * it, or if every online directory is cordoned. */
void kl_log_manager_cordon(struct kl_log_manager *manager, size_t dir_index, bool is_cordoned);

/* Returns the log of that topic and partition, whatever its topic id, with a reference for the
 * caller, or NULL. It takes a manager-wide lock, so keep the log instead of looking it up for each
 * request. */
struct kl_log *kl_log_manager_find(struct kl_log_manager *manager, struct kl_str topic,
                                   int32_t partition);

struct kl_log_list {
    struct kl_log **items;
    size_t count;
};

/* Every partition's log, each with a reference for the caller. */
struct kl_log_list kl_log_manager_list(struct kl_log_manager *manager);
void kl_log_list_fini(struct kl_log_list *list);

struct kl_log_spec {
    struct kl_str topic;
    int32_t partition;
    struct kl_uuid topic_id;
    /* The directory to which the cluster metadata assigns the replica. If it is zero or unknown,
     * the directory with the fewest partitions is used. */
    struct kl_uuid dir_id;
    const struct kl_log_config *config;
    /* The partition is new, as opposed to a replica that is being re-created because its disk is
     * missing. A new partition avoids a directory that may be the missing disk's mount point. */
    bool is_new_partition;
    /* The result of kl_log_manager_plan_dir, if that was called. It decides in place of the
     * number of partitions. */
    bool is_planned;
    size_t planned_dir_index;
};

/* Returns the index of the directory that has a log with spec's name or, if none has, in which to
 * create it. That tells the caller whose executor to use. Later plans count the log as in that
 * directory, until kl_log_manager_end_plan. Neither function blocks. */
size_t kl_log_manager_plan_dir(struct kl_log_manager *manager, const struct kl_log_spec *spec);
void kl_log_manager_end_plan(struct kl_log_manager *manager, size_t dir_index);

/* Finds and configures the log, or creates it, and gives the caller a reference. An existing log
 * with the same name and another topic id is first renamed as a stray, or deleted if it is empty.
 * Creation does no fsync: the new directory becomes durable with the log's first sync, or within a
 * checkpoint interval. KL_IO if the log may be in an offline directory, that is, if dir_id is an
 * offline directory, or is unknown while some directory is offline. Blocks. */
KL_MUST_USE enum kl_status kl_log_manager_create(struct kl_log_manager *manager,
                                                 const struct kl_log_spec *spec,
                                                 struct kl_log **log, struct kl_error *error);

/* Both functions close the log, remove it from the manager and rename its directory. The first
 * renames it to *-delete, which is removed in the background. The second renames it to *-stray,
 * which is kept for the operator. The caller keeps its reference, and extents stay readable.
 * Idempotent. Blocks. */
KL_MUST_USE enum kl_status kl_log_manager_delete(struct kl_log_manager *manager, struct kl_log *log,
                                                 struct kl_error *error);
KL_MUST_USE enum kl_status kl_log_manager_mark_stray(struct kl_log_manager *manager,
                                                     struct kl_log *log, struct kl_error *error);

/* Run the periodic tasks once, at wall-clock time now_ms, for a manager that is not
 * started. kl_log_manager_maintain runs all but compaction, moves and scrubbing.
 * kl_log_manager_compact compacts each directory's dirtiest log that qualifies, and returns false
 * if it compacted none. Both block. */
void kl_log_manager_maintain(struct kl_log_manager *manager, int64_t now_ms);
bool kl_log_manager_compact(struct kl_log_manager *manager, int64_t now_ms);
