/* Reads and validates the batches of a segment file, and classifies what follows any damage. */
#include "segment/scanner.h"

#include <inttypes.h>

#include "paths.h"

#define WINDOW_BYTES (256 * KL_KIB)

/* kl_scanner_classify_remainder verifies at most this many possible batches, so that records
 * crafted to look like batches cannot make it take quadratic time. At the limit it assumes that a
 * valid batch exists, so that the bytes are kept. */
#define MAX_REMAINDER_CANDIDATES 64

enum kl_status kl_scanner_open(struct kl_scanner *scanner, const char *path, int64_t base_offset,
                               int64_t position, struct kl_error *error)
{
    *scanner = (struct kl_scanner){
        .position = position,
        .base_offset = base_offset,
        .next_offset = base_offset,
        .max_offset = base_offset + KL_MIN(INT32_MAX, INT64_MAX - base_offset),
    };
    KL_TRY(kl_file_open(&scanner->file, path, KL_FILE_READ, error));
    const enum kl_status status = kl_file_size(&scanner->file, &scanner->size, error);
    if (status != KL_OK) {
        kl_file_close(&scanner->file);
    }
    return status;
}

void kl_scanner_close(struct kl_scanner *scanner)
{
    kl_file_close(&scanner->file);
    kl_buf_fini(&scanner->window);
}

/* Sets *bytes to size bytes from position, or to fewer at the end of the file. */
static enum kl_status view(struct kl_scanner *scanner, int64_t position, size_t size,
                           struct kl_bytes *bytes, struct kl_error *error)
{
    struct kl_buf *window = &scanner->window;
    const size_t left = (size_t)(scanner->size - position);
    size = KL_MIN(size, left);
    if (position < scanner->window_position ||
        position + (int64_t)size > scanner->window_position + (int64_t)window->size) {
        const size_t wanted = KL_MIN(KL_MAX(size, WINDOW_BYTES), left);
        window->size = 0;
        scanner->window_position = position;
        const enum kl_status status =
            kl_file_read(&scanner->file, position, kl_buf_reserve(window, wanted), wanted, error);
        /* Report every read failure as KL_IO. KL_CORRUPT must mean invalid contents, because
         * callers respond to it by truncating the file. */
        if (status != KL_OK) {
            return KL_IO;
        }
        window->size = wanted;
    }
    *bytes = (struct kl_bytes){ window->data + (position - scanner->window_position), size };
    return KL_OK;
}

/* Checks a header's offsets before its length is trusted. Returns what is wrong, or NULL. */
static const char *fault_of_header(const struct kl_scanner *scanner,
                                   const struct kl_stored_batch *parsed)
{
    if (parsed->header.base_offset < scanner->next_offset) {
        return "a batch's offset is too low";
    }
    if (kl_stored_batch_last_offset(parsed) > scanner->max_offset) {
        return "a batch's offset is too high";
    }
    return NULL;
}

/* Sets *fault to what is wrong with the batch at position, or to NULL. */
static enum kl_status examine(struct kl_scanner *scanner, int64_t position,
                              struct kl_stored_batch *parsed, const char **fault,
                              struct kl_error *error)
{
    struct kl_bytes bytes;
    KL_TRY(view(scanner, position, KL_BATCH_HEADER_BYTES, &bytes, error));
    const enum kl_status status = kl_stored_batch_parse(bytes, parsed);
    if (status != KL_OK) {
        scanner->is_incomplete = status == KL_AGAIN;
        *fault = status == KL_AGAIN ? "the file ends inside a header" : "a header is malformed";
        return KL_OK;
    }
    scanner->is_incomplete = false;
    *fault = fault_of_header(scanner, parsed);
    if (*fault) {
        return KL_OK;
    }
    if ((int64_t)parsed->header.size_bytes > scanner->size - position) {
        scanner->is_incomplete = true;
        *fault = "the file ends inside a batch";
        return KL_OK;
    }
    KL_TRY(view(scanner, position, parsed->header.size_bytes, &bytes, error));
    if (!kl_stored_batch_checksum_matches(parsed, bytes.data)) {
        *fault = "a batch's checksum is wrong";
    } else if (!kl_stored_batch_read_marker(parsed, bytes.data)) {
        *fault = "a transaction marker is malformed";
    }
    return KL_OK;
}

enum kl_status kl_scanner_next(struct kl_scanner *scanner, struct kl_stored_batch *parsed,
                               struct kl_error *error)
{
    if (scanner->position >= scanner->size) {
        return KL_NOT_FOUND;
    }
    KL_TRY(examine(scanner, scanner->position, parsed, &scanner->fault, error));
    if (scanner->fault) {
        return kl_fail(error, KL_CORRUPT, "%s is damaged at position %" PRId64 ": %s",
                       scanner->file.path, scanner->position, scanner->fault);
    }
    scanner->position += (int64_t)parsed->header.size_bytes;
    scanner->next_offset = kl_stored_batch_last_offset(parsed) + 1;
    return KL_OK;
}

static enum kl_status is_zeroed(struct kl_scanner *scanner, bool *zeroed, struct kl_error *error)
{
    *zeroed = true;
    struct kl_bytes bytes;
    for (int64_t at = scanner->position; *zeroed && at < scanner->size; at += (int64_t)bytes.size) {
        KL_TRY(view(scanner, at, WINDOW_BYTES, &bytes, error));
        *zeroed = bytes.data[0] == 0 && memcmp(bytes.data, bytes.data + 1, bytes.size - 1) == 0;
    }
    return KL_OK;
}

enum kl_status kl_scanner_classify_remainder(struct kl_scanner *scanner,
                                             enum kl_remainder *remainder, struct kl_error *error)
{
    bool zeroed;
    KL_TRY(is_zeroed(scanner, &zeroed, error));
    *remainder = zeroed || scanner->is_incomplete ? KL_REMAINDER_TORN : KL_REMAINDER_GARBLED;

    int candidates = 0;
    for (int64_t at = scanner->position + 1; !zeroed && at < scanner->size; at++) {
        struct kl_bytes bytes;
        struct kl_stored_batch parsed;
        KL_TRY(view(scanner, at, KL_BATCH_HEADER_BYTES, &bytes, error));
        if (kl_stored_batch_parse(bytes, &parsed) != KL_OK || fault_of_header(scanner, &parsed) ||
            (int64_t)parsed.header.size_bytes > scanner->size - at) {
            continue;
        }
        const char *fault;
        KL_TRY(examine(scanner, at, &parsed, &fault, error));
        if (!fault || ++candidates == MAX_REMAINDER_CANDIDATES) {
            *remainder = KL_REMAINDER_HAS_BATCH;
            break;
        }
    }
    return KL_OK;
}
