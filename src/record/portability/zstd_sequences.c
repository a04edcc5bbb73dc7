/* Decodes a zstd block's sequences to check their offsets and add up their match lengths, without
 * copying any data. */
#include "portability/zstd_sequences.h"

enum table_mode {
    MODE_PREDEFINED,
    MODE_RLE,
    MODE_COMPRESSED,
    MODE_REPEAT
};

#define RESERVED_MODE_BITS 3

/* The most bits that one sequence uses to update its three FSE states. */
#define MAX_STATE_BITS (3 * KL_FSE_MAX_ACCURACY_LOG)

#define LITERALS_LENGTH_CODES 36
#define OFFSET_CODES 32
#define PREDEFINED_OFFSET_CODES 29
#define MATCH_LENGTH_CODES 53

/* The values in these tables are defined by RFC 8878. */
static const struct field {
    struct kl_fse_alphabet codes;
    size_t predefined_count;
    unsigned predefined_accuracy_log;
    int16_t predefined[MATCH_LENGTH_CODES];
} fields[KL_ZSTD_FIELD_COUNT] = {
    [KL_ZSTD_LITERALS_LENGTH] = {
        .codes.symbol_count = LITERALS_LENGTH_CODES,
        .codes.max_accuracy_log = 9,
        .codes.extra_bits = { [16] = 1, 1, 1, 1, 2, 2, 3, 3, 4, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16 },
        .predefined_count = LITERALS_LENGTH_CODES,
        .predefined_accuracy_log = 6,
        .predefined = { 4, 3, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 1, 1,  1,  2,  2,
                        2, 2, 2, 2, 2, 2, 2, 3, 2, 1, 1, 1, 1, 1, -1, -1, -1, -1 },
    },
    [KL_ZSTD_OFFSET] = {
        .codes.symbol_count = OFFSET_CODES,
        .codes.max_accuracy_log = 8,
        .codes.extra_bits = { 0,  1,  2,  3,  4,  5,  6,  7,  8,  9,  10, 11, 12, 13, 14, 15,
                              16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31 },
        .predefined_count = PREDEFINED_OFFSET_CODES,
        .predefined_accuracy_log = 5,
        .predefined = { 1, 1, 1, 1, 1, 1, 2, 2, 2, 1,  1,  1,  1,  1, 1,
                        1, 1, 1, 1, 1, 1, 1, 1, 1, -1, -1, -1, -1, -1 },
    },
    [KL_ZSTD_MATCH_LENGTH] = {
        .codes.symbol_count = MATCH_LENGTH_CODES,
        .codes.max_accuracy_log = 9,
        .codes.extra_bits = { [32] = 1, 1, 1, 1, 2, 2, 3, 3, 4, 4, 5, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16 },
        .predefined_count = MATCH_LENGTH_CODES,
        .predefined_accuracy_log = 6,
        .predefined = { 1, 4, 3, 2, 2, 2, 2, 2, 2, 1, 1,  1,  1,  1,  1,  1,  1, 1,
                        1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1,  1,  1,  1,  1,  1,  1, 1,
                        1, 1, 1, 1, 1, 1, 1, 1, 1, 1, -1, -1, -1, -1, -1, -1, -1 },
    },
};

static const uint32_t match_length_baselines[MATCH_LENGTH_CODES] = {
    3,  4,  5,  6,  7,  8,  9,  10,  11,  12,  13,   14,   15,   16,   17,    18,    19,    20,
    21, 22, 23, 24, 25, 26, 27, 28,  29,  30,  31,   32,   33,   34,   35,    37,    39,    41,
    43, 47, 51, 59, 67, 83, 99, 131, 259, 515, 1027, 2051, 4099, 8195, 16387, 32771, 65539,
};

void kl_zstd_sequences_init(struct kl_zstd_sequences *sequences, uint64_t window_bytes)
{
    sequences->window_bytes = window_bytes;
    sequences->recent_offsets[0] = 1;
    sequences->recent_offsets[1] = 4;
    sequences->recent_offsets[2] = 8;
    sequences->has_tables = false;
}

static bool read_count(struct kl_bytes *rest, uint64_t *count)
{
    uint64_t first;
    if (!kl_cursor_take_number(rest, 1, &first)) {
        return false;
    }
    if (first < 128) {
        *count = first;
        return true;
    }
    const bool is_whole = kl_cursor_take_number(rest, first < 255 ? 1 : 2, count);
    *count += (first - 128) << 8;
    /* libzstd versions disagree on what follows a count of 0 that is encoded in two bytes. */
    return is_whole && *count > 0;
}

