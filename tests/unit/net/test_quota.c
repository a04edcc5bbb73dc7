/* Tests the connection quotas without sockets, against a model and with simulated time. */
#include "klamm/base/endian.h"
#include "klamm/base/macros.h"
#include "klamm/net/conn_quota.h"
#include "unit.h"

#define LISTENERS 3
#define ADDRESSES 8
#define MAX_OPEN 64
#define NO_LIMIT KL_CONN_UNLIMITED

static struct kl_conn_quota *quota;
static struct kl_quota_listener *listeners[LISTENERS];

static void open_quota(void)
{
    quota = kl_conn_quota_new((struct kl_rate_windows){ 11, 1000 });
    for (size_t i = 0; i < LISTENERS; i++) {
        listeners[i] = kl_quota_listener_new();
    }
}

static void close_quota(void)
{
    for (size_t i = 0; i < LISTENERS; i++) {
        kl_quota_listener_retire(listeners[i]);
    }
    kl_conn_quota_free(quota);
}

static struct kl_ip address(size_t number)
{
    struct kl_ip ip = { 0 };
    kl_store_i32(ip.bytes + 12, (int32_t)number);
    return ip;
}

/* A simple reference model of the count limits, which recounts all connections for each query. */
struct model {
    int32_t broker_limit;
    int32_t listener_limits[LISTENERS];
    size_t protected_listener; /* LISTENERS for none. */
    int32_t ip_limit;
    int32_t low_half_limit; /* For addresses 0 to 3, or -1. */
    int32_t first_limit;    /* For address 0, or -1. */
    struct {
        size_t listener;
        size_t address; /* ADDRESSES if no address's count includes it. */
        struct kl_conn_slot slot;
    } open[MAX_OPEN];
    size_t open_count;
};

static int32_t on_listener(const struct model *model, size_t listener)
{
    int32_t count = 0;
    for (size_t i = 0; i < model->open_count; i++) {
        count += model->open[i].listener == listener;
    }
    return count;
}

static bool address_is_full(const struct model *model, size_t number)
{
    int32_t count = 0;
    for (size_t i = 0; i < model->open_count; i++) {
        count += model->open[i].address == number;
    }
    if (number == 0 && model->first_limit >= 0) {
        return count >= model->first_limit;
    }
    return count >=
           (number < 4 && model->low_half_limit >= 0 ? model->low_half_limit : model->ip_limit);
}

static enum kl_accept_block_cause model_block(const struct model *model, size_t listener)
{
    if (listener != model->protected_listener && model->open_count >= (size_t)model->broker_limit) {
        return KL_BLOCKED_BROKER_FULL;
    }
    return on_listener(model, listener) >= model->listener_limits[listener]
               ? KL_BLOCKED_LISTENER_FULL
               : KL_NOT_BLOCKED;
}

static size_t model_excess(const struct model *model)
{
    const int64_t over = (int64_t)model->open_count - model->broker_limit;
    const int64_t evictable =
        (int64_t)model->open_count - on_listener(model, model->protected_listener);
    return (size_t)KL_MAX(KL_MIN(over, evictable), 0);
}

static int32_t random_limit(struct kl_rng *rng, uint64_t bound)
{
    return kl_rng_below(rng, 4) == 0 ? NO_LIMIT : (int32_t)kl_rng_below(rng, bound);
}

static void change_limits(struct model *model, struct kl_rng *rng)
{
    model->broker_limit = random_limit(rng, 40);
    model->protected_listener = kl_rng_below(rng, LISTENERS + 1);
    kl_conn_quota_set_broker(quota, (struct kl_conn_limits){ model->broker_limit, NO_LIMIT });
    for (size_t i = 0; i < LISTENERS; i++) {
        model->listener_limits[i] = random_limit(rng, 20);
        kl_conn_quota_set_listener(quota, listeners[i],
                                   (struct kl_conn_limits){ model->listener_limits[i], NO_LIMIT },
                                   i == model->protected_listener);
    }
    model->ip_limit = random_limit(rng, 6);
    model->low_half_limit = (int32_t)kl_rng_below(rng, 6) - 1;
    model->first_limit = (int32_t)kl_rng_below(rng, 6) - 1;
    struct kl_ip_limit ranges[2];
    struct kl_ip_limits limits = { model->ip_limit, ranges, 0 };
    if (model->first_limit >= 0) {
        ranges[limits.count++] = (struct kl_ip_limit){ { address(0), 128 }, model->first_limit };
    }
    if (model->low_half_limit >= 0) {
        ranges[limits.count++] = (struct kl_ip_limit){ { address(0), 126 }, model->low_half_limit };
    }
    kl_conn_quota_set_ip_counts(quota, limits);
}

