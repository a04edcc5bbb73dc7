/* The object store that holds tiered segments and backups: an S3 bucket, or a directory. It puts,
 * gets, deletes and lists objects on threads of its own, so no caller's loop ever waits for it.
 * Temporary failures are retried for a limited time before they are reported.
 * Threads: any, except where a function says otherwise. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "klamm/base/buf.h"
#include "klamm/base/file.h"
#include "klamm/base/loop.h"
#include "klamm/base/vec.h"
#include "klamm/config/config.h"

/* How many operations may be unfinished at once. A further one completes with KL_LIMIT. */
#define KL_OBJECTSTORE_MAX_OPS 4096

/* The most objects that one KL_OBJECT_LIST returns. */
#define KL_OBJECTSTORE_PAGE_SIZE 1000

struct kl_objectstore;

/* Whether the settings name a store: with klamm.tiered.url, or with
 * remote.log.storage.system.enable=true and the settings of Aiven's plug-in. */
bool kl_objectstore_is_configured(const struct kl_config *config);

/* Copies what it needs from config, and starts the store's threads. It does not contact the store,
 * and so fails only for a wrong setting. Threads: not a loop. */
KL_MUST_USE enum kl_status kl_objectstore_open(const struct kl_config *config,
                                               struct kl_objectstore **store,
                                               struct kl_error *error);

/* Cancels every unfinished operation, and returns once their completions have been posted, so
 * their loops must still exist. Later operations complete with KL_CANCELLED. Threads: not a loop.
 */
void kl_objectstore_shutdown(struct kl_objectstore *store);

/* Shuts the store down if that has not been done, and frees it. Harmless on NULL.
 * Threads: not a loop. */
void kl_objectstore_close(struct kl_objectstore *store);

/* What the keys of this cluster start with: the URL's path and a slash, or rsm.config.key.prefix.
 * It may be empty. Operations take whole keys, so the caller prepends it. */
const char *kl_objectstore_key_prefix(const struct kl_objectstore *store);

/* The store's location for messages, such as "s3://bucket/prefix/". It holds no secret. */
const char *kl_objectstore_url(const struct kl_objectstore *store);

/* Writes, reads, lists and deletes a small object, for at most a few seconds. A wrong bucket, key,
 * region or clock is a blocker. A store that is down is only a warning. Threads: not a loop. */
void kl_objectstore_check(struct kl_objectstore *store, struct kl_findings *findings);

/* Makes later puts and deletes fail with KL_DENIED and this reason, or allows them again if reason
 * is NULL. */
void kl_objectstore_set_read_only(struct kl_objectstore *store, const char *reason);

/* Makes each later delete first read the object at key, and fail with KL_DENIED unless that holds
 * owner, apart from white space around it. Copies both. Call it at most once. */
void kl_objectstore_require_owner(struct kl_objectstore *store, const char *key, const char *owner);

enum kl_object_verb {
    /* Stores an object, whole or not at all. Success means that it is durable, and that S3 has
     * verified its checksum. Two puts of one key must not run at once. */
    KL_OBJECT_PUT,
    KL_OBJECT_GET,
    /* Deletes an object, and whatever an interrupted put of that key left behind. It succeeds if
     * there is no such object. */
    KL_OBJECT_DELETE,
    /* Lists one page of the objects whose keys start with the operation's key, in byte order. */
    KL_OBJECT_LIST,
};

/* What a put stores: the output of produce if that is set, or else a range of file if that is set,
 * or else bytes. Memory use does not depend on the object's size. */
struct kl_object_source {
    struct kl_bytes bytes;

    const struct kl_file *file;
    int64_t position;
    int64_t size;

    /* Appends the object's next bytes to out, a few MiB at most, and sets *is_last with the final
     * ones. It must leave what out already holds alone. It runs on a worker, one call at a time,
     * and may block. It is never asked for the same bytes twice. Its failure fails the put. */
    enum kl_status (*produce)(void *arg, struct kl_buf *out, bool *is_last, struct kl_error *error);
    void *arg;
};

