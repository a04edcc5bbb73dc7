/* Checks a zstd block's Huffman tree description and literal streams, without decoding the
 * literals. */
#include "portability/zstd_literals.h"

#include "portability/zstd_fse.h"

enum literals_type {
    LITERALS_RAW,
    LITERALS_RLE,
    LITERALS_COMPRESSED,
    LITERALS_TREELESS
};

#define MAX_WEIGHTS 255
#define MAX_WEIGHT_ACCURACY_LOG 6
#define FIRST_DIRECT_HEADER 128 /* From this value on, the weights are plain 4-bit numbers. */

#define STREAM_COUNT 4
#define CODES_PER_REFILL 4

/* How many symbols have each weight. */
typedef uint32_t weight_counts[16];

/* Counts FSE-compressed Huffman weights. Two FSE states alternate, until one of them needs more
 * bits than the stream has left. */
static bool count_compressed_weights(struct kl_bytes bytes, weight_counts counts)
{
    static const struct kl_fse_alphabet weights = { KL_HUFFMAN_MAX_BITS + 1,
                                                    MAX_WEIGHT_ACCURACY_LOG };
    struct kl_fse_table table;
    struct kl_bitstream stream;
    if (!kl_fse_table_read(&table, &weights, &bytes) || !kl_bitstream_init(&stream, bytes) ||
        !kl_bitstream_refill(&stream)) {
        return false;
    }
    const struct kl_fse_state *state = kl_fse_first_state(&table, &stream);
    const struct kl_fse_state *other = kl_fse_first_state(&table, &stream);
    for (int count = 1; count < MAX_WEIGHTS && kl_bitstream_refill(&stream); count++) {
        counts[state->symbol]++;
        const struct kl_fse_state *next = kl_fse_next_state(&table, state, &stream);
        if (stream.bits_left < 0) {
            counts[other->symbol]++;
            return true;
        }
        state = other;
        other = next;
    }
    return false;
}

static bool count_weights(struct kl_bytes *rest, weight_counts counts)
{
    uint64_t header;
    struct kl_bytes bytes;
    if (!kl_cursor_take_number(rest, 1, &header)) {
        return false;
    }
    if (header < FIRST_DIRECT_HEADER) {
        return kl_cursor_take(rest, header, &bytes) && count_compressed_weights(bytes, counts);
    }
    const size_t count = header - FIRST_DIRECT_HEADER + 1;
    if (!kl_cursor_take(rest, (count + 1) / 2, &bytes)) {
        return false;
    }
    for (size_t i = 0; i < count; i++) {
        counts[i % 2 ? bytes.data[i / 2] & 15 : bytes.data[i / 2] >> 4]++;
    }
    return true;
}

static bool read_code(struct kl_bytes *rest, struct kl_huffman_lengths *code)
{
    weight_counts counts = { 0 };
    if (!count_weights(rest, counts)) {
        return false;
    }
    uint32_t total = 0;
    for (unsigned weight = 1; weight < 16; weight++) {
        total += counts[weight] << (weight - 1);
    }
    if (total == 0 || total >= 1U << KL_HUFFMAN_MAX_BITS) {
        return false;
    }
    /* The last symbol's weight is implied: it brings the total to a power of two. */
    code->max_bits = kl_highest_bit(total) + 1;
    const uint32_t missing = (1U << code->max_bits) - total;
    counts[kl_highest_bit(missing) + 1]++;

    uint8_t *at = code->lengths;
    for (unsigned weight = 1; weight <= code->max_bits; weight++) {
        const size_t size = (size_t)counts[weight] << (weight - 1);
        memset(at, (int)(code->max_bits + 1 - weight), size);
        at += size;
    }
    return (missing & (missing - 1)) == 0;
}

static inline void skip_code(struct kl_bitstream *stream, const struct kl_huffman_lengths *code)
{
    kl_bitstream_skip(stream, code->lengths[stream->word >> (64 - code->max_bits)]);
}