static void try_to_connect(struct model *model, size_t listener, size_t number)
{
    if (model_block(model, listener) != KL_NOT_BLOCKED || model->open_count == MAX_OPEN) {
        return;
    }
    const bool is_protected = listener == model->protected_listener;
    const struct kl_ip ip = address(number);
    const struct kl_admission admission = kl_conn_quota_admit(quota, listeners[listener], &ip, 0);
    const bool is_refused = !is_protected && address_is_full(model, number);
    ck_assert_int_eq(admission.result, is_refused ? KL_REFUSED_IP_COUNT : KL_ADMITTED);
    if (!is_refused) {
        model->open[model->open_count].listener = listener;
        model->open[model->open_count].address = is_protected ? ADDRESSES : number;
        model->open[model->open_count++].slot = admission.slot;
    }
}

static void try_to_close(struct model *model, size_t index, bool as_eviction)
{
    if (as_eviction) {
        const bool is_due =
            model_excess(model) > 0 && model->open[index].listener != model->protected_listener;
        ck_assert(kl_conn_quota_evict(quota, model->open[index].slot) == is_due);
        if (!is_due) {
            return;
        }
    } else {
        kl_conn_quota_release(quota, model->open[index].slot);
    }
    model->open[index] = model->open[--model->open_count];
}

static bool agrees_with(const struct model *model)
{
    bool agrees = kl_conn_quota_total(quota) == model->open_count &&
                  kl_conn_quota_excess(quota) == model_excess(model);
    for (size_t i = 0; i < LISTENERS; i++) {
        agrees = agrees &&
                 kl_conn_quota_check(quota, listeners[i], 0).cause == model_block(model, i) &&
                 kl_quota_listener_count(listeners[i]) == (size_t)on_listener(model, i);
    }
    return agrees;
}

START_TEST(counts_agree_with_a_model_under_random_operations)
{
    struct kl_rng rng = unit_rng();
    struct model model = { 0 };
    change_limits(&model, &rng);
    for (int step = 0; step < 50000; step++) {
        const uint64_t dice = kl_rng_below(&rng, 100);
        if (dice == 0) {
            change_limits(&model, &rng);
        } else if (dice < 60) {
            const size_t listener = kl_rng_below(&rng, LISTENERS);
            try_to_connect(&model, listener, kl_rng_below(&rng, ADDRESSES));
        } else if (model.open_count > 0) {
            try_to_close(&model, kl_rng_below(&rng, model.open_count), dice >= 80);
        }
        if (!agrees_with(&model)) {
            ck_abort_msg("the quota left the model at step %d", step);
        }
    }
    while (model.open_count > 0) {
        try_to_close(&model, 0, false);
    }
    ck_assert_uint_eq(kl_conn_quota_address_count(quota), 0);
}
END_TEST

static struct kl_admission admit_and_release(size_t listener, size_t number, int64_t now_ms)
{
    const struct kl_ip ip = address(number);
    const struct kl_admission admission =
        kl_conn_quota_admit(quota, listeners[listener], &ip, now_ms);
    if (admission.result == KL_ADMITTED) {
        kl_conn_quota_release(quota, admission.slot);
    }
    return admission;
}

/* The number of connections admitted between two times, if another is always waiting. */
static int drain_queue(size_t listener, int64_t from_ms, int64_t until_ms)
{
    int admitted = 0;
    for (int64_t now_ms = from_ms; now_ms <= until_ms;) {
        const struct kl_accept_block block =
            kl_conn_quota_check(quota, listeners[listener], now_ms);
        if (block.cause == KL_NOT_BLOCKED) {
            admitted += admit_and_release(listener, 1, now_ms).result == KL_ADMITTED;
        } else {
            ck_assert_int_gt(block.until_ms, now_ms);
            ck_assert_int_le(block.until_ms, now_ms + 1000);
            now_ms = block.until_ms;
        }
    }
    return admitted;
}