/* What a get reads. */
struct kl_object_range {
    int64_t position;
    size_t size; /* Must be positive. */
    /* If false, exactly size bytes are read, and an object that ends sooner gives KL_CORRUPT. If
     * true, position must be 0 and the whole object is read; one larger than size gives KL_LIMIT.
     */
    bool is_whole_object;
    /* Optional room for size bytes, which receives them in place of the operation's data. Not for
     * is_whole_object. */
    void *into;
};

struct kl_object_info {
    const char *key;
    int64_t size;
};

/* One operation, embedded in the object that waits for it. Zero it, and fill in the request. It,
 * and all that it points to, must stay alive and unchanged until it completes. */
struct kl_object_op {
    /* The request. */
    enum kl_object_verb verb;
    const char *key;
    struct kl_object_source source; /* For a put. */
    struct kl_object_range range;   /* For a get. */
    const char *page_token;         /* For a list: NULL, or an earlier page's next_page_token. */
    /* How long one request to the store may be retried. 0 means the default, usually 30 s. */
    int64_t retry_ms;
    bool ignores_read_only; /* For the put that decides whether the store may be written. */
    void (*on_done)(struct kl_object_op *op);

    /* The result. Besides the statuses above, KL_NOT_FOUND means that there is no such object;
     * KL_DENIED, wrong credentials or permissions; KL_INVALID, a wrong bucket, region, clock or
     * key; and KL_IO or KL_TIMEOUT, that the store is down. The message names the key. */
    enum kl_status status;
    struct kl_error error;
    int64_t stored_bytes;                  /* The size of the object that a put stored. */
    struct kl_buf data;                    /* What a get read. The caller may move it elsewhere. */
    KL_VEC(struct kl_object_info) objects; /* A page may be empty even if another follows. */
    const char *next_page_token;           /* NULL on the last page. */

    /* Private. */
    struct kl_arena arena;
    struct kl_task task;
    struct kl_object_call *call;
};

/* Starts op, which must not be a delete if the store requires an owner. Its on_done runs exactly
 * once, on loop, and never inside this call. */
void kl_objectstore_start(struct kl_objectstore *store, struct kl_object_op *op,
                          struct kl_loop *loop);

/* Asks a started operation whose on_done has not yet run to end soon, with KL_CANCELLED. It may
 * still succeed. Threads: the loop that it was started with. */
void kl_objectstore_cancel(struct kl_objectstore *store, struct kl_object_op *op);

/* Runs op to its end, ignoring on_done, and returns op->status. Threads: not a loop. */
KL_MUST_USE enum kl_status kl_objectstore_run(struct kl_objectstore *store,
                                              struct kl_object_op *op);

/* Frees the result of a completed operation, which may then be started again. */
void kl_object_op_fini(struct kl_object_op *op);

/* Blocking forms of the common operations. Threads: not a loop. */
KL_MUST_USE enum kl_status kl_objectstore_put(struct kl_objectstore *store, const char *key,
                                              struct kl_bytes bytes, struct kl_error *error);

/* Appends the whole object to out. KL_LIMIT if it is larger than max_bytes. */
KL_MUST_USE enum kl_status kl_objectstore_get(struct kl_objectstore *store, const char *key,
                                              size_t max_bytes, struct kl_buf *out,
                                              struct kl_error *error);

KL_MUST_USE enum kl_status kl_objectstore_delete(struct kl_objectstore *store, const char *key,
                                                 struct kl_error *error);

/* Calls visit for each object whose key starts with prefix, through all the pages. */
KL_MUST_USE enum kl_status kl_objectstore_list(struct kl_objectstore *store, const char *prefix,
                                               void (*visit)(void *arg,
                                                             const struct kl_object_info *object),
                                               void *arg, struct kl_error *error);
