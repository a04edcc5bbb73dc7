/* The S3 back end's state, and its four operations. Each of those finishes its call exactly once.
 * Threads: the back end's loop. */
#pragma once

#include "klamm/base/executor.h"
#include "s3/request.h"

struct kl_s3 {
    struct kl_object_backend backend;
    struct kl_arena arena;
    struct kl_s3_settings settings;
    struct kl_loop *loop;
    struct kl_s3_client *client;

    struct kl_task sweep;
    atomic_bool is_sweep_posted;

    /* For puts. */
    struct kl_executor *part_readers;
    size_t free_part_count; /* How many more parts may be held in memory. */
    struct kl_list uploads_awaiting_memory;
};

void kl_s3_put(struct kl_s3 *s3, struct kl_object_call *call);
void kl_s3_get(struct kl_s3 *s3, struct kl_object_call *call);
void kl_s3_delete(struct kl_s3 *s3, struct kl_object_call *call);
void kl_s3_list(struct kl_s3 *s3, struct kl_object_call *call);

/* An on_done for an operation of one request, which was allocated by itself. */
void kl_s3_finish_single_request(struct kl_s3_request *request, enum kl_status status);
