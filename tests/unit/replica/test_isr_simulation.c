/* Simulates a leader, two followers and a controller whose responses and metadata arrive late or
 * not at all. */
#include "klamm/base/macros.h"
#include "klamm/replica/isr.h"
#include "unit.h"

#define FOLLOWERS 2
#define FIRST_FOLLOWER_ID 2
#define LAG_MS 100
#define STEPS 20000

struct decision {
    int32_t partition_epoch;
    bool in_isr[FOLLOWERS];
};

struct world {
    struct kl_rng rng;
    int64_t now_ms;
    struct kl_isr isr;
    int64_t end_offset;
    int64_t high_watermark;
    int64_t follower_ends[FOLLOWERS];

    struct decision committed; /* At the controller. */
    struct decision published; /* On its way to the leader as metadata. */
    struct decision answer;    /* On its way as a response; epoch -1 for none. */
    int admissions;
    int removals;
};

static void take_metadata(struct world *w)
{
    struct kl_isr_member members[FOLLOWERS + 1] = { [FOLLOWERS] = { .id = 1, .in_isr = true } };
    for (int32_t i = 0; i < FOLLOWERS; i++) {
        members[i] = (struct kl_isr_member){
            .id = FIRST_FOLLOWER_ID + i,
            .in_isr = w->published.in_isr[i],
            .broker.is_unfenced = true,
        };
    }
    const struct kl_isr_assignment assignment = {
        .leader_id = 1,
        .partition_epoch = w->published.partition_epoch,
        .members = members,
        .member_count = KL_COUNT_OF(members),
    };
    kl_isr_assign(&w->isr, &assignment, (struct kl_isr_rules){ 1, 1, LAG_MS }, w->now_ms);
    w->published = w->committed;
}

static void fetch(struct world *w)
{
    const int32_t i = (int32_t)kl_rng_below(&w->rng, FOLLOWERS);
    const struct kl_follower_fetch position = { .fetch_offset = w->follower_ends[i] };
    ck_assert(kl_follower_fetched(kl_isr_follower(&w->isr, FIRST_FOLLOWER_ID + i), position,
                                  w->end_offset, w->now_ms));
    kl_isr_propose_expansion(&w->isr, FIRST_FOLLOWER_ID + i, w->high_watermark);
    w->follower_ends[i] = KL_MIN(w->follower_ends[i] + 4, w->end_offset);
}

static void decide(struct world *w)
{
    if (!w->isr.is_proposing || w->isr.partition_epoch != w->committed.partition_epoch) {
        return;
    }
    for (size_t i = 0; i < FOLLOWERS; i++) {
        const bool wanted = w->isr.followers.items[i].in_proposal;
        w->admissions += wanted && !w->committed.in_isr[i];
        w->removals += !wanted && w->committed.in_isr[i];
        w->committed.in_isr[i] = wanted;
    }
    w->committed.partition_epoch++;
    w->answer = w->committed;
}

static void take_answer(struct world *w)
{
    int32_t ids[FOLLOWERS + 1] = { 1 };
    size_t count = 1;
    for (int32_t i = 0; i < FOLLOWERS; i++) {
        if (w->answer.in_isr[i]) {
            ids[count++] = FIRST_FOLLOWER_ID + i;
        }
    }
    /* The answer to a proposal that the metadata has already ended is dropped by its receiver. */
    if (w->isr.is_proposing && w->answer.partition_epoch == w->isr.partition_epoch + 1) {
        kl_isr_proposal_accepted(&w->isr, w->answer.partition_epoch, ids, count);
    }
    w->answer.partition_epoch = -1;
}

static void append(struct world *w)
{
    kl_isr_appended(&w->isr, w->end_offset++, w->now_ms);
}

static void pass_time(struct world *w)
{
    w->now_ms += (int64_t)kl_rng_below(&w->rng, 2 * LAG_MS);
}

static void check_lag(struct world *w)
{
    kl_isr_propose_shrink(&w->isr, w->end_offset, w->now_ms);
}

START_TEST(whoever_the_controller_may_elect_has_everything_committed)
{
    static void (*const events[])(struct world *) = {
        append, append, fetch, fetch, pass_time, check_lag, decide, take_answer, take_metadata,
    };
    struct world w = { .rng = unit_rng(), .answer.partition_epoch = -1 };
    kl_isr_start_epoch(&w.isr, 0, -1);
    take_metadata(&w);

    for (int step = 0; step < STEPS; step++) {
        events[kl_rng_below(&w.rng, KL_COUNT_OF(events))](&w);
        const int64_t bound = kl_isr_commit_bound(&w.isr, w.end_offset, w.now_ms);
        w.high_watermark = KL_MAX(w.high_watermark, bound);
        for (size_t i = 0; i < FOLLOWERS; i++) {
            if (w.committed.in_isr[i] && w.follower_ends[i] < w.high_watermark) {
                ck_abort_msg("step %d: a member of the ISR lacks committed records", step);
            }
        }
    }
    ck_assert_int_gt(w.admissions, 20);
    ck_assert_int_gt(w.removals, 20);
    ck_assert_int_gt(w.high_watermark, w.end_offset / 2);
    kl_isr_fini(&w.isr);
}
END_TEST

UNIT_CASE(isr_simulation, tc)
{
    tcase_add_test(tc, whoever_the_controller_may_elect_has_everything_committed);
}
