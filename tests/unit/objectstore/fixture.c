/* Opens a store for each test, and stores, reads and lists objects in it. */
#include "fixture.h"

#include "klamm/base/uuid.h"

struct kl_objectstore *store;
struct kl_arena arena;
const char *scratch_dir;
static const char *folder;

void open_store(void)
{
    scratch_dir = unit_scratch_dir();
    const char *given = getenv("KLAMM_TEST_STORE");
    struct kl_config *config = kl_config_from_text(
        given ? given : kl_arena_format(&arena, "klamm.tiered.url=file://%s", scratch_dir).data);
    ck_assert_ok(kl_objectstore_open(config, &store, NULL));
    kl_config_release(config);
    folder = kl_arena_format(&arena, "%s%s/", kl_objectstore_key_prefix(store),
                             kl_uuid_format(kl_uuid_random()).text)
                 .data;
}

void close_store(void)
{
    kl_objectstore_close(store);
    kl_arena_fini(&arena);
}

const char *key(const char *name)
{
    return kl_arena_format(&arena, "%s%s", folder, name).data;
}

struct kl_bytes random_bytes(size_t size)
{
    uint8_t *data = kl_arena_alloc(&arena, size + 1);
    kl_random_fill(data, size);
    return (struct kl_bytes){ data, size };
}

void must_run(struct kl_object_op *op)
{
    ck_assert_msg(kl_objectstore_run(store, op) == KL_OK, "%s", op->error.message);
}

void put(const char *name, struct kl_bytes bytes)
{
    must_run(&(struct kl_object_op){ KL_OBJECT_PUT, key(name), .source.bytes = bytes });
}

void assert_stored(const char *name, struct kl_bytes expected)
{
    struct kl_object_op op = {
        .verb = KL_OBJECT_GET,
        .key = key(name),
        .range = { .size = expected.size + 1, .is_whole_object = true },
    };
    must_run(&op);
    ck_assert(kl_bytes_equal(kl_buf_bytes(&op.data), expected));
    kl_object_op_fini(&op);
}

void append_name(void *names, const struct kl_object_info *object)
{
    kl_buf_printf(names, "%s=%d,", object->key + strlen(folder), (int)object->size);
}

void assert_listed(const char *prefix, const char *expected)
{
    struct kl_buf names = { 0 };
    ck_assert_ok(kl_objectstore_list(store, key(prefix), append_name, &names, NULL));
    ck_assert_text(kl_buf_str(&names), expected);
    kl_buf_fini(&names);
}
