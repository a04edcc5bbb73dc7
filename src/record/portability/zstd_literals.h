/* Checks the literals section of a zstd block (RFC 8878, sections 3.1.1.3.1 and 4.2).
 * Threads: any. */
#pragma once

#include "portability/cursor.h"

#define KL_HUFFMAN_MAX_BITS 12

/* The length of the code that each run of max_bits bits starts with. */
struct kl_huffman_lengths {
    unsigned max_bits; /* 0 until a block of the frame has described a code. */
    uint8_t lengths[1 << KL_HUFFMAN_MAX_BITS];
};

/* Takes the section from the front of block, and gives the number of its literals. False unless
 * each Huffman stream holds exactly its share of them. code carries over to the next block. */
bool kl_zstd_literals_check(struct kl_bytes *block, struct kl_huffman_lengths *code,
                            uint64_t *literal_count);
