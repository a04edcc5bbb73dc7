/* Builds sample segments and key pairs. */
#include "remote/sample.h"

#include <openssl/pem.h>
#include <openssl/rsa.h>

#include "klamm/base/assert.h"
#include "klamm/base/endian.h"
#include "klamm/base/random.h"
#include "klamm/record/builder.h"

static void index_batch(struct sample *sample, const struct sample_batch *batch)
{
    const int32_t relative = (int32_t)(batch->last_offset - sample->segment.start_offset);
    uint8_t *entry = kl_buf_extend(&sample->indexes[KL_REMOTE_OFFSET_INDEX], 8);
    kl_store_i32(entry, relative);
    kl_store_i32(entry + 4, (int32_t)batch->position);
    entry = kl_buf_extend(&sample->indexes[KL_REMOTE_TIME_INDEX], 12);
    kl_store_i64(entry, sample_timestamp(batch->last_offset));
    kl_store_i32(entry + 8, relative);
}

void sample_init(struct sample *sample, struct sample_shape shape)
{
    *sample = (struct sample){
        .segment = { .topic = KL_STR("a-topic.1"),
                     .topic_id = { { 0xfb, 0xff, 2, 3 } },
                     .partition = 7,
                     .start_offset = shape.start_offset,
                     .id = kl_uuid_random(),
                     .broker_id = 3,
                     .event_timestamp_ms = 1700000000000,
                     .epochs = { sample->epochs, 2 },
                     .is_txn_index_empty = true },
        .epochs = { { 4, shape.start_offset }, { 10, 0 } },
    };
    /* Only the first half of a value is random, so that it can be compressed. */
    uint8_t *value = kl_calloc(shape.value_bytes, 1);
    int64_t offset = shape.start_offset;
    for (size_t i = 0; i < shape.batch_count; i++) {
        struct kl_batch_header header = kl_batch_header_empty();
        header.base_offset = offset;
        header.compression = shape.compression;
        header.leader_epoch = sample->epochs[i >= shape.batch_count / 2].epoch;
        if (i == shape.batch_count / 2) {
            sample->epochs[1].offset = offset;
        }
        struct sample_batch batch = { offset, offset + (int64_t)(i % 3), sample->log.size, 0 };
        struct kl_batch_builder builder;
        kl_batch_builder_init(&builder, &sample->log, &header, KL_DEFAULT_LEVEL);
        for (; offset <= batch.last_offset; offset++) {
            kl_random_fill(value, shape.value_bytes / 2);
            kl_batch_builder_append(&builder, sample_timestamp(offset), KL_BYTES_NULL,
                                    (struct kl_bytes){ value, shape.value_bytes });
        }
        kl_batch_builder_finish(&builder);
        batch.size = sample->log.size - batch.position;
        KL_VEC_PUSH(&sample->batches, batch);
        if (i % 2 == 1) {
            index_batch(sample, &batch);
        }
        sample->segment.end_offset = batch.last_offset;
        offset += shape.gap;
    }
    free(value);
    sample->segment.max_timestamp = sample_timestamp(sample->segment.end_offset);
    sample->segment.size_bytes = (int32_t)sample->log.size;
    kl_buf_printf(&sample->indexes[KL_REMOTE_PRODUCER_SNAPSHOT], "snapshot");
    kl_buf_printf(&sample->indexes[KL_REMOTE_LEADER_EPOCHS], "0\n1\n4 0\n");
}

void sample_fini(struct sample *sample)
{
    kl_buf_fini(&sample->log);
    for (size_t i = 0; i < KL_REMOTE_INDEX_COUNT; i++) {
        kl_buf_fini(&sample->indexes[i]);
    }
    KL_VEC_FINI(&sample->batches);
}

void sample_add_aborted(struct sample *sample, struct kl_aborted_txn aborted)
{
    uint8_t *entry = kl_buf_extend(&sample->indexes[KL_REMOTE_TXN_INDEX], 34);
    kl_store_i16(entry, 0);
    kl_store_i64(entry + 2, aborted.producer_id);
    kl_store_i64(entry + 10, aborted.first_offset);
    kl_store_i64(entry + 18, aborted.last_offset);
    kl_store_i64(entry + 26, aborted.last_stable);
    sample->segment.is_txn_index_empty = false;
}

enum kl_status sample_copy(const struct sample *sample, struct kl_remote_storage *storage,
                           const char *path, const atomic_bool *is_cancelled,
                           struct kl_buf *custom_metadata, struct kl_error *error)
{
    struct kl_file file;
    KL_TRY(kl_file_open(&file, path, KL_FILE_REPLACE, error));
    struct kl_remote_copy copy = { .log = &file, .is_cancelled = is_cancelled };
    for (size_t i = 0; i < KL_REMOTE_INDEX_COUNT; i++) {
        copy.indexes[i] = kl_buf_bytes(&sample->indexes[i]);
    }
    enum kl_status status = kl_file_write(&file, 0, sample->log.data, sample->log.size, error);
    if (status == KL_OK) {
        status = kl_remote_copy_segment(storage, &sample->segment, &copy, custom_metadata, error);
    }
    kl_file_close(&file);
    return status;
}

void sample_key_pair(const char *directory, const char *id, unsigned bits, struct kl_buf *settings)
{
    EVP_PKEY *key = EVP_RSA_gen(bits);
    for (int is_private = 0; is_private <= 1; is_private++) {
        const char *kind = is_private ? "private" : "public";
        char *path = kl_format("%s/%s.%s", directory, id, kind);
        BIO *file = BIO_new_file(path, "w");
        const int is_written = is_private
                                   ? PEM_write_bio_PrivateKey(file, key, NULL, NULL, 0, NULL, NULL)
                                   : PEM_write_bio_PUBKEY(file, key);
        KL_ASSERT(is_written);
        BIO_free(file);
        kl_buf_printf(settings, "rsm.config.encryption.key.pairs.%s.%s.key.file=%s\n", id, kind,
                      path);
        free(path);
    }
    EVP_PKEY_free(key);
}
