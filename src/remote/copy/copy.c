/* Uploads a segment: its log, then its indexes, then the manifest. The log is read, checked and
 * transformed one piece at a time, as the object store asks for more. */
#include <inttypes.h>
#include <openssl/crypto.h>

#include "copy/segment_reader.h"
#include "copy/uploader.h"
#include "format/custom_metadata.h"
#include "format/index_entries.h"
#include "format/transform.h"
#include "objects.h"
#include "storage.h"

/* A log that is stored as it is needs no whole chunks. This size stays in the CPU's cache between
 * the read, the CRC and the write. */
#define PIECE_BYTES ((int64_t)(256 * KL_KIB))

#define READ_BACK_BYTES 64

struct upload {
    struct kl_uploader *uploader;
    const struct kl_remote_segment *segment;
    const struct kl_remote_copy *source;
    struct kl_arena arena;
    struct kl_segment_objects objects;
    struct kl_manifest manifest;
    struct kl_data_key key;
    int64_t stored_bytes; /* Of the objects that are complete. */

    struct kl_segment_reader reader;
    struct kl_transform transform;
    struct kl_buf chunk;
    int64_t *stored_ends; /* The manifest's, if it is compressed. */
    int64_t log_bytes;    /* How much of the ".log" object has been produced. */
    struct kl_buf last_bytes;
};

static struct kl_bytes last_bytes_of(struct kl_bytes bytes)
{
    const size_t size = KL_MIN(bytes.size, READ_BACK_BYTES);
    return (struct kl_bytes){ bytes.data + bytes.size - size, size };
}

static enum kl_status plan_chunks(struct upload *upload, struct kl_error *error)
{
    const struct kl_uploader *uploader = upload->uploader;
    struct kl_manifest *manifest = &upload->manifest;
    struct kl_chunk_index *chunks = &manifest->chunks;
    chunks->chunk_bytes = uploader->chunk_bytes;
    chunks->segment_bytes = upload->segment->size_bytes;
    const int64_t count = kl_chunk_count(chunks);

    manifest->is_compressed = uploader->compresses && count > 0;
    if (manifest->is_compressed && uploader->skips_compressed) {
        struct kl_stored_batch first;
        KL_TRY(kl_segment_reader_peek(&upload->reader, upload->reader.place, &first, error));
        manifest->is_compressed = first.header.compression == KL_COMPRESSION_NONE;
    }
    if (manifest->is_compressed) {
        upload->stored_ends = KL_ARENA_ARRAY(&upload->arena, int64_t, (size_t)count);
        chunks->stored_ends = upload->stored_ends;
    } else {
        const int64_t overhead = manifest->is_encrypted ? KL_ENCRYPTION_OVERHEAD_BYTES : 0;
        chunks->stored_chunk_bytes = chunks->chunk_bytes + overhead;
        chunks->stored_last_bytes = count > 0 ? kl_chunk_size(chunks, count - 1) + overhead : 0;
    }
    return KL_OK;
}

static enum kl_status produce_log(void *arg, struct kl_buf *out, bool *is_last,
                                  struct kl_error *error)
{
    struct upload *upload = arg;
    const struct kl_chunk_index *chunks = &upload->manifest.chunks;
    const int64_t position = upload->reader.position;
    const int64_t chunk = position / chunks->chunk_bytes;
    const size_t start = out->size;
    if (kl_manifest_is_transformed(&upload->manifest) && position < chunks->segment_bytes) {
        upload->chunk.size = 0;
        KL_TRY(kl_segment_reader_next(&upload->reader, (size_t)kl_chunk_size(chunks, chunk),
                                      &upload->chunk, error));
        kl_transform_apply(&upload->transform, kl_buf_bytes(&upload->chunk), out);
    } else {
        const int64_t size = KL_MIN(PIECE_BYTES, chunks->segment_bytes - position);
        KL_TRY(kl_segment_reader_next(&upload->reader, (size_t)size, out, error));
    }
    const struct kl_bytes produced = { out->data + start, out->size - start };
    upload->log_bytes += (int64_t)produced.size;
    if (upload->stored_ends) {
        upload->stored_ends[chunk] = upload->log_bytes;
    }
    *is_last = upload->reader.position == chunks->segment_bytes;
    if (*is_last) {
        const struct kl_bytes last = last_bytes_of(produced);
        kl_buf_append(&upload->last_bytes, last.data, last.size);
    }
    return kl_uploader_admit(upload->uploader, produced.size, upload->source->is_cancelled, error);
}

/* The store has verified the object's checksum. Reading its end back shows that it also has the
 * right size, and that this broker is allowed to read it. */
static enum kl_status read_back(struct upload *upload, enum kl_remote_object object, int64_t size,
                                struct kl_bytes last_bytes, struct kl_error *error)
{
    upload->stored_bytes += size;
    if (size == 0) {
        return KL_OK;
    }
    uint8_t stored[READ_BACK_BYTES];
    KL_TRY(kl_segment_objects_read(&upload->objects, object, size - (int64_t)last_bytes.size,
                                   stored, last_bytes.size, 0, error));
    if (memcmp(stored, last_bytes.data, last_bytes.size) != 0) {
        return kl_fail(error, KL_IO, "%s.%s: the store returns other bytes than were uploaded",
                       upload->objects.stem.data, kl_remote_object_suffix(object));
    }
    return KL_OK;
}

