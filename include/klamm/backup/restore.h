/* Builds the directories of a new cluster from the object store alone.
 *
 * The first node to be restored makes a plan from the backups and the remote segments, and stores
 * it. Every node, that one included, then writes its directories from the plan, so that all the
 * replicas of a partition start out the same.
 * Threads: one that is no loop. The functions block. */
#pragma once

#include "klamm/base/arena.h"
#include "klamm/base/status.h"
#include "klamm/base/vec.h"
#include "klamm/metadata/image.h"

struct kl_config;

struct kl_restore_options {
    /* The brokers over which the replicas are spread. If empty, each stays on its old broker id. */
    struct kl_broker_ids brokers;
    /* The metadata and the groups' offsets are taken as they were at this time, on the wall clock,
     * as far as the kept backups allow. INT64_MAX takes the newest. */
    int64_t as_of_ms;
    bool is_dry_run;    /* Report, and write nothing. */
    bool is_forced;     /* Go on even if the old cluster seems to be running. */
    bool starts_over;   /* Make a new plan even if there is one that no node has started on. */
    bool omits_secrets; /* Go on even if the backup has secrets and there is no key. */
};

struct kl_restored_partition {
    struct kl_str topic;
    int32_t partition;
    bool is_tiered;
    int64_t start_offset;
    int64_t end_offset;
    /* How many of the offsets that were committed at the last backup have no record now, at the
     * log's end; or -1 if no backup has the partition. More may have been written since. */
    int64_t missing_count;
    /* The first offset of the transactions whose outcome was lost, which are aborted; or -1. */
    int64_t open_transaction_offset;
};

/* A zeroed report is empty. */
struct kl_restore_report {
    struct kl_arena arena;
    const char *store_url;
    const char *cluster_id;          /* The new one. */
    bool follows_plan;               /* An earlier run made the plan. */
    KL_VEC(int64_t) backup_times_ms; /* Of the kept backups of the metadata, newest first. */
    KL_VEC(int32_t) brokers;
    KL_VEC(struct kl_restored_partition) partitions;
    KL_VEC(const char *) notes;
};

void kl_restore_report_fini(struct kl_restore_report *report);

/* Restores the node that config describes, whose directories must be empty. Unless it is a dry run,
 * the store then belongs to the new cluster. KL_NOT_FOUND if the store has no backup. */
KL_MUST_USE enum kl_status kl_restore(const struct kl_config *config,
                                      const struct kl_restore_options *options,
                                      struct kl_restore_report *report, struct kl_error *error);
