/* An asynchronous step of a fetcher for one partition: a job, or a series of requests to the leader
 * and jobs. The partition is not fetched meanwhile.
 * Threads: the fetcher's loop, except that a job has the step to itself while it runs. */
#pragma once

#include "fetcher/internal.h"
#include "klamm/protocol/messages/list_offsets.h"
#include "klamm/protocol/messages/offset_for_leader_epoch.h"
#include "klamm/replica/list_offsets.h"

/* A step does not point to the struct kl_fetcher_partition, which a command may remove meanwhile.
 */
struct kl_fetcher_step {
    struct kl_fetcher *fetcher;
    struct kl_partition *partition; /* Retained. */
    struct kl_follower_log_position from;
    uint64_t round;
    struct kl_job job;
    enum kl_status status;
    struct kl_error error;

    struct kl_follower_log_update update; /* For an append. */
    struct kl_reply *reply;               /* Retained, because it holds the batches. */
    struct kl_epoch_offset target;        /* For a truncation. */
    struct kl_remote_start *remote_start; /* Private to remote_start.c. */

    /* The request in flight. */
    void (*on_answer)(struct kl_fetcher_step *step, struct kl_epoch_offset answer);
    union {
        struct {
            struct kl_list_offsets_request request;
            struct kl_list_offsets_request_topic topic;
            struct kl_list_offsets_request_partition partition;
        } list_offsets;
        struct {
            struct kl_offset_for_leader_epoch_request request;
            struct kl_offset_for_leader_epoch_request_topic topic;
            struct kl_offset_for_leader_epoch_request_partition partition;
        } epoch_end;
    };
};

/* step.c */

/* Delays the partition's next fetch after a failure, and logs cause if failures persist. */
void kl_fetcher_partition_back_off(struct kl_fetcher *fetcher,
                                   struct kl_fetcher_partition *followed, const char *cause);

/* Has the partition fetched again: at once after KL_OK or KL_CANCELLED, or else after a back-off.
 */
void kl_fetcher_partition_complete(struct kl_fetcher *fetcher,
                                   struct kl_fetcher_partition *followed, enum kl_status status,
                                   const struct kl_error *error);

/* With is_awaited, the fetcher's next request waits briefly for the step. */
struct kl_fetcher_step *kl_fetcher_step_begin(struct kl_fetcher *fetcher,
                                              struct kl_fetcher_partition *followed,
                                              bool is_awaited);

/* Completes the partition with step->status, and frees the step. This may free the fetcher. */
void kl_fetcher_step_end(struct kl_fetcher_step *step);

static inline struct kl_fetcher_step *kl_fetcher_step_of(struct kl_job *job)
{
    return KL_CONTAINER_OF(job, struct kl_fetcher_step, job);
}

/* Runs work on the executor of the log's directory, and then ends the step. */
void kl_fetcher_step_finish_with(struct kl_fetcher_step *step, void (*work)(struct kl_job *));

/* These send ListOffsets and OffsetForLeaderEpoch to the leader. They set step->status before they
 * call on_answer; for ListOffsets, KL_BUSY means that the leader answered with an error. */
void kl_fetcher_step_list_offsets(struct kl_fetcher_step *step, enum kl_list_offsets_query query,
                                  void (*on_answer)(struct kl_fetcher_step *,
                                                    struct kl_epoch_offset));
void kl_fetcher_step_find_epoch_end(struct kl_fetcher_step *step, int32_t epoch,
                                    void (*on_answer)(struct kl_fetcher_step *,
                                                      struct kl_epoch_offset));

/* remote_start.c */

/* Starts a step that restarts the log after records in the remote tier, if answer calls for that,
 * and returns whether it did. */
bool kl_fetcher_try_remote_start(struct kl_fetcher *fetcher, struct kl_fetcher_partition *followed,
                                 const struct kl_fetch_response_partition *answer);
