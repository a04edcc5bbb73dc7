/* Tests the operations that both back ends offer. tests/integration/objectstore runs this case
 * against S3 too. */
#include "fixture.h"

/* The smallest part of an S3 upload. */
#define PART_BYTES (5 * KL_MIB)

START_TEST(objects_are_listed_in_byte_order_until_they_are_deleted)
{
    static const char *const names[] = { "a/x", "a-b", "b/c/d", "b =+%&<é>?#", "a/y" };
    for (size_t i = 0; i < KL_COUNT_OF(names); i++) {
        const struct kl_bytes bytes = random_bytes(i);
        put(names[i], bytes);
        assert_stored(names[i], bytes);
    }
    assert_listed("", "a-b=1,a/x=0,a/y=4,b =+%&<é>?#=3,b/c/d=2,");
    assert_listed("a/", "a/x=0,a/y=4,");
    assert_listed("b =+", "b =+%&<é>?#=3,");
    assert_listed("c", "");

    ck_assert_ok(kl_objectstore_delete(store, key("b/c/d"), NULL));
    ck_assert_ok(kl_objectstore_delete(store, key("b/c/d"), NULL));
    assert_listed("b/", "");
    struct kl_buf out = { 0 };
    struct kl_error error;
    ck_assert_int_eq(kl_objectstore_get(store, key("b/c/d"), 10, &out, &error), KL_NOT_FOUND);
    ck_assert_ptr_nonnull(strstr(error.message, key("b/c/d")));
}
END_TEST

START_TEST(a_range_is_read_exactly_or_not_at_all)
{
    const struct kl_bytes bytes = random_bytes(100000);
    put("object", bytes);
    struct kl_object_op op = { KL_OBJECT_GET, key("object"), .range = { 1000, 99000 } };
    must_run(&op);
    ck_assert(
        kl_bytes_equal(kl_buf_bytes(&op.data), (struct kl_bytes){ bytes.data + 1000, 99000 }));
    kl_object_op_fini(&op);

    uint8_t room[500];
    op.range = (struct kl_object_range){ .position = 7, .size = sizeof(room), .into = room };
    must_run(&op);
    ck_assert_mem_eq(room, bytes.data + 7, sizeof(room));

    op.range = (struct kl_object_range){ .position = 99999, .size = 2 };
    ck_assert_int_eq(kl_objectstore_run(store, &op), KL_CORRUPT);
    op.range.position = 100000;
    ck_assert_int_eq(kl_objectstore_run(store, &op), KL_CORRUPT);
    op.range = (struct kl_object_range){ .size = 99999, .is_whole_object = true };
    ck_assert_int_eq(kl_objectstore_run(store, &op), KL_LIMIT);
}
END_TEST

struct producer {
    struct kl_bytes rest;
    bool fails_at_end;
};

/* Its last call gives no bytes. */
static enum kl_status produce(void *arg, struct kl_buf *out, bool *is_last, struct kl_error *error)
{
    struct producer *producer = arg;
    const size_t size = KL_MIN(producer->rest.size, 3 * KL_MIB + 1);
    kl_buf_append(out, producer->rest.data, size);
    producer->rest = (struct kl_bytes){ producer->rest.data + size, producer->rest.size - size };
    *is_last = size == 0;
    return *is_last && producer->fails_at_end ? kl_fail(error, KL_CORRUPT, "a bad batch") : KL_OK;
}

START_TEST(long_objects_are_streamed_from_a_producer_and_a_file)
{
    const struct kl_bytes bytes = random_bytes(2 * PART_BYTES);
    struct producer producer = { bytes };
    struct kl_object_op op = { KL_OBJECT_PUT, key("produced"),
                               .source = { .produce = produce, .arg = &producer } };
    must_run(&op);
    ck_assert_int_eq(op.stored_bytes, bytes.size);
    assert_stored("produced", bytes);

    const char *path = kl_arena_format(&arena, "%s/source", scratch_dir).data;
    struct kl_file file;
    ck_assert_ok(kl_file_open(&file, path, KL_FILE_REPLACE, NULL));
    ck_assert_ok(kl_file_write(&file, 0, bytes.data, bytes.size, NULL));
    op.key = key("copied");
    op.source = (struct kl_object_source){ .file = &file, .position = 3, .size = PART_BYTES + 1 };
    must_run(&op);
    assert_stored("copied", (struct kl_bytes){ bytes.data + 3, PART_BYTES + 1 });
    kl_file_close(&file);
}
END_TEST

START_TEST(a_failed_put_stores_nothing)
{
    struct producer producer = { random_bytes(PART_BYTES + KL_MIB), .fails_at_end = true };
    struct kl_object_op op = { KL_OBJECT_PUT, key("failed"),
                               .source = { .produce = produce, .arg = &producer } };
    ck_assert_int_eq(kl_objectstore_run(store, &op), KL_CORRUPT);
    ck_assert_ptr_nonnull(strstr(op.error.message, "a bad batch"));
    assert_listed("", "");
}
END_TEST

static size_t done_count;

static void count_done(struct kl_object_op *op)
{
    (void)op;
    done_count++;
}

static void wait_until_done(struct kl_loop *loop, size_t count)
{
    while (done_count < count) {
        kl_loop_step(loop, 100);
    }
}

START_TEST(each_operation_completes_once_even_if_cancelled_or_shut_down)
{
    struct kl_object_op ops[40];
    struct kl_loop *loop = kl_loop_new("test");
    const struct kl_bytes bytes = random_bytes(1000);
    put("object", bytes);
    for (size_t i = 0; i < KL_COUNT_OF(ops); i++) {
        ops[i] = (struct kl_object_op){ KL_OBJECT_GET, key("object"), .range = { (int64_t)i, 1 },
                                        .on_done = count_done };
        if (i == 30) {
            wait_until_done(loop, 20);
        } else if (i == 39) {
            kl_objectstore_shutdown(store);
        }
        kl_objectstore_start(store, &ops[i], loop);
        if (i % 10 == 9) {
            kl_objectstore_cancel(store, &ops[i]);
        }
    }
    wait_until_done(loop, KL_COUNT_OF(ops));
    size_t read_count = 0;
    for (size_t i = 0; i < KL_COUNT_OF(ops); i++) {
        ck_assert(ops[i].status == KL_CANCELLED ||
                  (ops[i].status == KL_OK && ops[i].data.data[0] == bytes.data[i]));
        read_count += ops[i].status == KL_OK;
        kl_object_op_fini(&ops[i]);
    }
    ck_assert_uint_ge(read_count, 17);
    ck_assert_int_eq(ops[39].status, KL_CANCELLED);
    kl_loop_free(loop);
    ck_assert_uint_eq(done_count, KL_COUNT_OF(ops));
}
END_TEST

UNIT_CASE(operations, tc)
{
    tcase_set_timeout(tc, 200);
    tcase_add_checked_fixture(tc, open_store, close_store);
    tcase_add_test(tc, objects_are_listed_in_byte_order_until_they_are_deleted);
    tcase_add_test(tc, a_range_is_read_exactly_or_not_at_all);
    tcase_add_test(tc, long_objects_are_streamed_from_a_producer_and_a_file);
    tcase_add_test(tc, a_failed_put_stores_nothing);
    tcase_add_test(tc, each_operation_completes_once_even_if_cancelled_or_shut_down);
}
