/* Validates the batches of one Produce, one after another. The loop expands only so much for a
 * request in one go; a batch that needs more goes to a thread for that purpose, where a
 * compression bomb delays nothing but other batches of its sort.
 * Threads: the request's loop. */
#pragma once

#include "klamm/api/request.h"
#include "klamm/base/workers.h"
#include "klamm/config/topic.h"
#include "klamm/protocol/messages/produce.h"
#include "klamm/record/validate.h"

struct kl_batch_validation {
    /* The outcome for the latest batch. The caller takes over batch.rewritten. */
    enum kl_wire_error error;
    struct kl_validated_batch batch;

    /* Private. */
    struct kl_request *request;
    void (*on_validated)(struct kl_batch_validation *validation);
    size_t loop_allowance;
    size_t expansion_credit;
    size_t faulty_record_count;
    struct kl_arena *fault_arena;
    struct kl_batch_policy policy;
    struct kl_bytes records;
    struct kl_produce_response_partition *reply;
    int64_t deadline_ms;
    struct kl_job job;
};

void kl_batch_validation_init(struct kl_batch_validation *validation, struct kl_request *request,
                              void (*on_validated)(struct kl_batch_validation *validation));

/* Lists the batch's faulty records in reply. True if the outcome is there already; otherwise
 * on_validated runs when it is. */
bool kl_batch_validation_run(struct kl_batch_validation *validation,
                             const struct kl_topic_config *config, struct kl_bytes records,
                             struct kl_produce_response_partition *reply);
