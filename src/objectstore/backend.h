/* The interface between the store's front, which counts and completes operations, and the back ends
 * that carry them out.
 * Threads: any. */
#pragma once

#include <stdatomic.h>

#include "klamm/base/list.h"
#include "klamm/objectstore/objectstore.h"

/* An operation from its start to its completion. */
struct kl_object_call {
    struct kl_object_op *op;
    atomic_bool is_cancelled;

    /* Private to the front. */
    struct kl_objectstore *store;
    struct kl_list link;
    struct kl_loop *loop; /* Where on_done runs, unless a thread waits on latch. */
    struct kl_latch *latch;
    int64_t started_ns;
};

/* Completes the call. After a failure, op->error must hold the cause, without the key. The back end
 * must not touch the call or its operation again. */
void kl_object_call_finish(struct kl_object_call *call, enum kl_status status);

struct kl_object_backend {
    void (*start)(struct kl_object_backend *backend, struct kl_object_call *call);
    /* Called after is_cancelled has been set on some calls. NULL if the back end polls it. */
    void (*on_cancelled)(struct kl_object_backend *backend);
    /* Frees the back end, which has no unfinished call. */
    void (*close)(struct kl_object_backend *backend);
};

struct kl_object_backend *kl_directory_backend_new(const char *root);

KL_MUST_USE enum kl_status kl_s3_backend_open(const struct kl_config *config, const char *bucket,
                                              struct kl_object_backend **backend,
                                              struct kl_error *error);
