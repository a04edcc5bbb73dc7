/* Parses zstd's FSE table descriptions and builds decoding tables from them (RFC 8878, section
 * 4.1.1). */
#include "portability/zstd_fse.h"

#define MIN_ACCURACY_LOG 5

void kl_fse_table_build(struct kl_fse_table *table, const struct kl_fse_alphabet *alphabet,
                        unsigned accuracy_log, const int16_t *probabilities, size_t symbol_count)
{
    const uint32_t size = 1U << accuracy_log;
    table->accuracy_log = accuracy_log;

    /* Symbols with probability -1 ("less than 1") take the last states. The other symbols are
     * spread over the remaining states. */
    uint32_t spread_end = size;
    uint16_t next_rank[KL_FSE_MAX_SYMBOLS] = { 0 };
    for (size_t symbol = 0; symbol < symbol_count; symbol++) {
        next_rank[symbol] = probabilities[symbol] < 0 ? 1 : (uint16_t)probabilities[symbol];
        if (probabilities[symbol] < 0) {
            table->states[--spread_end].symbol = (uint8_t)symbol;
        }
    }
    const uint32_t step = (size >> 1) + (size >> 3) + 3;
    uint32_t position = 0;
    for (size_t symbol = 0; symbol < symbol_count; symbol++) {
        for (int i = 0; i < probabilities[symbol]; i++) {
            table->states[position].symbol = (uint8_t)symbol;
            do {
                position = (position + step) & (size - 1);
            } while (position >= spread_end);
        }
    }

    for (struct kl_fse_state *state = table->states; state < table->states + size; state++) {
        const uint32_t rank = next_rank[state->symbol]++;
        state->bit_count = (uint8_t)(accuracy_log - kl_highest_bit(rank));
        state->baseline = (uint16_t)((rank << state->bit_count) - size);
        state->extra_bits = alphabet->extra_bits[state->symbol];
    }
}

/* Returns up to 16 bits of a table description, which is read forwards. Bits past its end are
 * zero. */
static uint32_t peek(struct kl_bytes bytes, size_t bit_position, unsigned count)
{
    uint64_t word = 0;
    if (kl_cursor_skip(&bytes, bit_position / 8)) {
        kl_cursor_take_number(&bytes, 3, &word);
    }
    return (uint32_t)(word >> (bit_position % 8)) & ((1U << count) - 1);
}

/* Reads a number from 0 to max. Small values are encoded with one bit fewer. */
static uint32_t read_up_to(struct kl_bytes bytes, size_t *bit_position, uint32_t max)
{
    const unsigned short_bits = kl_highest_bit(max);
    const uint32_t short_count = (2U << short_bits) - 1 - max;
    const uint32_t value = peek(bytes, *bit_position, short_bits + 1);
    const uint32_t low = value & ((1U << short_bits) - 1);
    *bit_position += short_bits + (low >= short_count);
    return low < short_count || value == low ? low : value - short_count;
}

bool kl_fse_table_read(struct kl_fse_table *table, const struct kl_fse_alphabet *alphabet,
                       struct kl_bytes *rest)
{
    const unsigned accuracy_log = MIN_ACCURACY_LOG + peek(*rest, 0, 4);
    if (accuracy_log > alphabet->max_accuracy_log) {
        return false;
    }
    size_t bit_position = 4;
    int16_t probabilities[KL_FSE_MAX_SYMBOLS] = { 0 };
    size_t count = 0;
    uint32_t unassigned = 1U << accuracy_log;
    while (unassigned > 0 && count < alphabet->symbol_count) {
        const int probability = (int)read_up_to(*rest, &bit_position, unassigned + 1) - 1;
        probabilities[count++] = (int16_t)probability;
        unassigned -= probability < 0 ? 1 : (uint32_t)probability;
        /* A zero probability is followed by the number of further zeros, in two-bit fields. */
        for (uint32_t zeros = 3; probability == 0 && zeros == 3; bit_position += 2) {
            zeros = peek(*rest, bit_position, 2);
            count += zeros;
        }
    }
    if (unassigned > 0 || !kl_cursor_skip(rest, (bit_position + 7) / 8)) {
        return false;
    }
    kl_fse_table_build(table, alphabet, accuracy_log, probabilities, count);
    return true;
}
