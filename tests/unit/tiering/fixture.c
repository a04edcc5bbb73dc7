/* Builds an index of remote segments from short descriptions. */
#include "fixture.h"

#include "klamm/base/endian.h"
#include "unit.h"

struct kl_segment_index *fixture_index(void)
{
    return kl_segment_index_new(KL_STR("t"), fixture_id(1), 3);
}

struct kl_uuid fixture_id(uint32_t number)
{
    struct kl_uuid id = { 0 };
    kl_store_i32(id.bytes + 12, (int32_t)number);
    return id;
}

uint32_t fixture_number(struct kl_uuid id)
{
    return (uint32_t)kl_load_i32(id.bytes + 12);
}

bool fixture_start(struct kl_segment_index *index, uint32_t number, struct kl_epoch_view epochs)
{
    const struct kl_segment_record record = {
        .state = KL_SEGMENT_COPY_STARTED,
        .segment = {
            .id = fixture_id(number),
            .start_offset = epochs.items[0].offset,
            .end_offset = epochs.end_offset - 1,
            .max_timestamp = epochs.end_offset - 1,
            .size_bytes = (int32_t)(epochs.end_offset - epochs.items[0].offset) * 10,
            .epochs = { epochs.items, epochs.count },
        },
    };
    return kl_segment_index_apply(index, &record);
}

bool fixture_update(struct kl_segment_index *index, uint32_t number, enum kl_segment_state state)
{
    return kl_segment_index_apply(
        index, &(struct kl_segment_record){ state, { .id = fixture_id(number) } });
}

void fixture_copy(struct kl_segment_index *index, uint32_t number, struct kl_epoch_view epochs)
{
    if (!fixture_start(index, number, epochs) ||
        !fixture_update(index, number, KL_SEGMENT_COPY_FINISHED)) {
        ck_abort_msg("segment %u was ignored", number);
    }
}
