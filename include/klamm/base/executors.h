/* A process's executors, one for each class of blocking work. The log directories have their own;
 * see kl_log_executor.
 * Threads: any. */
#pragma once

#include "klamm/base/executor.h"

enum kl_work_class {
    KL_WORK_METADATA,      /* The metadata log and its snapshots, and nothing else. */
    KL_WORK_DNS,           /* Host name look-ups. */
    KL_WORK_LOGINS,        /* Checking the credentials of clients, who may be strangers. */
    KL_WORK_CREDENTIALS,   /* Obtaining this process's own credentials for outgoing connections. */
    KL_WORK_PATTERNS,      /* Matching clients' regular expressions. */
    KL_WORK_SETTINGS,      /* Validating and applying settings, which may read files. */
    KL_WORK_DECOMPRESSION, /* Validating batches that are very large when decompressed. */
    KL_WORK_REMOTE_READS,  /* Reading records from the object store, for fetches. */
    KL_WORK_REMOTE_SEARCHES,  /* Searching them by time. */
    KL_WORK_REMOTE_FOLLOWERS, /* Loading a new follower's state from the store. */
    KL_WORK_PLANNING,         /* Computing the balancer's plans. */
    KL_WORK_USAGE,            /* Collecting the usage of clients and topics for `klamm top`. */
    KL_WORK_CLASS_COUNT,
};

struct kl_executors {
    struct kl_executor *of[KL_WORK_CLASS_COUNT];
};

struct kl_executors *kl_executors_new(void);

/* Waits for all jobs, and frees the executors. */
void kl_executors_free(struct kl_executors *executors);

/* kl_executor_drain for each executor. */
bool kl_executors_drain(struct kl_executors *executors);

static inline void kl_executors_submit(struct kl_executors *executors, enum kl_work_class work,
                                       struct kl_job *job, struct kl_loop *loop)
{
    kl_executor_submit(executors->of[work], job, loop);
}
