/* A log manager in a temporary directory, with helpers to write, read and corrupt its logs. */
#pragma once

#include <stdatomic.h>

#include "klamm/base/file.h"
#include "klamm/log/append.h"
#include "klamm/log/log_manager.h"
#include "klamm/log/producers.h"
#include "klamm/log/read.h"
#include "klamm/record/control.h"
#include "unit.h"

#define FIXTURE_CLUSTER "MkU3OEVBNTcwNTJENDM2Qk"
#define FIXTURE_TOPIC_ID ((struct kl_uuid){ { 7, 7, 7 } })
#define FIXTURE_TIME ((int64_t)1700000000000)
#define FIXTURE_MAX_DIRS 3
#define FIXTURE_WORKERS 2

#define ck_assert_status(status, expected) \
    ck_assert_str_eq(kl_status_name(status), kl_status_name(expected))

struct fixture {
    struct kl_arena arena;
    const char *dirs[FIXTURE_MAX_DIRS];
    struct kl_log_manager_options options;
    struct kl_log_config config;
    struct kl_log_manager *manager;
    struct kl_log *log; /* Partition 0 of topic "t". */
    int32_t leader_epoch;
    atomic_uint failed_dirs; /* A bit for each directory. */
    atomic_int start_raises;
};

/* Does not open the manager, so that options and config can still be changed. */
void fixture_init(struct fixture *fixture);
void fixture_fini(struct fixture *fixture);

/* Opens, identifies and loads the manager, and finds or creates the log. */
void fixture_open(struct fixture *fixture);
enum kl_status fixture_try_open(struct fixture *fixture, struct kl_error *error);

/* fixture_init and fixture_open, with segments that hold about segment_batches default batches. */
void fixture_start(struct fixture *fixture, int segment_batches);

void fixture_close(struct fixture *fixture);
void fixture_kill(struct fixture *fixture);
void fixture_restart(struct fixture *fixture, bool cleanly);

/* Waits for the flush that follows a roll, and writes the checkpoints. */
void fixture_settle(struct fixture *fixture);

struct kl_log *fixture_create(struct fixture *fixture, const char *topic, int32_t partition);

/* Zeroed fields give one record of FIXTURE_VALUE_BYTES at FIXTURE_TIME, without a key or a
 * producer. */
#define FIXTURE_VALUE_BYTES 100
#define FIXTURE_BATCH_BYTES 170
struct sample {
    int count;
    int64_t timestamp; /* Of the first record. Each later record is time_step later. */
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
enum kl_status fixture_try_append(struct fixture *fixture, struct sample sample,
                                  struct kl_append append, struct kl_appended *appended);
enum kl_status fixture_try_marker(struct fixture *fixture, struct kl_marker marker,
                                  int16_t transaction_version, struct kl_appended *appended);
int64_t fixture_append(struct fixture *fixture, struct sample sample);
int64_t fixture_end_txn(struct fixture *fixture, int64_t producer_id, bool is_commit);

/* The error with which the append is rejected, or NONE. */
enum kl_wire_error fixture_offer(struct fixture *fixture, struct sample sample);

/* Appends that many default batches, a millisecond apart by offset, and commits them. */
void fixture_fill(struct fixture *fixture, int batch_count);
void fixture_commit(struct fixture *fixture);

/* Describes the batches that a blocking read returns, as "0-1 2-3", followed by " aborted 7@0" for
 * each aborted transaction. */
const char *fixture_read(struct fixture *fixture, struct kl_read_request read);

/* Checks that each offset from..to reads as its own single-record batch, and that to is the end. */
void fixture_expect_filled(struct fixture *fixture, int64_t from, int64_t to);

/* Paths in the first directory, and in the log's. */
const char *fixture_path(struct fixture *fixture, const char *name);
const char *fixture_segment_path(struct fixture *fixture, int64_t offset, const char *suffix);

/* -1 if the file is missing. */
int64_t size_of(const char *path);
const char *fixture_text_of(struct fixture *fixture, const char *path);
void overwrite(const char *path, int64_t position, const void *data, size_t size);
void write_text(const char *path, const char *text);
void resize(const char *path, int64_t size);

/* The names in dir that have that suffix, without their zero padding, separated by spaces. */
const char *fixture_names(struct fixture *fixture, const char *dir, const char *ending);

/* The value of the metric with that name and no labels. */
int64_t metric_value(const char *name);

/* Fails, or only counts, the file operations of one kind whose path has that suffix. */
struct fault {
    enum kl_file_step step;
    const char *ending;
    atomic_int errnum;
    atomic_int hits;
};

/* Waits for the jobs on the directories' executors. */
void fixture_drain(struct fixture *fixture);

/* NULL removes it. The first waits for the executors to be idle. */
void fixture_inject(struct fixture *fixture, struct fault *fault);
void fixture_inject_now(struct fault *fault);
