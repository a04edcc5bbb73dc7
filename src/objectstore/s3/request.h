/* Sends requests to one bucket: it queues and signs them, and retries them with jittered back-off.
 * Threads: the client's loop, except for new and free. */
#pragma once

#include "backend.h"
#include "s3/reply.h"

struct kl_s3_client;

struct kl_s3_request {
    const char *method;
    const char *key; /* "" for the bucket itself. */
    /* Encoded and sorted, with "=" after each name. The request frees it. */
    struct kl_buf query;
    struct kl_bytes body;
    const char *body_md5; /* In base64; may be NULL. */
    bool creates_object;  /* It carries the storage class. */
    bool is_slow;         /* The store may work on it for minutes before it answers. */
    /* Set for a get, whose data goes straight to the operation. */
    bool reads_object;
    /* Set for a request that cleans up, which cancellation must not stop. */
    bool is_cleanup;

    /* Checks a reply that is no error, and takes what it needs. After KL_IO, the request is tried
     * again. May be NULL. */
    enum kl_status (*on_reply)(struct kl_s3_request *request, const struct kl_s3_reply *reply);
    /* Runs once, and never inside kl_s3_send. The request may then be freed or filled anew. */
    void (*on_done)(struct kl_s3_request *request, enum kl_status status);

    struct kl_object_call *call;
    struct kl_error error;
    size_t received_bytes; /* Of the object, in the last attempt. */
};

/* Retains settings and loop. Threads: any. */
struct kl_s3_client *kl_s3_client_new(const struct kl_s3_settings *settings, struct kl_loop *loop);

/* No request may be unfinished, and the loop must still run. Threads: not a loop. */
void kl_s3_client_free(struct kl_s3_client *client);

/* request, and all that it points to, must stay alive until on_done. */
void kl_s3_send(struct kl_s3_client *client, struct kl_s3_request *request);

/* Ends the requests whose calls have been cancelled. */
void kl_s3_client_sweep(struct kl_s3_client *client);

/* Appends "name=value" to a query. Names must be added in alphabetical order. */
void kl_s3_query_add(struct kl_s3_request *request, const char *name, const char *value);