static bool read_table(struct kl_zstd_sequences *sequences, enum kl_zstd_field index,
                       enum table_mode mode, struct kl_bytes *rest)
{
    const struct field *field = &fields[index];
    struct kl_fse_table *table = &sequences->tables[index];
    uint64_t code;
    switch (mode) {
    case MODE_PREDEFINED:
        kl_fse_table_build(table, &field->codes, field->predefined_accuracy_log, field->predefined,
                           field->predefined_count);
        return true;
    case MODE_RLE:
        if (!kl_cursor_take_number(rest, 1, &code) || code >= field->codes.symbol_count) {
            return false;
        }
        table->accuracy_log = 0;
        table->states[0] = (struct kl_fse_state){ .symbol = (uint8_t)code,
                                                  .extra_bits = field->codes.extra_bits[code] };
        return true;
    case MODE_COMPRESSED:
        return kl_fse_table_read(table, &field->codes, rest);
    default:
        return sequences->has_tables;
    }
}

/* Offset values 1 to 3 select a repeat offset. The offset that is used becomes the most recent
 * repeat offset. */
static inline uint64_t resolve_offset(uint64_t recent[3], uint64_t value, bool has_literals)
{
    uint64_t offset = value - 3;
    if (value <= 3) {
        const uint64_t choice = value - has_literals;
        if (choice == 0) {
            return recent[0];
        }
        if (choice == 1) {
            offset = recent[1];
            recent[1] = recent[2];
        } else {
            offset = choice == 2 ? recent[2] : recent[0] - 1;
        }
    }
    recent[2] = recent[1];
    recent[1] = recent[0];
    recent[0] = offset;
    return offset;
}

static bool check_bitstream(struct kl_zstd_sequences *sequences, struct kl_bytes bytes,
                            uint64_t count, uint64_t *content_bytes)
{
    const struct kl_fse_table *tables = sequences->tables;
    struct kl_bitstream stream;
    if (!kl_bitstream_init(&stream, bytes) || !kl_bitstream_refill(&stream)) {
        return false;
    }
    const struct kl_fse_state *literals =
        kl_fse_first_state(&tables[KL_ZSTD_LITERALS_LENGTH], &stream);
    const struct kl_fse_state *offset = kl_fse_first_state(&tables[KL_ZSTD_OFFSET], &stream);
    const struct kl_fse_state *match = kl_fse_first_state(&tables[KL_ZSTD_MATCH_LENGTH], &stream);

    uint64_t recent[3];
    memcpy(recent, sequences->recent_offsets, sizeof(recent));
    uint64_t matched_bytes = 0;
    while (kl_bitstream_refill(&stream)) {
        /* The next states depend only on how many extra bits there are, so the values are read
         * from a copy of the stream, and the CPU can work on both at once. */
        struct kl_bitstream extra = stream;
        const unsigned extra_bits = offset->extra_bits + match->extra_bits + literals->extra_bits;
        kl_bitstream_skip(&stream, extra_bits);

        const uint64_t value =
            ((uint64_t)1 << offset->extra_bits) + kl_bitstream_read(&extra, offset->extra_bits);
        const uint64_t distance = resolve_offset(recent, value, literals->symbol != 0);
        matched_bytes +=
            match_length_baselines[match->symbol] + kl_bitstream_read(&extra, match->extra_bits);
        if (KL_UNLIKELY(distance == 0 || distance > sequences->window_bytes)) {
            return false;
        }
        const bool needs_refill = extra_bits + MAX_STATE_BITS > KL_BITSTREAM_REFILL_BITS;
        if (--count == 0 || (KL_UNLIKELY(needs_refill) && !kl_bitstream_refill(&stream))) {
            break;
        }
        literals = kl_fse_next_state(&tables[KL_ZSTD_LITERALS_LENGTH], literals, &stream);
        match = kl_fse_next_state(&tables[KL_ZSTD_MATCH_LENGTH], match, &stream);
        offset = kl_fse_next_state(&tables[KL_ZSTD_OFFSET], offset, &stream);
    }
    memcpy(sequences->recent_offsets, recent, sizeof(recent));
    *content_bytes += matched_bytes;
    return stream.bits_left == 0;
}

bool kl_zstd_sequences_check(struct kl_zstd_sequences *sequences, struct kl_bytes section,
                             uint64_t *content_bytes)
{
    uint64_t count;
    if (!read_count(&section, &count)) {
        return false;
    }
    if (count == 0) {
        return section.size == 0;
    }
    uint64_t modes;
    if (!kl_cursor_take_number(&section, 1, &modes) || (modes & RESERVED_MODE_BITS)) {
        return false;
    }
    for (enum kl_zstd_field field = 0; field < KL_ZSTD_FIELD_COUNT; field++) {
        if (!read_table(sequences, field, (modes >> (6 - (2 * field))) & 3, &section)) {
            return false;
        }
    }
    sequences->has_tables = true;
    return check_bitstream(sequences, section, count, content_bytes);
}
