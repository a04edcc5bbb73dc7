/* Checks the literals section of a zstd block (RFC 8878, sections 3.1.1.3.1 and 4.2).
 * Threads: any. */
#pragma once

#include "portability/cursor.h"

#define KL_HUFFMAN_MAX_BITS 12

/* A Huffman table that holds only code lengths: for each value of the next max_bits bits, the
 * length of the code that they start with. */
struct kl_huffman_lengths {
    unsigned max_bits; /* 0 until a block of the frame has described a Huffman tree. */
    uint8_t lengths[1 << KL_HUFFMAN_MAX_BITS];
};

/* Consumes the literals section from the front of block, and sets *literal_count. Returns false if
 * the section is malformed, or if a Huffman stream does not hold exactly its number of literals.
 * code must be passed again for the next block, which may reuse the tree. */
bool kl_zstd_literals_check(struct kl_bytes *block, struct kl_huffman_lengths *code,
                            uint64_t *literal_count);
