/* Compares the index with a model that stores the epoch of every single offset, through random
 * appends, unclean elections, overlapping copies and records in any order. */
#include "fixture.h"
#include "klamm/tiering/retention.h"
#include "unit.h"

#define MAX_OFFSETS 200
#define MAX_SEGMENTS 60
#define STEP_COUNT 300

struct model_log {
    int32_t epoch_of[MAX_OFFSETS];
    int64_t start, end;
};

struct model {
    struct kl_rng rng;
    struct model_log log;
    int32_t epoch;
    struct model_log copies[MAX_SEGMENTS];
    enum kl_segment_state states[MAX_SEGMENTS];
    uint32_t copy_count;
    struct kl_segment_index *index;
};

static int64_t below(struct model *model, int64_t bound)
{
    return (int64_t)kl_rng_below(&model->rng, (uint64_t)bound);
}

static struct kl_epoch_view view_of(const struct model_log *log, struct kl_epoch_offset *room)
{
    size_t count = 0;
    for (int64_t offset = log->start; offset < log->end; offset++) {
        if (count == 0 || room[count - 1].epoch != log->epoch_of[offset]) {
            room[count++] = (struct kl_epoch_offset){ log->epoch_of[offset], offset };
        }
    }
    return (struct kl_epoch_view){ room, count, log->end };
}

static int64_t valid_end(const struct model *model, uint32_t number, int64_t offset)
{
    const struct model_log *copy = &model->copies[number];
    while (model->states[number] == KL_SEGMENT_COPY_FINISHED && offset >= copy->start &&
           offset < KL_MIN(copy->end, model->log.end) &&
           copy->epoch_of[offset] == model->log.epoch_of[offset]) {
        offset++;
    }
    return offset;
}

static int64_t best_valid_end(const struct model *model, int64_t offset)
{
    int64_t best = offset;
    for (uint32_t number = 0; number < model->copy_count; number++) {
        best = KL_MAX(best, valid_end(model, number, offset));
    }
    return best;
}

static void start_copy(struct model *model)
{
    struct kl_epoch_offset room[MAX_OFFSETS];
    struct model_log *copy = &model->copies[model->copy_count];
    *copy = model->log;
    copy->start = below(model, model->log.end);
    const int64_t size = 1 + below(model, 40);
    copy->end = KL_MIN(copy->start + size, model->log.end);
    ck_assert(fixture_start(model->index, model->copy_count++, view_of(copy, room)));
}

static void update_copy(struct model *model)
{
    const uint32_t number = (uint32_t)below(model, model->copy_count);
    const enum kl_segment_state from = model->states[number];
    const enum kl_segment_state to =
        below(model, 2) ? KL_SEGMENT_COPY_FINISHED : (enum kl_segment_state)(1 + below(model, 3));
    const bool is_valid =
        to == from + 1 || (from == KL_SEGMENT_COPY_STARTED && to == KL_SEGMENT_DELETE_STARTED);
    ck_assert(fixture_update(model->index, number, to) == is_valid);
    model->states[number] = is_valid ? to : from;
    ck_assert_int_eq(kl_segment_index_state(model->index, fixture_id(number)),
                     model->states[number]);
}

static void step(struct model *model)
{
    const int64_t choice = below(model, 20);
    if (choice == 0) {
        const int64_t lost = below(model, 30);
        model->log.end -= KL_MIN(lost, model->log.end);
        model->epoch++;
    } else if (choice < 6 || model->log.end == 0) {
        for (int64_t left = below(model, 12); left > 0 && model->log.end < MAX_OFFSETS; left--) {
            model->log.epoch_of[model->log.end++] = model->epoch;
        }
    } else if (choice < 10 && model->copy_count < MAX_SEGMENTS) {
        start_copy(model);
    } else if (model->copy_count > 0) {
        update_copy(model);
    }
}

static void compare(struct model *model)
{
    struct kl_epoch_offset room[MAX_OFFSETS];
    struct kl_arena arena = { 0 };
    const struct kl_epoch_view history = view_of(&model->log, room);
    const int64_t offset = below(model, model->log.end + 2);
    const int64_t best = best_valid_end(model, offset);
    struct kl_segment_match match;
    ck_assert(kl_segment_index_find(model->index, history, offset, &arena, &match) ==
              (best > offset));
    if (best > offset) {
        ck_assert_int_eq(match.valid_end_offset, best);
        ck_assert_int_eq(valid_end(model, fixture_number(match.segment.id), offset), best);
    }
    int64_t uncopied = offset;
    while (best_valid_end(model, uncopied) > uncopied) {
        uncopied++;
    }
    ck_assert_int_eq(kl_segment_index_copied_end(model->index, history, offset), uncopied);

    /* Even if everything has expired, retention passes no local record that lacks a copy. */
    const struct kl_retention_input input = {
        .index = model->index,
        .history = history,
        .local_start_offset = offset,
        .now_ms = 1000,
    };
    ck_assert_int_le(kl_retention_start_offset(&input), uncopied);
    kl_arena_fini(&arena);
}

START_TEST(the_index_agrees_with_the_model)
{
    struct kl_rng rng = unit_rng();
    for (int run = 0; run < 50; run++) {
        struct model *model = KL_NEW(struct model);
        model->rng.state = kl_rng_next(&rng);
        model->index = fixture_index();
        for (int i = 0; i < STEP_COUNT; i++) {
            step(model);
            compare(model);
        }
        kl_segment_index_free(model->index);
        free(model);
    }
}
END_TEST

UNIT_CASE(simulation, tc)
{
    tcase_set_timeout(tc, 300);
    tcase_add_test(tc, the_index_agrees_with_the_model);
}