static enum kl_status upload_log(struct upload *upload, struct kl_error *error)
{
    struct kl_object_op op = { .verb = KL_OBJECT_PUT,
                               .key = upload->objects.keys[KL_REMOTE_LOG],
                               .source = { .produce = produce_log, .arg = upload } };
    KL_TRY(kl_segment_objects_run(&upload->objects, &op, error));
    return read_back(upload, KL_REMOTE_LOG, upload->log_bytes, kl_buf_bytes(&upload->last_bytes),
                     error);
}

/* Uploads contents, and frees it. */
static enum kl_status upload_buffer(struct upload *upload, enum kl_remote_object object,
                                    struct kl_buf *contents, struct kl_error *error)
{
    const struct kl_bytes bytes = kl_buf_bytes(contents);
    enum kl_status status =
        kl_uploader_admit(upload->uploader, bytes.size, upload->source->is_cancelled, error);
    if (status == KL_OK) {
        status =
            kl_objectstore_put(upload->objects.store, upload->objects.keys[object], bytes, error);
    }
    if (status == KL_OK) {
        status = read_back(upload, object, (int64_t)bytes.size, last_bytes_of(bytes), error);
    }
    kl_buf_fini(contents);
    return status;
}

static enum kl_status check_indexes(const struct upload *upload, struct kl_error *error)
{
    for (enum kl_remote_index index = 0; index < KL_REMOTE_INDEX_COUNT; index++) {
        const struct kl_bytes bytes = upload->source->indexes[index];
        const enum kl_status status =
            (int64_t)bytes.size > KL_MAX_REMOTE_INDEX_BYTES - KL_ENCRYPTION_OVERHEAD_BYTES
                ? kl_fail(error, KL_LIMIT, "an index is larger than %" PRId64 " bytes",
                          KL_MAX_REMOTE_INDEX_BYTES)
                : kl_check_index(upload->segment, index, bytes, error);
        if (status != KL_OK) {
            kl_error_prefix(error, "%s", upload->source->log->path);
            return status;
        }
    }
    return KL_OK;
}

static enum kl_status upload_indexes(struct upload *upload, struct kl_error *error)
{
    struct kl_buf contents = { 0 };
    for (enum kl_remote_index index = 0; index < KL_REMOTE_INDEX_COUNT; index++) {
        const struct kl_bytes bytes = upload->source->indexes[index];
        const size_t start = contents.size;
        if (upload->manifest.is_encrypted && bytes.size > 0) {
            kl_encrypt_chunk(&upload->key, bytes, &contents);
        } else {
            kl_buf_append(&contents, bytes.data, bytes.size);
        }
        const struct kl_bytes stored = { kl_buf_bytes(&contents).data + start,
                                         contents.size - start };
        upload->manifest.indexes[index] = (struct kl_index_location){ .position = (int64_t)start,
                                                                      .size = (int64_t)stored.size,
                                                                      .crc = kl_crc32c(0, stored) };
    }
    return upload_buffer(upload, KL_REMOTE_INDEXES, &contents, error);
}

/* Parses the manifest first, so that none is uploaded that a read would refuse. */
static enum kl_status upload_manifest(struct upload *upload, struct kl_error *error)
{
    struct kl_buf contents = { 0 };
    struct kl_manifest parsed;
    kl_manifest_format(&upload->manifest, &contents);
    const enum kl_status status =
        kl_manifest_parse(kl_buf_bytes(&contents), &upload->arena, &parsed, error);
    if (status != KL_OK) {
        kl_error_prefix(error, "%s: cannot describe the segment", upload->objects.stem.data);
        kl_buf_fini(&contents);
        return status;
    }
    return upload_buffer(upload, KL_REMOTE_MANIFEST, &contents, error);
}

static enum kl_status upload_objects(struct upload *upload, const struct kl_remote_storage *storage,
                                     struct kl_error *error)
{
    KL_TRY(check_indexes(upload, error));
    KL_TRY(kl_segment_objects_init(&upload->objects, storage->store, upload->segment,
                                   &upload->arena, error));
    KL_TRY(kl_keyring_generate(storage->keyring, &upload->arena, &upload->manifest, &upload->key,
                               error));
    KL_TRY(plan_chunks(upload, error));
    KL_TRY(upload_log(upload, error));
    KL_TRY(upload_indexes(upload, error));
    return upload_manifest(upload, error);
}

enum kl_status kl_remote_copy_segment(struct kl_remote_storage *storage,
                                      const struct kl_remote_segment *segment,
                                      const struct kl_remote_copy *copy,
                                      struct kl_buf *custom_metadata, struct kl_error *error)
{
    struct upload upload = {
        .uploader = storage->uploader,
        .segment = segment,
        .source = copy,
        .manifest = { .has_index_crcs = true, .has_description = true, .description = *segment },
        .transform = { .manifest = &upload.manifest, .key = &upload.key },
    };
    kl_segment_reader_init(&upload.reader, segment, copy->log);
    const enum kl_status status = upload_objects(&upload, storage, error);
    if (status == KL_OK) {
        const struct kl_custom_metadata custom = { .remote_size_bytes = upload.stored_bytes,
                                                   .prefix = upload.objects.prefix,
                                                   .stem = upload.objects.stem };
        kl_custom_metadata_format(&custom, upload.uploader->custom_field_mask, custom_metadata);
    }
    OPENSSL_cleanse(&upload.key, sizeof(upload.key));
    kl_buf_fini(&upload.last_bytes);
    kl_buf_fini(&upload.chunk);
    kl_transform_fini(&upload.transform);
    kl_segment_reader_fini(&upload.reader);
    kl_arena_fini(&upload.arena);
    return status;
}