START_TEST(a_rate_lets_ten_seconds_worth_through_and_then_paces)
{
    kl_conn_quota_set_listener(quota, listeners[0], (struct kl_conn_limits){ NO_LIMIT, 20 }, false);
    ck_assert_int_eq(drain_queue(0, 5000, 5000), 200);
    const struct kl_accept_block block = kl_conn_quota_check(quota, listeners[0], 5000);
    ck_assert_int_eq(block.cause, KL_BLOCKED_LISTENER_RATE);
    ck_assert_int_eq(block.until_ms, 5050);
    ck_assert_int_eq(kl_conn_quota_check(quota, listeners[1], 5000).cause, KL_NOT_BLOCKED);

    const int in_ten_minutes = drain_queue(0, 5001, 605000);
    ck_assert_int_ge(in_ten_minutes, 20 * 600 * 9 / 10);
    ck_assert_int_le(in_ten_minutes, 20 * 600 * 11 / 10);
    ck_assert_int_eq(drain_queue(0, 700000, 700000), 200);
}
END_TEST

START_TEST(the_protected_listener_neither_obeys_nor_uses_the_brokers_rate)
{
    kl_conn_quota_set_broker(quota, (struct kl_conn_limits){ NO_LIMIT, 1 });
    kl_conn_quota_set_listener(quota, listeners[0], (struct kl_conn_limits){ NO_LIMIT, 5 }, true);
    ck_assert_int_eq(drain_queue(0, 0, 0), 50);
    ck_assert_int_eq(drain_queue(1, 0, 0), 10);
    ck_assert_int_eq(kl_conn_quota_check(quota, listeners[2], 0).cause, KL_BLOCKED_BROKER_RATE);
    kl_conn_quota_set_broker(quota, (struct kl_conn_limits){ NO_LIMIT, 2 });
    ck_assert_int_eq(drain_queue(2, 0, 0), 10);
}
END_TEST

START_TEST(an_address_over_its_rate_is_throttled_and_spares_the_broker_rate)
{
    const struct kl_ip_limit generous = { { address(2), 128 }, 3 };
    kl_conn_quota_set_ip_rates(quota, (struct kl_ip_limits){ 2, &generous, 1 });
    kl_conn_quota_set_broker(quota, (struct kl_conn_limits){ NO_LIMIT, 6 });
    int admitted[2] = { 0 };
    for (int i = 0; i < 1000; i++) {
        admitted[i % 2] += admit_and_release(0, 1 + (size_t)(i % 2), 0).result == KL_ADMITTED;
    }
    ck_assert_int_eq(admitted[0], 20);
    ck_assert_int_eq(admitted[1], 30);
    const struct kl_admission refusal = admit_and_release(0, 1, 0);
    ck_assert_int_eq(refusal.result, KL_REFUSED_IP_RATE);
    ck_assert_int_eq(refusal.close_delay_ms, 500);
    ck_assert_int_eq(kl_conn_quota_check(quota, listeners[0], 0).cause, KL_NOT_BLOCKED);

    kl_conn_quota_set_listener(quota, listeners[1], (struct kl_conn_limits){ NO_LIMIT, NO_LIMIT },
                               true);
    ck_assert_int_eq(admit_and_release(1, 1, 0).result, KL_ADMITTED);
    ck_assert_int_eq(admit_and_release(0, 1, 11000).result, KL_ADMITTED);
}
END_TEST

START_TEST(idle_addresses_are_tracked_up_to_a_limit)
{
    kl_conn_quota_set_ip_rates(quota, (struct kl_ip_limits){ .fallback = 1 });
    for (size_t number = 0; number < KL_CONN_MAX_IDLE_ADDRESSES + 1000; number++) {
        admit_and_release(0, number, 0);
    }
    ck_assert_uint_eq(kl_conn_quota_address_count(quota), KL_CONN_MAX_IDLE_ADDRESSES);
    admit_and_release(0, 0, 11000);
    ck_assert_uint_eq(kl_conn_quota_address_count(quota), 1);
}
END_TEST

UNIT_CASE(quota, tc)
{
    tcase_add_checked_fixture(tc, open_quota, close_quota);
    tcase_add_test(tc, counts_agree_with_a_model_under_random_operations);
    tcase_add_test(tc, a_rate_lets_ten_seconds_worth_through_and_then_paces);
    tcase_add_test(tc, the_protected_listener_neither_obeys_nor_uses_the_brokers_rate);
    tcase_add_test(tc, an_address_over_its_rate_is_throttled_and_spares_the_broker_rate);
    tcase_add_test(tc, idle_addresses_are_tracked_up_to_a_limit);
}
