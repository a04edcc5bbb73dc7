/* Checks the batches of a segment as it is read. A batch that lies within one piece is checked in
 * place, and one that spans pieces is gathered first. */
#include "copy/segment_reader.h"

void kl_segment_reader_init(struct kl_segment_reader *reader,
                            const struct kl_remote_segment *segment, const struct kl_file *file)
{
    *reader = (struct kl_segment_reader){ .segment = segment,
                                          .file = file,
                                          .place.offset = segment->start_offset };
}

void kl_segment_reader_fini(struct kl_segment_reader *reader)
{
    kl_buf_fini(&reader->partial);
}

enum kl_status kl_segment_reader_peek(const struct kl_segment_reader *reader,
                                      struct kl_batch_place place, struct kl_stored_batch *parsed,
                                      struct kl_error *error)
{
    uint8_t header[KL_BATCH_HEADER_BYTES];
    const size_t size = kl_header_bytes_at(reader->segment, place);
    KL_TRY(kl_file_read(reader->file, place.position, header, size, error));
    return kl_check_batch_header(reader->segment, place, (struct kl_bytes){ header, size }, parsed,
                                 error);
}

/* Checks the whole batches at the start of *rest, and takes them off it. Sets *missing to how many
 * more bytes are needed before the batch that remains can be checked further. */
static enum kl_status check_batches(struct kl_segment_reader *reader, struct kl_bytes *rest,
                                    size_t *missing, struct kl_error *error)
{
    const struct kl_remote_segment *segment = reader->segment;
    for (*missing = 0; rest->size > 0;) {
        const size_t header_bytes = kl_header_bytes_at(segment, reader->place);
        if (rest->size < header_bytes) {
            *missing = header_bytes - rest->size;
            break;
        }
        struct kl_stored_batch parsed;
        KL_TRY(kl_check_batch_header(segment, reader->place, *rest, &parsed, error));
        const size_t size = parsed.header.size_bytes;
        const struct kl_batch_place next = kl_place_after(reader->place, &parsed);
        if (rest->size < size) {
            *missing = size - rest->size;
            return size > KL_TRUSTED_BATCH_BYTES && next.position < segment->size_bytes
                       ? kl_segment_reader_peek(reader, next, &parsed, error)
                       : KL_OK;
        }
        KL_TRY(kl_check_batch_crc(reader->place, &parsed, rest->data, error));
        reader->place = next;
        *rest = (struct kl_bytes){ rest->data + size, rest->size - size };
    }
    return KL_OK;
}

static enum kl_status check_piece(struct kl_segment_reader *reader, struct kl_bytes piece,
                                  struct kl_error *error)
{
    size_t missing;
    while (reader->partial.size > 0) {
        struct kl_bytes gathered = kl_buf_bytes(&reader->partial);
        KL_TRY(check_batches(reader, &gathered, &missing, error));
        kl_buf_consume(&reader->partial, reader->partial.size - gathered.size);
        if (piece.size == 0) {
            return KL_OK;
        }
        const size_t taken = KL_MIN(missing, piece.size);
        kl_buf_append(&reader->partial, piece.data, taken);
        piece = (struct kl_bytes){ piece.data + taken, piece.size - taken };
    }
    KL_TRY(check_batches(reader, &piece, &missing, error));
    kl_buf_append(&reader->partial, piece.data, piece.size);
    return KL_OK;
}

enum kl_status kl_segment_reader_next(struct kl_segment_reader *reader, size_t size,
                                      struct kl_buf *out, struct kl_error *error)
{
    uint8_t *piece = kl_buf_extend(out, size);
    KL_TRY(kl_file_read(reader->file, reader->position, piece, size, error));
    reader->position += (int64_t)size;
    const enum kl_status status = check_piece(reader, (struct kl_bytes){ piece, size }, error);
    if (status != KL_OK) {
        kl_error_prefix(error, "%s", reader->file->path);
    }
    return status;
}
