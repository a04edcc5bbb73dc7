/* Tests the persistent tree against a plain array. */
#include "klamm/metadata/tree.h"
#include "unit.h"

enum {
    KEY_COUNT = 200
};

struct item {
    struct kl_tree_entry entry;
    int key;
};

static size_t comparisons;
static long live_items;

static int compare(const void *a, const void *b)
{
    comparisons++;
    return ((const struct item *)a)->key - ((const struct item *)b)->key;
}

/* Neighbouring keys tie, so that both the ranks and the comparison decide the order. */
static uint64_t rank(const void *entry)
{
    return (uint64_t)((const struct item *)entry)->key / 5;
}

static void count_free(void *entry)
{
    (void)entry;
    live_items--;
}

static const struct item *put(struct kl_tree *tree, int key)
{
    struct item *item = kl_tree_entry_new(sizeof(*item), count_free);
    item->key = key;
    live_items++;
    kl_tree_put(tree, item);
    return item;
}

/* A tree, and a plain array with its expected contents. */
struct version {
    struct kl_tree tree;
    const struct item *expected[KEY_COUNT];
};

static void change_at_random(struct version *version, struct kl_rng *rng)
{
    const int key = (int)kl_rng_below(rng, KEY_COUNT);
    if (kl_rng_below(rng, 5) < 3) {
        version->expected[key] = put(&version->tree, key);
        return;
    }
    const bool removed = kl_tree_remove(&version->tree, &(struct item){ .key = key });
    ck_assert(removed == (version->expected[key] != NULL));
    version->expected[key] = NULL;
}

static bool holds_what_it_should(const struct version *version)
{
    struct kl_tree_cursor cursor;
    const struct item *next = kl_tree_seek(&cursor, &version->tree, NULL);
    size_t count = 0;
    for (int key = 0; key < KEY_COUNT; key++) {
        const struct item probe = { .key = key };
        struct kl_tree_cursor other;
        if (kl_tree_get(&version->tree, &probe) != version->expected[key] ||
            kl_tree_seek(&other, &version->tree, &probe) != next) {
            return false;
        }
        if (version->expected[key]) {
            next = kl_tree_next(&cursor);
            count++;
        }
    }
    return !next && count == version->tree.count;
}

static void patch(void *arg, const void *before, const void *after)
{
    struct version *version = arg;
    const int key = ((const struct item *)(before ? before : after))->key;
    ck_assert(before != after && version->expected[key] == before);
    version->expected[key] = after;
}

START_TEST(old_versions_stay_as_they_were_and_a_diff_leads_from_one_to_another)
{
    struct kl_rng rng = unit_rng();
    struct version versions[6];
    for (size_t i = 0; i < KL_COUNT_OF(versions); i++) {
        versions[i] = (struct version){ .tree = { .compare = compare, .rank = _i ? rank : NULL } };
    }
    for (int round = 0; round < 400; round++) {
        struct version *source = &versions[kl_rng_below(&rng, KL_COUNT_OF(versions))];
        struct version *target = &versions[kl_rng_below(&rng, KL_COUNT_OF(versions))];
        struct version next = *source;
        next.tree = kl_tree_share(&source->tree);
        for (uint64_t changes = kl_rng_below(&rng, 30); changes > 0; changes--) {
            change_at_random(&next, &rng);
        }
        ck_assert(holds_what_it_should(source) && holds_what_it_should(&next));

        kl_tree_diff(&target->tree, &next.tree, patch, target);
        ck_assert_mem_eq(target->expected, next.expected, sizeof(next.expected));
        kl_tree_fini(&target->tree);
        *target = next;
    }
    for (size_t i = 0; i < KL_COUNT_OF(versions); i++) {
        kl_tree_fini(&versions[i].tree);
    }
    ck_assert_int_eq(live_items, 0);
}
END_TEST

static void count_change(void *arg, const void *before, const void *after)
{
    (void)before;
    (void)after;
    ++*(size_t *)arg;
}

START_TEST(a_change_to_a_large_tree_takes_few_comparisons)
{
    struct kl_tree tree = { .compare = compare };
    for (int key = 0; key < 1 << 15; key++) {
        put(&tree, key);
    }
    struct kl_tree changed = kl_tree_share(&tree);
    ck_assert(kl_tree_same(&tree, &changed));

    comparisons = 0;
    put(&changed, 12345);
    put(&changed, 1 << 20);
    ck_assert(kl_tree_remove(&changed, &(struct item){ .key = 1 << 14 }));
    size_t changes = 0;
    kl_tree_diff(&tree, &changed, count_change, &changes);
    ck_assert_uint_eq(changes, 3);
    ck_assert_uint_lt(comparisons, 100);
    ck_assert(!kl_tree_same(&tree, &changed));
    kl_tree_fini(&tree);
    kl_tree_fini(&changed);
}
END_TEST

UNIT_CASE(tree, tc)
{
    tcase_add_loop_test(tc, old_versions_stay_as_they_were_and_a_diff_leads_from_one_to_another, 0,
                        2);
    tcase_add_test(tc, a_change_to_a_large_tree_takes_few_comparisons);
}
