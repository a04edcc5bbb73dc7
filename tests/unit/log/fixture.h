/* A store in a scratch directory, and short ways to fill, read and damage its logs. */
#pragma once

#include <stdatomic.h>

#include "klamm/base/file.h"
#include "klamm/log/append.h"
#include "klamm/log/log_manager.h"
#include "klamm/log/producers.h"
#include "klamm/log/read.h"
#include "klamm/record/control.h"
#include "unit.h"

#define RIG_CLUSTER "MkU3OEVBNTcwNTJENDM2Qk"
#define RIG_TOPIC_ID ((struct kl_uuid){ { 7, 7, 7 } })
#define RIG_TIME ((int64_t)1700000000000)
#define RIG_MAX_DIRS 3
#define RIG_WORKERS 2

#define ck_assert_status(status, expected) \
    ck_assert_str_eq(kl_status_name(status), kl_status_name(expected))

struct rig {
    struct kl_arena arena;
    const char *dirs[RIG_MAX_DIRS];
    struct kl_log_manager_options options;
    struct kl_log_config config;
    struct kl_log_manager *store;
    struct kl_log *log; /* Partition 0 of "t". */
    int32_t leader_epoch;
    atomic_uint failed_dirs; /* A bit for each. */
    atomic_int start_raises;
};

/* Leaves the store closed, so that options and config can still be changed. */
void rig_init(struct rig *rig);
void rig_fini(struct rig *rig);

/* Opens, identifies and loads the store, and finds or creates the log. */
void rig_open(struct rig *rig);
enum kl_status rig_try_open(struct rig *rig, struct kl_error *error);

/* rig_init and rig_open, with segments that hold about segment_batches default batches. */
void rig_start(struct rig *rig, int segment_batches);

void rig_close(struct rig *rig);
void rig_kill(struct rig *rig);
void rig_restart(struct rig *rig, bool cleanly);

/* Waits for the work that follows a roll, and writes the checkpoints. */
void rig_settle(struct rig *rig);

struct kl_log *rig_create(struct rig *rig, const char *topic, int32_t partition);

/* Zeroed fields give one record of RIG_VALUE_BYTES at RIG_TIME, without a key or a producer. */
#define RIG_VALUE_BYTES 100
#define RIG_BATCH_BYTES 170
struct sample {
    int count;
    int64_t timestamp; /* The first record's. Each further one is time_step later. */
    int64_t time_step;
    const char *key;
    const char *value;
    bool is_tombstone;
    enum kl_compression compression;
    int64_t producer_id;
    int16_t producer_epoch;
    int32_t sequence;
    bool is_transactional;
};

void sample_write(struct kl_buf *out, struct sample sample);

/* These block. The last two must succeed, and return the first offset. */
enum kl_status rig_try_append(struct rig *rig, struct sample sample, struct kl_append append,
                              struct kl_appended *appended);
enum kl_status rig_try_marker(struct rig *rig, struct kl_marker marker, int16_t transaction_version,
                              struct kl_appended *appended);
int64_t rig_append(struct rig *rig, struct sample sample);
int64_t rig_end_txn(struct rig *rig, int64_t producer_id, bool is_commit);

/* The error that the append is refused with, or NONE. */
enum kl_wire_error rig_offer(struct rig *rig, struct sample sample);

/* Appends that many default batches, a millisecond apart by offset, and commits them. */
void rig_fill(struct rig *rig, int batch_count);
void rig_commit(struct rig *rig);

/* The batches that a blocking read gives, as "0-1 2-3", and " aborted 7@0" for each such. */
const char *rig_read(struct rig *rig, struct kl_read_request read);

/* Checks that each offset from..to reads as its own single-record batch, and that to is the end. */
void rig_expect_filled(struct rig *rig, int64_t from, int64_t to);

/* Paths in the first directory, and in the log's. */
const char *rig_path(struct rig *rig, const char *name);
const char *rig_segment_path(struct rig *rig, int64_t offset, const char *suffix);

/* -1 if the file is missing. */
int64_t size_of(const char *path);
const char *rig_text_of(struct rig *rig, const char *path);
void overwrite(const char *path, int64_t position, const void *data, size_t size);
void write_text(const char *path, const char *text);
void resize(const char *path, int64_t size);

/* The names in dir with that ending, without their padding and with a space between them. */
const char *rig_names(struct rig *rig, const char *dir, const char *ending);

/* The value of the metric with that name and no labels. */
int64_t metric_value(const char *name);

/* Fails, or only counts, the file steps of one kind whose path has that ending. */
struct fault {
    enum kl_file_step step;
    const char *ending;
    atomic_int errnum;
    atomic_int hits;
};

/* NULL removes it. The first waits for the workers to be idle. */
void rig_inject(struct rig *rig, struct fault *fault);
void rig_inject_now(struct fault *fault);
