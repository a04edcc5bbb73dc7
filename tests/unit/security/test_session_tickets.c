#include "tls/session_tickets.h"
#include "unit.h"

#define PERIOD_MS 1000

static struct kl_ticket_ring *ring;

static void open_ring(void)
{
    ring = kl_ticket_ring_new(PERIOD_MS);
}

static void close_ring(void)
{
    kl_ticket_ring_release(ring);
}

static struct kl_ticket_key current_at(int64_t now_ms)
{
    struct kl_ticket_key key;
    kl_ticket_ring_current(ring, now_ms, &key);
    return key;
}

static enum kl_ticket_key_status status_at(int64_t now_ms, const struct kl_ticket_key *key)
{
    struct kl_ticket_key found;
    const enum kl_ticket_key_status status = kl_ticket_ring_find(ring, now_ms, key->name, &found);
    if (status != KL_TICKET_UNKNOWN) {
        ck_assert_mem_eq(&found, key, sizeof(found));
    }
    return status;
}

START_TEST(a_key_encrypts_for_one_period_and_decrypts_for_two)
{
    const struct kl_ticket_key first = current_at(0);
    ck_assert_int_eq(status_at(999, &first), KL_TICKET_CURRENT);

    const struct kl_ticket_key second = current_at(1500);
    ck_assert_mem_ne(second.cipher_key, first.cipher_key, sizeof(first.cipher_key));
    ck_assert_mem_ne(second.mac_key, first.mac_key, sizeof(first.mac_key));
    ck_assert_int_eq(status_at(1999, &first), KL_TICKET_RETIRED);
    ck_assert_int_eq(status_at(2000, &first), KL_TICKET_UNKNOWN);
    ck_assert_int_eq(status_at(2499, &second), KL_TICKET_CURRENT);
    ck_assert_int_eq(status_at(2500, &second), KL_TICKET_RETIRED);
}
END_TEST

START_TEST(an_idle_period_does_not_extend_the_life_of_a_key)
{
    const struct kl_ticket_key key = current_at(0);
    ck_assert_int_eq(status_at(2000, &key), KL_TICKET_UNKNOWN);
}
END_TEST

START_TEST(an_empty_slot_does_not_match_an_all_zero_key_name)
{
    const struct kl_ticket_key zeroes = { 0 };
    ck_assert_int_eq(status_at(0, &zeroes), KL_TICKET_UNKNOWN);
    ck_assert_int_eq(status_at(5000, &zeroes), KL_TICKET_UNKNOWN);
}
END_TEST

UNIT_CASE(session_tickets, tc)
{
    tcase_add_checked_fixture(tc, open_ring, close_ring);
    tcase_add_test(tc, a_key_encrypts_for_one_period_and_decrypts_for_two);
    tcase_add_test(tc, an_idle_period_does_not_extend_the_life_of_a_key);
    tcase_add_test(tc, an_empty_slot_does_not_match_an_all_zero_key_name);
}
