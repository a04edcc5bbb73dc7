/* Tests the epochs, limits and eviction of the fetch session cache. */
#include "klamm/base/alloc.h"
#include "klamm/replica/session_cache.h"
#include "unit.h"

#define IDLE_MS 1000

static int destroyed;

static void destroy(struct kl_session_slot *slot)
{
    destroyed++;
    free(slot);
}

static struct kl_session_cache *new_cache(size_t max_sessions, size_t max_bytes)
{
    destroyed = 0;
    const struct kl_session_limits limits = { max_sessions, max_bytes, IDLE_MS };
    return kl_session_cache_new(limits, destroy);
}

/* The new session's id, or 0 if it was refused. */
static int32_t open_session(struct kl_session_cache *cache, bool is_follower, size_t size_bytes,
                            int64_t now_ms)
{
    struct kl_session_slot *slot = KL_NEW(struct kl_session_slot);
    slot->is_follower = is_follower;
    if (!kl_session_cache_admit(cache, slot, size_bytes, now_ms)) {
        free(slot);
        return 0;
    }
    const int32_t id = slot->id;
    kl_session_cache_check_in(cache, slot, now_ms);
    return id;
}

static enum kl_wire_error use(struct kl_session_cache *cache, int32_t id, int32_t epoch,
                              int64_t now_ms)
{
    struct kl_session_slot *slot = NULL;
    const enum kl_wire_error error =
        kl_session_cache_check_out(cache, id, epoch, false, now_ms, &slot);
    if (error == KL_WIRE_NONE) {
        kl_session_cache_check_in(cache, slot, now_ms);
    }
    return error;
}

START_TEST(epochs_count_up_from_one_and_refusals_consume_none)
{
    struct kl_session_cache *cache = new_cache(10, 1000);
    const int32_t id = open_session(cache, false, 1, 0);
    struct kl_session_slot *slot = NULL;

    ck_assert_int_gt(id, 0);
    ck_assert_int_eq(use(cache, -id, 1, 0), KL_WIRE_FETCH_SESSION_ID_NOT_FOUND);
    ck_assert_int_eq(use(cache, id, 2, 0), KL_WIRE_INVALID_FETCH_SESSION_EPOCH);
    ck_assert_int_eq(kl_session_cache_check_out(cache, id, 1, true, 0, &slot),
                     KL_WIRE_FETCH_SESSION_TOPIC_ID_ERROR);
    ck_assert_int_eq(use(cache, id, 1, 0), KL_WIRE_NONE);
    ck_assert_int_eq(use(cache, id, 1, 0), KL_WIRE_INVALID_FETCH_SESSION_EPOCH);
    ck_assert_int_eq(use(cache, id, 2, 0), KL_WIRE_NONE);
    kl_session_cache_free(cache);
    ck_assert_int_eq(destroyed, 1);
}
END_TEST

START_TEST(a_session_in_use_is_exclusive_and_outlives_its_closing)
{
    struct kl_session_cache *cache = new_cache(10, 1000);
    const int32_t id = open_session(cache, false, 100, 0);
    struct kl_session_slot *slot = NULL;

    ck_assert_int_eq(kl_session_cache_check_out(cache, id, 1, false, 0, &slot), KL_WIRE_NONE);
    ck_assert_int_eq(use(cache, id, 2, 0), KL_WIRE_INVALID_FETCH_SESSION_EPOCH);
    kl_session_cache_close(cache, id);
    ck_assert(!kl_session_cache_resize(cache, slot, 200, 0));
    ck_assert_int_eq(destroyed, 0);
    kl_session_cache_check_in(cache, slot, 0);
    ck_assert_int_eq(destroyed, 1);
    ck_assert_uint_eq(kl_session_cache_counts(cache).bytes, 0);
    kl_session_cache_free(cache);
}
END_TEST

START_TEST(a_large_new_session_does_not_evict_a_small_one_in_use)
{
    struct kl_session_cache *cache = new_cache(1, 1000);
    const int32_t small = open_session(cache, false, 1, 0);
    for (int32_t round = 1; round <= 20; round++) {
        const int64_t now_ms = (int64_t)round * (IDLE_MS - 1);
        ck_assert_int_eq(open_session(cache, false, 900, now_ms), 0);
        ck_assert_int_eq(use(cache, small, round, now_ms), KL_WIRE_NONE);
    }
    ck_assert_int_eq(kl_session_cache_counts(cache).evictions, 0);
    ck_assert_uint_eq(kl_session_cache_counts(cache).bytes, 1);
    kl_session_cache_free(cache);
}
END_TEST

