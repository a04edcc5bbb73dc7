/* Checks the header and the blocks of a zstd frame (RFC 8878, section 3.1.1). */
#include "portability/zstd_frame.h"

#include <zstd.h>

#include "portability/zstd_literals.h"
#include "portability/zstd_sequences.h"

#define MAGIC_BYTES 4
#define BLOCK_HEADER_BYTES 3
#define FLAG_SINGLE_SEGMENT 0x20
#define MIN_WINDOW_LOG 10

/* libzstd's default window limit for streaming, which the Java client does not raise. */
#define MAX_WINDOW_BYTES (128 * KL_MIB)

#define MALFORMED "the zstd data has a malformed block, or a match outside its window"

enum block_type {
    BLOCK_RAW,
    BLOCK_RLE,
    BLOCK_COMPRESSED
};

struct frame {
    uint64_t max_block_bytes;
    uint64_t content_bytes; /* The decompressed size of the blocks so far. */
    struct kl_huffman_lengths code;
    struct kl_zstd_sequences sequences;
};

bool kl_zstd_frame_is_standard(struct kl_bytes frame)
{
    uint64_t magic;
    return kl_cursor_take_number(&frame, MAGIC_BYTES, &magic) && magic == ZSTD_MAGICNUMBER;
}

static bool read_header(struct kl_bytes *rest, uint64_t content_size, uint64_t *window_bytes)
{
    static const uint8_t dictionary_id_bytes[] = { 0, 1, 2, 4 };
    uint64_t flags;
    if (!kl_cursor_skip(rest, MAGIC_BYTES) || !kl_cursor_take_number(rest, 1, &flags)) {
        return false;
    }
    const bool is_single_segment = flags & FLAG_SINGLE_SEGMENT;
    *window_bytes = content_size;
    if (!is_single_segment) {
        uint64_t descriptor;
        if (!kl_cursor_take_number(rest, 1, &descriptor)) {
            return false;
        }
        const uint64_t base = (uint64_t)1 << (MIN_WINDOW_LOG + (descriptor >> 3));
        *window_bytes = base + (base / 8 * (descriptor & 7));
    }
    const uint64_t size_flag = flags >> 6;
    const size_t content_size_bytes = size_flag > 0 || is_single_segment ? 1U << size_flag : 0;
    return kl_cursor_skip(rest, dictionary_id_bytes[flags & 3] + content_size_bytes);
}

static bool check_block(struct frame *frame, uint64_t header, struct kl_bytes *rest)
{
    const enum block_type type = (header >> 1) & 3;
    uint64_t size = header >> 3;
    struct kl_bytes block;
    if (size > frame->max_block_bytes ||
        !kl_cursor_take(rest, type == BLOCK_RLE ? 1 : size, &block)) {
        return false;
    }
    if (type == BLOCK_COMPRESSED && !(kl_zstd_literals_check(&block, &frame->code, &size) &&
                                      kl_zstd_sequences_check(&frame->sequences, block, &size))) {
        return false;
    }
    frame->content_bytes += size;
    return type <= BLOCK_COMPRESSED && size <= frame->max_block_bytes;
}

const char *kl_zstd_frame_check(struct kl_bytes bytes)
{
    const uint64_t content_size = ZSTD_getFrameContentSize(bytes.data, bytes.size);
    uint64_t window_bytes;
    if (!read_header(&bytes, content_size, &window_bytes)) {
        return "the zstd header is incomplete";
    }
    if (window_bytes > MAX_WINDOW_BYTES) {
        return "the zstd frame has a window of over 128 MiB, which the Java client refuses";
    }
    /* Not zeroed: its tables are large, and are written before they are read. */
    struct frame frame;
    frame.max_block_bytes = KL_MIN(window_bytes, (uint64_t)ZSTD_BLOCKSIZE_MAX);
    frame.content_bytes = 0;
    frame.code.max_bits = 0;
    kl_zstd_sequences_init(&frame.sequences, window_bytes);

    uint64_t header;
    do {
        if (!kl_cursor_take_number(&bytes, BLOCK_HEADER_BYTES, &header) ||
            !check_block(&frame, header, &bytes)) {
            return MALFORMED;
        }
    } while (!(header & 1));
    if (content_size != ZSTD_CONTENTSIZE_UNKNOWN && content_size != frame.content_bytes) {
        return "the zstd data does not have the size that it declares";
    }
    return NULL;
}
