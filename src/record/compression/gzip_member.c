/* Inflates a gzip member with zlib, using the faster ISA-L for the CRC and for single-block
 * members. */
#include "compression/gzip_member.h"

#include <endian.h>
#include <isa-l/crc.h>
#include <isa-l/igzip_lib.h>
#include <zlib.h>

#include "klamm/base/alloc.h"
#include "klamm/base/assert.h"
#include "layout.h"

#define TRAILER_BYTES 8 /* The CRC-32 and the size of the content. */

/* A mask for a deflate block's first three bits (BFINAL and BTYPE), and their value in a final
 * block with dynamic Huffman codes. */
#define BLOCK_KIND_BITS 7
#define LAST_DYNAMIC_BLOCK 5

/* Set in zlib's data_type when Z_TREES has stopped at the end of a block's header. */
#define AFTER_BLOCK_HEADER 256

struct kl_gzip_member {
    bool has_header;
    uint32_t crc; /* The CRC-32 of the bytes decompressed so far. */
    uint32_t size;
    z_stream zlib;
    struct inflate_state isal;
};

struct kl_gzip_member *kl_gzip_member_new(void)
{
    struct kl_gzip_member *member = KL_NEW(struct kl_gzip_member);
    const int result = inflateInit2(&member->zlib, GZIP_WINDOW_BITS);
    KL_ASSERT(result == Z_OK);
    return member;
}

void kl_gzip_member_free(struct kl_gzip_member *member)
{
    if (member) {
        inflateEnd(&member->zlib);
        free(member);
    }
}

void kl_gzip_member_reset(struct kl_gzip_member *member)
{
    member->has_header = false;
    member->crc = member->size = 0;
    inflateReset(&member->zlib);
}

/* Has zlib verify the gzip header, and then disables zlib's checksum. trailer_matches checks the
 * trailer instead, because ISA-L computes the CRC several times faster. */
static bool read_header(z_stream *zlib)
{
    inflateValidate(zlib, true);
    const int result = inflate(zlib, Z_BLOCK);
    inflateValidate(zlib, false);
    return result == Z_OK;
}

/* Tries to inflate the member with ISA-L, which is twice as fast as zlib. ISA-L accepts Huffman
 * codes that zlib rejects, and cannot pause between blocks to have them checked. So it is used only
 * for a single-block member, which most batches are, and only after zlib has accepted that block's
 * codes. On success, zlib's buffer pointers are advanced as if zlib had inflated the member. On
 * failure, zlib can continue from where it stopped. */
static bool inflate_single_block(struct kl_gzip_member *member)
{
    z_stream *zlib = &member->zlib;
    struct inflate_state *isal = &member->isal;
    if (zlib->avail_in == 0 || (zlib->next_in[0] & BLOCK_KIND_BITS) != LAST_DYNAMIC_BLOCK) {
        return false;
    }
    isal_inflate_init(isal);
    isal->next_in = zlib->next_in;
    isal->avail_in = zlib->avail_in;
    isal->next_out = zlib->next_out;
    isal->avail_out = zlib->avail_out;
    if (inflate(zlib, Z_TREES) != Z_OK || !(zlib->data_type & AFTER_BLOCK_HEADER) ||
        isal_inflate_stateless(isal) != ISAL_DECOMP_OK || isal->avail_in < TRAILER_BYTES) {
        return false;
    }
    zlib->next_in = isal->next_in + TRAILER_BYTES;
    zlib->avail_in = isal->avail_in - TRAILER_BYTES;
    zlib->avail_out = isal->avail_out;
    return true;
}

static bool trailer_matches(const struct kl_gzip_member *member)
{
    uint32_t trailer[2];
    memcpy(trailer, member->zlib.next_in - TRAILER_BYTES, TRAILER_BYTES);
    return le32toh(trailer[0]) == member->crc && le32toh(trailer[1]) == member->size;
}

const char *kl_gzip_member_inflate(struct kl_gzip_member *member, struct kl_bytes *input,
                                   struct kl_buf *out, size_t room, bool *has_ended)
{
    z_stream *zlib = &member->zlib;
    uint8_t *content = kl_buf_reserve(out, room);
    zlib->next_in = (Bytef *)input->data;
    zlib->avail_in = (uInt)input->size;
    zlib->next_out = content;
    zlib->avail_out = (uInt)room;
    const bool is_first_call = !member->has_header;
    if (is_first_call && !read_header(zlib)) {
        return "the gzip header is damaged";
    }
    member->has_header = true;

    /* With Z_FINISH, zlib skips saving its sliding window if the member ends in this call.
     * Z_BUF_ERROR means only that the member has not ended yet. */
    const int result =
        is_first_call && inflate_single_block(member) ? Z_STREAM_END : inflate(zlib, Z_FINISH);
    if (result != Z_STREAM_END && result != Z_BUF_ERROR) {
        return "the gzip data is damaged";
    }
    const size_t produced = room - zlib->avail_out;
    member->crc = crc32_gzip_refl(member->crc, content, produced);
    member->size += (uint32_t)produced;
    out->size += produced;
    *input = (struct kl_bytes){ zlib->next_in, zlib->avail_in };
    *has_ended = result == Z_STREAM_END;
    if (*has_ended && !trailer_matches(member)) {
        return "the gzip data does not match its checksum or size";
    }
    return NULL;
}