START_TEST(the_longest_unused_sessions_make_room_for_memory)
{
    struct kl_session_cache *cache = new_cache(10, 300);
    const int32_t first = open_session(cache, false, 100, 0);
    const int32_t second = open_session(cache, false, 100, 1);
    const int32_t third = open_session(cache, false, 100, 2);
    ck_assert_int_eq(use(cache, first, 1, 3), KL_WIRE_NONE);

    ck_assert_int_gt(open_session(cache, false, 150, 5000), 0);
    ck_assert_int_eq(use(cache, first, 2, 5000), KL_WIRE_NONE);
    ck_assert_int_eq(use(cache, second, 1, 5000), KL_WIRE_FETCH_SESSION_ID_NOT_FOUND);
    ck_assert_int_eq(use(cache, third, 1, 5000), KL_WIRE_FETCH_SESSION_ID_NOT_FOUND);
    ck_assert_int_eq(kl_session_cache_counts(cache).evictions, 2);
    kl_session_cache_free(cache);
}
END_TEST

START_TEST(a_session_that_could_never_fit_evicts_nothing)
{
    struct kl_session_cache *cache = new_cache(10, 300);
    const int32_t id = open_session(cache, false, 100, 0);
    ck_assert_int_eq(open_session(cache, true, 301, 5000), 0);
    ck_assert_int_eq(use(cache, id, 1, 5000), KL_WIRE_NONE);
    kl_session_cache_free(cache);
}
END_TEST

START_TEST(a_follower_evicts_a_busy_consumer_but_no_busy_follower)
{
    struct kl_session_cache *cache = new_cache(1, 1000);
    const int32_t consumer = open_session(cache, false, 1, 0);
    ck_assert_int_gt(open_session(cache, true, 1, 1), 0);
    ck_assert_int_eq(use(cache, consumer, 1, 1), KL_WIRE_FETCH_SESSION_ID_NOT_FOUND);
    ck_assert_int_eq(open_session(cache, true, 1, 2), 0);
    kl_session_cache_free(cache);
}
END_TEST

START_TEST(growth_stops_at_the_memory_limit)
{
    struct kl_session_cache *cache = new_cache(10, 300);
    const int32_t id = open_session(cache, false, 100, 0);
    struct kl_session_slot *slot = NULL;

    ck_assert_int_eq(kl_session_cache_check_out(cache, id, 1, false, 0, &slot), KL_WIRE_NONE);
    ck_assert(kl_session_cache_resize(cache, slot, 300, 0));
    ck_assert(!kl_session_cache_resize(cache, slot, 301, 0));
    ck_assert(kl_session_cache_resize(cache, slot, 40, 0));
    ck_assert_uint_eq(kl_session_cache_counts(cache).bytes, 40);
    kl_session_cache_check_in(cache, slot, 0);
    kl_session_cache_free(cache);
}
END_TEST

START_TEST(expiry_takes_only_older_sessions)
{
    struct kl_session_cache *cache = new_cache(10000, 10000);
    for (int64_t now_ms = 0; now_ms < 10000; now_ms++) {
        ck_assert_int_gt(open_session(cache, false, 1, now_ms), 0);
    }
    kl_session_cache_expire(cache, 4000);
    ck_assert_uint_eq(kl_session_cache_counts(cache).sessions, 6000);
    kl_session_cache_free(cache);
}
END_TEST

UNIT_CASE(session_cache, tc)
{
    tcase_add_test(tc, epochs_count_up_from_one_and_refusals_consume_none);
    tcase_add_test(tc, a_session_in_use_is_exclusive_and_outlives_its_closing);
    tcase_add_test(tc, a_large_new_session_does_not_evict_a_small_one_in_use);
    tcase_add_test(tc, the_longest_unused_sessions_make_room_for_memory);
    tcase_add_test(tc, a_session_that_could_never_fit_evicts_nothing);
    tcase_add_test(tc, a_follower_evicts_a_busy_consumer_but_no_busy_follower);
    tcase_add_test(tc, growth_stops_at_the_memory_limit);
    tcase_add_test(tc, expiry_takes_only_older_sessions);
}
