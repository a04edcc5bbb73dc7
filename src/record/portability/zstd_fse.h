/* zstd's backward bitstreams and its Finite State Entropy (FSE) decoding tables (RFC 8878, section
 * 4.1).
 * Threads: any. */
#pragma once

#include <endian.h>
#include <stdalign.h>
#include <string.h>

#include "portability/cursor.h"

/* A bitstream that is read from its last bit to its first. It loads whole 64-bit words, so the 8
 * bytes before the stream must be readable too. Inside a frame they always are, because headers
 * precede the stream. */
struct kl_bitstream {
    const uint8_t *data;
    int64_t bits_left; /* Negative once the reader has passed the start of the stream. */
    uint64_t word;     /* The next bits, most significant first. */
};

static inline unsigned kl_highest_bit(uint32_t value)
{
    return 31 - (unsigned)__builtin_clz(value);
}

/* The highest set bit of the last byte is a marker, and reading starts just below it. Returns false
 * if there is no marker. */
static inline bool kl_bitstream_init(struct kl_bitstream *stream, struct kl_bytes bytes)
{
    if (bytes.size == 0 || bytes.data[bytes.size - 1] == 0) {
        return false;
    }
    *stream = (struct kl_bitstream){
        .data = bytes.data,
        .bits_left = (int64_t)((8 * (bytes.size - 1)) + kl_highest_bit(bytes.data[bytes.size - 1])),
    };
    return true;
}

#define KL_BITSTREAM_REFILL_BITS 57

/* Makes the next KL_BITSTREAM_REFILL_BITS readable. False if the stream has been overrun. */
static inline bool kl_bitstream_refill(struct kl_bitstream *stream)
{
    if (KL_UNLIKELY(stream->bits_left < 0)) {
        return false;
    }
    uint64_t word;
    memcpy(&word, stream->data + ((stream->bits_left + 7) >> 3) - sizeof(word), sizeof(word));
    stream->word = le64toh(word) << (-stream->bits_left & 7);
    return true;
}

static inline void kl_bitstream_skip(struct kl_bitstream *stream, unsigned count)
{
    stream->word <<= count;
    stream->bits_left -= count;
}

/* count is from 0 to 32. */
static inline uint32_t kl_bitstream_read(struct kl_bitstream *stream, unsigned count)
{
    const uint32_t value = (uint32_t)(stream->word >> 1 >> (63 - count));
    kl_bitstream_skip(stream, count);
    return value;
}

#define KL_FSE_MAX_ACCURACY_LOG 9
#define KL_FSE_MAX_SYMBOLS 53

struct kl_fse_state {
    alignas(8) uint16_t baseline; /* The next state is this plus the next bit_count bits. */
    uint8_t bit_count;
    uint8_t symbol;
    uint8_t extra_bits; /* The symbol's, so that a decoder needs no second look-up. */
};

/* The symbols that one kind of table may hold. */
struct kl_fse_alphabet {
    size_t symbol_count;
    unsigned max_accuracy_log;
    /* For each symbol, how many bits follow it in the stream to complete its value. */
    uint8_t extra_bits[KL_FSE_MAX_SYMBOLS];
};

struct kl_fse_table {
    unsigned accuracy_log;
    struct kl_fse_state states[1 << KL_FSE_MAX_ACCURACY_LOG];
};

/* Builds a decoding table. The probabilities must add up to 1 << accuracy_log, with -1 counted as
 * 1. */
void kl_fse_table_build(struct kl_fse_table *table, const struct kl_fse_alphabet *alphabet,
                        unsigned accuracy_log, const int16_t *probabilities, size_t symbol_count);

/* Builds a decoding table from the FSE table description at the front of rest. Returns false if the
 * description is malformed. */
bool kl_fse_table_read(struct kl_fse_table *table, const struct kl_fse_alphabet *alphabet,
                       struct kl_bytes *rest);

static inline const struct kl_fse_state *kl_fse_first_state(const struct kl_fse_table *table,
                                                            struct kl_bitstream *stream)
{
    return &table->states[kl_bitstream_read(stream, table->accuracy_log)];
}

static inline const struct kl_fse_state *kl_fse_next_state(const struct kl_fse_table *table,
                                                           const struct kl_fse_state *state,
                                                           struct kl_bitstream *stream)
{
    return &table->states[state->baseline + kl_bitstream_read(stream, state->bit_count)];
}
