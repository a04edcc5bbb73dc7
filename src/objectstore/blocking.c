/* The blocking forms of the store's operations, and the check that the store is usable. */
#include "klamm/base/uuid.h"
#include "klamm/objectstore/objectstore.h"

/* Short, because a broker's start waits for the check. */
#define CHECK_RETRY_MS 2000

static enum kl_status run(struct kl_objectstore *store, struct kl_object_op *op,
                          struct kl_error *error)
{
    const enum kl_status status = kl_objectstore_run(store, op);
    return status == KL_OK ? KL_OK : kl_fail(error, status, "%s", op->error.message);
}

enum kl_status kl_objectstore_put(struct kl_objectstore *store, const char *key,
                                  struct kl_bytes bytes, struct kl_error *error)
{
    struct kl_object_op op = { .verb = KL_OBJECT_PUT, .key = key, .source.bytes = bytes };
    return run(store, &op, error);
}

enum kl_status kl_objectstore_get(struct kl_objectstore *store, const char *key, size_t max_bytes,
                                  struct kl_buf *out, struct kl_error *error)
{
    struct kl_object_op op = {
        .verb = KL_OBJECT_GET,
        .key = key,
        .range = { .size = max_bytes, .is_whole_object = true },
    };
    const enum kl_status status = run(store, &op, error);
    kl_buf_append(out, op.data.data, op.data.size);
    kl_object_op_fini(&op);
    return status;
}

enum kl_status kl_objectstore_delete(struct kl_objectstore *store, const char *key,
                                     struct kl_error *error)
{
    struct kl_object_op op = { .verb = KL_OBJECT_DELETE, .key = key };
    return run(store, &op, error);
}

enum kl_status kl_objectstore_list(struct kl_objectstore *store, const char *prefix,
                                   void (*visit)(void *arg, const struct kl_object_info *object),
                                   void *arg, struct kl_error *error)
{
    enum kl_status status;
    char *token = NULL;
    do {
        struct kl_object_op op = { .verb = KL_OBJECT_LIST, .key = prefix, .page_token = token };
        status = run(store, &op, error);
        KL_EACH(object, op.objects) {
            visit(arg, object);
        }
        free(token);
        token = kl_strdup(op.next_page_token);
        kl_object_op_fini(&op);
    } while (token);
    return status;
}

static enum kl_status check_verb(struct kl_objectstore *store, enum kl_object_verb verb,
                                 const char *key, struct kl_error *error)
{
    const struct kl_bytes contents = kl_str_bytes(KL_STR("Klamm wrote this to check the store.\n"));
    struct kl_object_op op = {
        .verb = verb,
        .key = key,
        .source.bytes = contents,
        .range.size = contents.size,
        .retry_ms = CHECK_RETRY_MS,
        .ignores_read_only = true,
    };
    enum kl_status status = run(store, &op, error);
    if (status == KL_OK && verb == KL_OBJECT_GET &&
        !kl_bytes_equal(kl_buf_bytes(&op.data), contents)) {
        status = kl_fail(error, KL_CORRUPT, "an object that was read back differs");
    }
    kl_object_op_fini(&op);
    return status;
}

void kl_objectstore_check(struct kl_objectstore *store, struct kl_findings *findings)
{
    /* Listing goes first, so that nothing is written with a key that cannot read it. */
    static const enum kl_object_verb verbs[] = {
        KL_OBJECT_LIST,
        KL_OBJECT_PUT,
        KL_OBJECT_GET,
        KL_OBJECT_DELETE,
    };
    char *key = kl_format("%sklamm-check-%s", kl_objectstore_key_prefix(store),
                          kl_uuid_format(kl_uuid_random()).text);
    struct kl_error error;
    enum kl_status status = KL_OK;
    for (size_t i = 0; status == KL_OK && i < KL_COUNT_OF(verbs); i++) {
        status = check_verb(store, verbs[i], key, &error);
    }
    free(key);
    if (status == KL_INVALID || status == KL_DENIED) {
        kl_findings_block(findings, status, "the store %s is not usable: %s",
                          kl_objectstore_url(store), error.message);
    } else if (status != KL_OK) {
        kl_findings_warn(findings, "the store %s is not available: %s", kl_objectstore_url(store),
                         error.message);
    }
}
