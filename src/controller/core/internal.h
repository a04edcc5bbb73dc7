/* Declarations shared inside the controller's core: the proposal, which collects an operation's
 * records until they go to the Raft client, and activation.
 * Threads: the control loop. */
#pragma once

#include "klamm/controller/core.h"
#include "klamm/controller/operation.h"
#include "klamm/metadata/builder.h"
#include "klamm/quorum/raft_client.h"

struct kl_proposal {
    struct kl_image_builder *builder;
    int64_t first_offset;
    struct kl_buf records; /* The encoded records, concatenated. */
    KL_VEC(size_t) sizes;
    size_t size_limit; /* In bytes, including the Raft client's overhead for each record. */
    /* The records come from a request, so klamm.max.metadata.bytes applies. */
    bool is_for_client;
    bool is_ahead_of_image; /* builder has records that op->image lacks. */
    struct kl_api_error failure;
};

/* Starts op on top of image. The caller has already set op's other fields. */
void kl_operation_begin(struct kl_operation *op, struct kl_proposal *proposal,
                        const struct kl_image *image, int64_t first_offset, bool may_span_batches);

/* Sends the records to the Raft client, in as many batches as needed, and refreshes op->image. */
void kl_operation_propose(struct kl_operation *op, struct kl_raft_client *raft_client);

void kl_operation_end(struct kl_operation *op);

/* Runs as the first operation of a controller that has become active. */
void kl_controller_activate(struct kl_operation *op, const struct kl_controller_host *host);
