/* Fuzzes a share-partition. The first piece holds the batches of its log, the second is its stored
 * state as a ReadShareGroupState response, and each further piece is a ShareFetch request.
 *
 * The ranges must stay contiguous, a fetch must acquire only what was available, and each batch of
 * dead letters must be one that a broker accepts. */
#include "field_values.h"
#include "fuzz.h"
#include "klamm/protocol/messages/share_group_state.h"
#include "klamm/record/builder.h"
#include "share/leader/dead_letter_batch.h"

#define VERSION 2
#define MAX_LOG_BATCHES 64
#define LOCK_MS 1000

struct run {
    struct kl_share_partition partition;
    struct kl_bytes log;
    struct kl_scanned_batch batches[MAX_LOG_BATCHES];
    size_t batch_count;
    int64_t end_offset;
    int64_t now_ms;
    struct kl_arena *arena;
};

/* Gives the batches consecutive offsets, as a leader does, and ignores what follows them. */
static void load_log(struct run *run, struct kl_bytes bytes)
{
    struct kl_bytes rest = bytes;
    struct kl_bytes batch;
    struct kl_batch_header header;
    fuzz_fix_batch_checksums(bytes);
    while (run->batch_count < MAX_LOG_BATCHES &&
           kl_batch_next(&rest, &batch, &header, NULL) == KL_OK) {
        kl_batch_assign((uint8_t *)batch.data, run->end_offset, 0);
        run->batches[run->batch_count++] = (struct kl_scanned_batch){
            .first_offset = run->end_offset,
            .last_offset = run->end_offset + header.last_offset_delta,
            .is_deliverable = !header.is_control,
        };
        run->end_offset += (int64_t)header.last_offset_delta + 1;
        run->log = (struct kl_bytes){ bytes.data, run->log.size + batch.size };
    }
}

static bool load_state(struct run *run, struct kl_bytes bytes)
{
    struct kl_read_share_group_state_response response;
    struct kl_decoder decoder = { .rest = bytes, .arena = run->arena };
    if (!kl_decode(&decoder, &kl_read_share_group_state_schema.response, 0, &response) ||
        response.results.count == 0 || response.results.items[0].partitions.count == 0) {
        return false;
    }
    const struct kl_read_share_group_state_response_partition *result =
        response.results.items[0].partitions.items;
    struct kl_share_state stored = {
        .start_offset = result->start_offset,
        .batches.items =
            KL_ARENA_ARRAY(run->arena, struct kl_state_batch, result->state_batches.count),
    };
    KL_EACH(batch, result->state_batches) {
        stored.batches.items[stored.batches.count++] =
            (struct kl_state_batch){ batch->first_offset, batch->last_offset, batch->delivery_state,
                                     batch->delivery_count };
    }
    const struct kl_share_limits limits = { .lock_duration_ms = LOCK_MS,
                                            .delivery_count_limit = 4,
                                            .max_record_locks = 20,
                                            .has_dead_letter_topic = true };
    return kl_share_partition_init(&run->partition, limits, &stored, 0);
}

static void check_ranges(const struct kl_share_partition *partition)
{
    int64_t offset = partition->start_offset;
    KL_EACH(range, partition->ranges) {
        KL_ASSERT(range->first_offset == offset && range->last_offset >= offset);
        KL_ASSERT((range->member != 0) == (range->state == KL_DELIVERY_ACQUIRED));
        offset = range->last_offset + 1;
    }
    KL_ASSERT(offset == partition->end_offset);
}

