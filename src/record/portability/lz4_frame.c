/* Walks the header and the block sizes of an lz4 frame to find what the Java client cannot read. */
#include "portability/lz4_frame.h"

#include "portability/cursor.h"

#define MAGIC_BYTES 4
#define CONTENT_SIZE_BYTES 8
#define BLOCK_HEADER_BYTES 4
#define CHECKSUM_BYTES 4

#define FLAG_DICTIONARY_ID 0x01
#define FLAG_CONTENT_SIZE 0x08
#define FLAG_BLOCK_CHECKSUMS 0x10

#define BLOCK_UNCOMPRESSED 0x80000000U

bool kl_lz4_frame_is_portable(struct kl_bytes frame)
{
    uint64_t flags;
    if (!kl_cursor_skip(&frame, MAGIC_BYTES) || !kl_cursor_take_number(&frame, 1, &flags) ||
        (flags & FLAG_DICTIONARY_ID)) {
        return false;
    }
    /* The rest of the header is the block size byte, an optional content size, and a checksum
     * byte. */
    bool is_whole =
        kl_cursor_skip(&frame, 2 + (flags & FLAG_CONTENT_SIZE ? CONTENT_SIZE_BYTES : 0));
    const size_t checksum_bytes = flags & FLAG_BLOCK_CHECKSUMS ? CHECKSUM_BYTES : 0;
    uint64_t block;
    while (is_whole && kl_cursor_take_number(&frame, BLOCK_HEADER_BYTES, &block)) {
        if (block == 0) {
            return true;
        }
        /* Both are empty blocks: a compressed block of one byte holds only a token. */
        if (block == BLOCK_UNCOMPRESSED || block == 1) {
            return false;
        }
        is_whole = kl_cursor_skip(&frame, (block & ~BLOCK_UNCOMPRESSED) + checksum_bytes);
    }
    return false;
}
