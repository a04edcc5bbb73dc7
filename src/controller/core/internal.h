/* The records of one operation, from its start until they go to the journal.
 * Threads: the control loop. */
#pragma once

#include "klamm/controller/core.h"
#include "klamm/controller/operation.h"
#include "klamm/metadata/builder.h"
#include "klamm/quorum/raft_client.h"

struct kl_proposal {
    struct kl_image_builder *builder;
    int64_t first_offset;
    struct kl_buf records; /* One after another. */
    KL_VEC(size_t) sizes;
    size_t size_limit;      /* Counted as the journal counts. */
    bool is_for_client;     /* So it is held to the cluster's capacity. */
    bool is_ahead_of_image; /* Of op->image. */
    struct kl_api_error failure;
};

/* Starts op, whose other fields the caller has set, from image. */
void kl_operation_begin(struct kl_operation *op, struct kl_proposal *proposal,
                        const struct kl_image *image, int64_t first_offset, bool may_span_batches);

/* Sends the records to the journal, and refreshes op->image. */
void kl_operation_propose(struct kl_operation *op, struct kl_raft_client *raft_client);

void kl_operation_end(struct kl_operation *op);

/* Runs as the first operation of a controller that has become active. */
void kl_controller_activate(struct kl_operation *op, const struct kl_controller_host *host);
