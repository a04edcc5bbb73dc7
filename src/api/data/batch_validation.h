/* Validates the batches of one Produce request, one at a time. The loop decompresses only a limited
 * amount for a request. A batch that needs more is validated on a decompressor thread, so that a
 * compression bomb delays only other such batches, and not the loop's connections.
 * Threads: the request's loop. */
#pragma once

#include "klamm/api/request.h"
#include "klamm/base/executors.h"
#include "klamm/config/topic.h"
#include "klamm/protocol/messages/produce.h"
#include "klamm/record/validate.h"

struct kl_batch_validation {
    /* The result for the most recent batch. The caller takes ownership of batch.rewritten. */
    enum kl_wire_error error;
    struct kl_validated_batch batch;

    /* Private. */
    struct kl_request *request;
    void (*on_validated)(struct kl_batch_validation *validation);
    int64_t wall_ms; /* Read for the request, and again after a wait for a decompressor thread. */
    size_t max_expanded_bytes;
    size_t loop_budget_bytes;
    size_t decompression_budget_bytes;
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

/* Validates records against the topic's config, and lists any invalid records in reply. Returns
 * true if the result is ready. Returns false if the batch went to a decompressor thread;
 * on_validated then runs when the result is ready. */
bool kl_batch_validation_run(struct kl_batch_validation *validation,
                             const struct kl_topic_config *config, struct kl_bytes records,
                             struct kl_produce_response_partition *reply);