static bool holds_exactly(struct kl_bitstream stream, const struct kl_huffman_lengths *code,
                          uint64_t count)
{
    for (; count > 0 && kl_bitstream_refill(&stream); count--) {
        skip_code(&stream, code);
    }
    return stream.bits_left == 0;
}

static bool check_four_streams(struct kl_bytes rest, const struct kl_huffman_lengths *code,
                               uint64_t count)
{
    const uint64_t share = (count + STREAM_COUNT - 1) / STREAM_COUNT;
    struct kl_bytes sizes;
    if (3 * share > count || !kl_cursor_take(&rest, 3 * sizeof(uint16_t), &sizes)) {
        return false;
    }
    struct kl_bitstream streams[STREAM_COUNT];
    for (size_t i = 0; i < STREAM_COUNT; i++) {
        uint64_t size;
        struct kl_bytes bytes;
        const bool is_last = !kl_cursor_take_number(&sizes, sizeof(uint16_t), &size);
        if (!kl_cursor_take(&rest, is_last ? rest.size : size, &bytes) ||
            !kl_bitstream_init(&streams[i], bytes)) {
            return false;
        }
    }
    /* Within a stream, each code's position depends on the previous code, so the four streams are
     * interleaved to let the CPU work on them in parallel. */
    struct kl_bitstream a = streams[0];
    struct kl_bitstream b = streams[1];
    struct kl_bitstream c = streams[2];
    struct kl_bitstream d = streams[3];
    const uint64_t last_share = count - (3 * share);
    uint64_t done = 0;
    for (; done + CODES_PER_REFILL <= last_share; done += CODES_PER_REFILL) {
        if (!kl_bitstream_refill(&a) || !kl_bitstream_refill(&b) || !kl_bitstream_refill(&c) ||
            !kl_bitstream_refill(&d)) {
            return false;
        }
        for (int i = 0; i < CODES_PER_REFILL; i++) {
            skip_code(&a, code);
            skip_code(&b, code);
            skip_code(&c, code);
            skip_code(&d, code);
        }
    }
    return holds_exactly(a, code, share - done) && holds_exactly(b, code, share - done) &&
           holds_exactly(c, code, share - done) && holds_exactly(d, code, last_share - done);
}

bool kl_zstd_literals_check(struct kl_bytes *block, struct kl_huffman_lengths *code,
                            uint64_t *literal_count)
{
    if (block->size == 0) {
        return false;
    }
    const enum literals_type type = block->data[0] & 3;
    const unsigned size_format = (block->data[0] >> 2) & 3;
    uint64_t header;
    if (type == LITERALS_RAW || type == LITERALS_RLE) {
        static const uint8_t header_bytes[] = { 1, 2, 1, 3 };
        const bool has_header = kl_cursor_take_number(block, header_bytes[size_format], &header);
        *literal_count = header >> (header_bytes[size_format] == 1 ? 3 : 4);
        return has_header && kl_cursor_skip(block, type == LITERALS_RLE ? 1 : *literal_count);
    }

    /* The header holds the number of literals, and then their compressed size. */
    static const uint8_t size_bits[] = { 10, 10, 14, 18 };
    const unsigned bits = size_bits[size_format];
    struct kl_bytes streams;
    if (!kl_cursor_take_number(block, (4 + (2 * bits)) / 8, &header) ||
        !kl_cursor_take(block, header >> (4 + bits), &streams) ||
        !(type == LITERALS_COMPRESSED ? read_code(&streams, code) : code->max_bits > 0)) {
        return false;
    }
    *literal_count = (header >> 4) & ((1U << bits) - 1);
    if (size_format > 0) {
        return check_four_streams(streams, code, *literal_count);
    }
    struct kl_bitstream stream;
    return kl_bitstream_init(&stream, streams) && holds_exactly(stream, code, *literal_count);
}
