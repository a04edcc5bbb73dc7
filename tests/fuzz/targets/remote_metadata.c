/* Fuzzes the records of __remote_log_metadata, and the index that is built from them. Each piece is
 * a record's value. */
#include "fuzz.h"
#include "klamm/tiering/retention.h"

static const struct kl_epoch_offset epochs[] = { { 0, 0 }, { 2, 150 }, { 5, 400 } };
static const struct kl_epoch_view history = { epochs, KL_COUNT_OF(epochs), 1000 };

/* What has been decoded must decode again once it has been encoded, and then stay the same. */
static void check_round_trip(const struct kl_segment_record *record, struct kl_arena *arena)
{
    struct kl_buf first = { 0 };
    struct kl_buf second = { 0 };
    struct kl_segment_record again;
    struct kl_error error = { 0 };
    kl_segment_record_encode(record, &first);
    FUZZ_MUST(kl_segment_record_decode(kl_buf_bytes(&first), arena, &again, &error), error);
    kl_segment_record_encode(&again, &second);
    KL_ASSERT(kl_bytes_equal(kl_buf_bytes(&first), kl_buf_bytes(&second)));
    kl_buf_fini(&first);
    kl_buf_fini(&second);
}

static void check_index(const struct kl_segment_index *index)
{
    struct kl_segment_part part = { 0 };
    for (int64_t offset = 0; kl_segment_index_locate(index, history, offset, &part);
         offset = part.until_offset) {
        const struct kl_segment_summary segment = kl_segment_index_summary(index, part.position);
        KL_ASSERT(segment.state == KL_SEGMENT_COPY_FINISHED);
        KL_ASSERT(offset <= part.from_offset && segment.start_offset <= part.from_offset);
        KL_ASSERT(part.from_offset < part.until_offset);
        KL_ASSERT(part.until_offset <= KL_MIN(segment.end_offset + 1, history.end_offset));
    }
    const struct kl_retention_input input = { .index = index,
                                              .history = history,
                                              .retention_ms = 10,
                                              .retention_bytes = 100,
                                              .now_ms = 1000 };
    KL_ASSERT(kl_retention_start_offset(&input) <= kl_segment_index_copied_end(index, history, 0));
}

static bool run(const struct fuzz_input *input)
{
    struct kl_segment_index *index =
        kl_segment_index_new(KL_STR("t"), (struct kl_uuid){ { 1 } }, 0);
    bool is_accepted = true;
    KL_EACH(value, *input) {
        struct kl_segment_record record;
        struct kl_error error = { 0 };
        const enum kl_status status =
            kl_segment_record_decode(*value, input->arena, &record, &error);
        if (status != KL_NOT_FOUND && fuzz_is_ok(status, &error)) {
            check_round_trip(&record, input->arena);
            is_accepted &= kl_segment_index_apply(index, &record);
            check_index(index);
        } else {
            is_accepted = false;
        }
    }
    kl_segment_index_free(index);
    return is_accepted;
}

static void seed(struct kl_rng *rng, struct kl_arena *arena)
{
    (void)rng;
    (void)arena;
    for (uint8_t i = 0; i < 3; i++) {
        struct kl_segment_record record = {
            .segment = {
                .topic = KL_STR("t"),
                .id = { { i } },
                .end_offset = 200 * ((int64_t)i + 1),
                .size_bytes = 500,
                .epochs = { epochs, (size_t)i + 1 },
                .custom_metadata = kl_str_bytes(KL_STR("key")),
            },
        };
        for (; record.state <= (enum kl_segment_state)(KL_SEGMENT_DELETE_FINISHED - i);
             record.state++) {
            kl_segment_record_encode(&record, fuzz_seed_piece());
        }
    }
    fuzz_seed_end();
}

const struct fuzz_target fuzz_remote_metadata = { "remote_metadata", seed, run };