static void fetch(struct run *run, const struct kl_share_fetch_request *request, uint64_t member)
{
    struct kl_share_partition *partition = &run->partition;
    const struct kl_share_acquisition acquisition = {
        .member = member,
        .max_records = request->max_records,
        .is_record_limited = request->share_acquire_mode == 1,
        .now_ms = run->now_ms,
        .read_offset = kl_share_partition_next_offset(partition),
        .read_end_offset = run->end_offset,
        .batches = run->batches,
        .batch_count = run->batch_count,
    };
    if (request->max_records <= 0 || acquisition.read_offset < 0 ||
        acquisition.read_offset >= run->end_offset) {
        return;
    }
    KL_ASSERT(kl_share_partition_last_offset(partition, request->max_records) >=
              acquisition.read_offset);
    struct kl_share_ranges before = partition->ranges;
    before.items = (struct kl_share_range *)kl_arena_bytes(
                       run->arena, (struct kl_bytes){ (const uint8_t *)before.items,
                                                      before.count * sizeof(*before.items) })
                       .data;
    struct kl_share_fetch_response_acquired_array acquired = { 0 };
    const int32_t count =
        kl_share_partition_acquire(partition, &acquisition, run->arena, &acquired);
    KL_ASSERT(!acquisition.is_record_limited || count <= request->max_records);
    /* Without progress, a waiting fetch would be retried forever. */
    KL_ASSERT(kl_share_partition_next_offset(partition) != acquisition.read_offset);
    KL_EACH(taken, acquired) {
        KL_ASSERT(taken->delivery_count > 0);
        KL_EACH(range, before) {
            KL_ASSERT(range->state == KL_DELIVERY_AVAILABLE ||
                      range->last_offset < taken->first_offset ||
                      range->first_offset > taken->last_offset);
        }
    }
}

static void write_dead_letters(struct run *run, struct kl_share_range range)
{
    const struct kl_dead_letter_source source = {
        .group_id = KL_STR("g"),
        .topic = KL_STR("a"),
        .ranges = { .items = &range, .count = 1 },
        .max_count = 8,
        .batches = run->log,
        .end_offset = INT64_MAX,
    };
    struct kl_dead_letter_batch letters;
    struct kl_error error = { 0 };
    if (fuzz_is_ok(kl_dead_letter_batch_build(&source, &letters, &error), &error)) {
        struct kl_batch_header header;
        struct kl_batch_reader reader;
        struct kl_record record;
        FUZZ_MUST(kl_batch_header_parse(kl_buf_bytes(&letters.bytes), &header, &error), error);
        kl_batch_reader_init(&reader, kl_buf_bytes(&letters.bytes), &header, KL_READ_CONTENTS);
        int64_t count = 0;
        while (kl_batch_reader_next(&reader, &record)) {
            count++;
        }
        KL_ASSERT(reader.status == KL_OK && count == letters.last_offset - range.first_offset + 1);
        kl_batch_reader_fini(&reader);
        kl_share_partition_finish_archiving(&run->partition, range.first_offset,
                                            letters.last_offset);
    }
    kl_buf_fini(&letters.bytes);
}

/* The request's other fields choose what happens after it. */
static void pass_time(struct run *run, const struct kl_share_fetch_request *request)
{
    struct kl_share_partition *partition = &run->partition;
    if (partition->is_writing) {
        kl_share_partition_end_write(partition, request->min_bytes >= 0);
    }
    if (partition->needs_write) {
        kl_share_partition_begin_write(partition, run->arena);
    }
    run->now_ms += KL_MAX(request->max_wait_ms, 0);
    kl_share_partition_expire(partition, run->now_ms);
    KL_EACH(range, partition->ranges) {
        if (kl_share_range_awaits_dead_letters(range)) {
            write_dead_letters(run, *range);
            return;
        }
    }
}

static bool serve(struct run *run, struct kl_bytes bytes)
{
    struct kl_share_fetch_request request;
    struct kl_decoder decoder = { .rest = bytes, .arena = run->arena };
    if (!kl_decode(&decoder, &kl_share_fetch_schema.request, VERSION, &request)) {
        return false;
    }
    const uint64_t member = 1 + request.member_id.size;
    KL_EACH(topic, request.topics) {
        KL_EACH(partition, topic->partitions) {
            const struct kl_share_acknowledgement acknowledgement = {
                .member = member,
                .batches = partition->acknowledgement_batches,
                .may_renew = request.is_renew_ack,
                .now_ms = run->now_ms,
            };
            if (!kl_share_acknowledgement_check(&acknowledgement)) {
                kl_share_partition_acknowledge(&run->partition, &acknowledgement);
            }
        }
    }
    if (request.share_session_epoch == -1) {
        kl_share_partition_release(&run->partition, member);
    } else {
        fetch(run, &request, member);
    }
    pass_time(run, &request);
    check_ranges(&run->partition);
    return true;
}

