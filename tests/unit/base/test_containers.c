/* Tests the hash map, the arena and the byte buffer. */
#include <stdalign.h>

#include "klamm/base/arena.h"
#include "klamm/base/buf.h"
#include "klamm/base/map.h"
#include "klamm/base/vec.h"
#include "unit.h"

START_TEST(a_map_agrees_with_an_array_under_random_changes)
{
    enum {
        KEYS = 500
    };
    static uint32_t keys[KEYS];
    bool is_present[KEYS] = { 0 };
    size_t count = 0;
    struct kl_map map = { 0 };
    struct kl_rng rng = unit_rng();

    for (int step = 0; step < 20000; step++) {
        const uint32_t i = (uint32_t)kl_rng_below(&rng, KEYS);
        keys[i] = i;
        void *expected = is_present[i] ? &keys[i] : NULL;
        /* Phases of mostly adding and mostly removing make the table grow and shrink. */
        const bool adds = kl_rng_below(&rng, 10) < (step / 2500 % 2 ? 1 : 9);
        void *found = kl_map_get(&map, KL_BYTES_OF(i));
        void *previous = adds ? kl_map_put(&map, KL_BYTES_OF(keys[i]), &keys[i])
                              : kl_map_remove(&map, KL_BYTES_OF(i));
        count = count + adds - is_present[i];
        is_present[i] = adds;
        ck_assert(found == expected && previous == expected && map.count == count);
    }
    kl_map_fini(&map);
}
END_TEST

static void count_visit(void *visits, void *key)
{
    ((int *)visits)[*(const int *)key]++;
}

START_TEST(a_scan_visits_each_lasting_key_once_while_the_map_is_resized)
{
    enum {
        LASTING = 40,
        KEYS = 2000
    };
    struct kl_rng rng = unit_rng();
    rng.state += (uint64_t)_i;
    int keys[KEYS];
    int visits[KEYS] = { 0 };
    struct kl_map map = { 0 };
    for (int i = 0; i < KEYS; i++) {
        keys[i] = i;
    }
    for (int i = 0; i < LASTING; i++) {
        kl_map_put(&map, KL_BYTES_OF(keys[i]), &keys[i]);
    }
    size_t resizes = 0;
    for (struct kl_map_scan scan = { 0 }; !scan.is_done;) {
        kl_map_scan(&map, &scan, count_visit, visits);
        /* Replace the other keys with a few or with many, so that the table grows and shrinks. */
        const size_t capacity = map.capacity;
        for (int i = LASTING; i < KEYS; i++) {
            kl_map_remove(&map, KL_BYTES_OF(keys[i]));
        }
        for (uint64_t left = kl_rng_below(&rng, 40) ? 50 : 1000; left > 0; left--) {
            int *key = &keys[LASTING + kl_rng_below(&rng, KEYS - LASTING)];
            kl_map_put(&map, KL_BYTES_OF(*key), key);
        }
        resizes += map.capacity != capacity;
    }
    ck_assert_uint_gt(resizes, 0);
    for (int i = 0; i < KEYS; i++) {
        ck_assert_msg(visits[i] == 1 || (i >= LASTING && visits[i] == 0), "key %d", i);
    }
    kl_map_fini(&map);
}
END_TEST

START_TEST(removing_while_iterating_visits_each_entry_once)
{
    int keys[100];
    struct kl_map map = { 0 };
    for (int i = 0; i < 100; i++) {
        keys[i] = i;
        kl_map_put(&map, KL_BYTES_OF(keys[i]), &keys[i]);
    }
    int sum = 0;
    KL_MAP_EACH(int, key, &map) {
        sum += *key;
        ck_assert_ptr_eq(kl_map_remove(&map, KL_BYTES_OF(*key)), key);
    }
    ck_assert_int_eq(sum, 4950);
    ck_assert_uint_eq(map.count, 0);
    kl_map_fini(&map);
}
END_TEST

START_TEST(arena_allocations_are_aligned_and_apart)
{
    char first_block[100];
    struct kl_arena arena;
    kl_arena_init(&arena, first_block + 1, sizeof(first_block) - 1);
    KL_VEC(uint8_t *) blocks = { 0 };
    for (size_t i = 0; i < 200; i++) {
        uint8_t *block = memset(kl_arena_alloc(&arena, i * i + 1), (int)i, i * i + 1);
        ck_assert_uint_eq((uintptr_t)block % alignof(max_align_t), 0);
        KL_VEC_PUSH(&blocks, block);
    }
    for (size_t i = 0; i < blocks.count; i++) {
        ck_assert(blocks.items[i][0] == i && blocks.items[i][i * i] == i);
    }
    KL_VEC_FINI(&blocks);
    kl_arena_fini(&arena);
}
END_TEST

static struct kl_buf cleaned;

static void note_cleanup(void *name)
{
    kl_buf_printf(&cleaned, "%s", (const char *)name);
}

START_TEST(arena_cleanups_run_newest_first)
{
    struct kl_arena arena = { 0 };
    kl_arena_on_fini(&arena, note_cleanup, "a");
    kl_arena_on_fini(&arena, note_cleanup, "b");
    kl_arena_fini(&arena);
    kl_arena_fini(&arena);
    ck_assert_text(kl_buf_str(&cleaned), "ba");
    kl_buf_fini(&cleaned);
}
END_TEST

START_TEST(a_buffer_prints_past_its_capacity)
{
    struct kl_buf buf = { 0 };
    kl_buf_printf(&buf, "%*d", 256, 1);
    kl_buf_printf(&buf, "%*d", 1000, 23);
    ck_assert_uint_eq(buf.size, 1256);
    kl_buf_consume(&buf, 1254);
    ck_assert_text(kl_buf_str(&buf), "23");
    kl_buf_fini(&buf);
}
END_TEST

UNIT_CASE(containers, tc)
{
    tcase_add_test(tc, a_map_agrees_with_an_array_under_random_changes);
    tcase_add_loop_test(tc, a_scan_visits_each_lasting_key_once_while_the_map_is_resized, 0, 3);
    tcase_add_test(tc, removing_while_iterating_visits_each_entry_once);
    tcase_add_test(tc, arena_allocations_are_aligned_and_apart);
    tcase_add_test(tc, arena_cleanups_run_newest_first);
    tcase_add_test(tc, a_buffer_prints_past_its_capacity);
}