static bool run_input(const struct fuzz_input *input)
{
    struct run run = { .log = KL_BYTES_EMPTY, .now_ms = 1, .arena = input->arena };
    load_log(&run, fuzz_piece(input, 0));
    if (!load_state(&run, fuzz_piece(input, 1))) {
        return false;
    }
    bool is_served = true;
    for (size_t i = 2; is_served && i < input->count; i++) {
        is_served = serve(&run, input->items[i]);
    }
    kl_share_partition_fini(&run.partition);
    return is_served;
}

static void seed_state(struct kl_rng *rng, struct kl_arena *arena)
{
    struct kl_read_share_group_state_response response =
        kl_read_share_group_state_response_defaults;
    struct kl_read_share_group_state_response_partition *result =
        kl_read_share_group_state_response_partition_push(
            arena,
            &kl_read_share_group_state_response_topic_push(arena, &response.results)->partitions);
    result->start_offset = (int64_t)kl_rng_below(rng, 2) - 1;
    *kl_read_share_group_state_response_batch_push(arena, &result->state_batches) =
        (struct kl_read_share_group_state_response_batch){
            .first_offset = 3,
            .last_offset = 5,
            .delivery_state = (int8_t)kl_rng_below(rng, KL_DELIVERY_ARCHIVED + 1),
            .delivery_count = 2,
        };
    kl_encode_buf(fuzz_seed_piece(), &kl_read_share_group_state_schema.response, 0, &response);
}

static void seed_request(struct kl_rng *rng, struct kl_arena *arena, int64_t offset)
{
    struct kl_share_fetch_request request = kl_share_fetch_request_defaults;
    request.max_records = 1 + (int32_t)kl_rng_below(rng, 8);
    request.max_wait_ms = (int32_t)kl_rng_below(rng, LOCK_MS / 2);
    request.share_acquire_mode = (int8_t)kl_rng_below(rng, 2);
    request.is_renew_ack = true;
    struct kl_share_fetch_request_partition *partition = kl_share_fetch_request_partition_push(
        arena, &kl_share_fetch_request_topic_push(arena, &request.topics)->partitions);
    struct kl_share_fetch_request_batch *batch =
        kl_share_fetch_request_batch_push(arena, &partition->acknowledgement_batches);
    batch->first_offset = batch->last_offset = offset;
    *kl_i8_push(arena, &batch->acknowledge_types) =
        (int8_t)kl_rng_below(rng, KL_ACKNOWLEDGE_TYPE_COUNT);
    kl_encode_buf(fuzz_seed_piece(), &kl_share_fetch_schema.request, VERSION, &request);
}

static void seed(struct kl_rng *rng, struct kl_arena *arena)
{
    for (int i = 0; i < 40; i++) {
        struct kl_buf *log = fuzz_seed_piece();
        for (int j = 0; j < 6; j++) {
            fuzz_write_batch(log, rng);
        }
        seed_state(rng, arena);
        for (int64_t offset = 0; offset < 12; offset++) {
            seed_request(rng, arena, KL_MAX(offset - 1, 0));
        }
        fuzz_seed_end();
    }
}

static bool locate(struct kl_bytes piece, struct kl_rng *rng,
                   struct fuzz_message_location *location)
{
    (void)piece;
    *location = kl_rng_below(rng, 4) > 0
                    ? (struct fuzz_message_location){ &kl_share_fetch_schema.request, VERSION }
                    : (struct fuzz_message_location){ &kl_read_share_group_state_schema.response };
    return true;
}

const struct fuzz_target fuzz_shares = { "shares", seed, run_input, .locate = locate };
