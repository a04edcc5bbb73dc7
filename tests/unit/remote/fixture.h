/* A remote storage on the file back end, in the test's scratch directory. */
#pragma once

#include "klamm/objectstore/objectstore.h"
#include "remote/sample.h"
#include "unit.h"

#define COMPRESSED "rsm.config.compression.enabled=true\n"
#define ENCRYPTED                                                                 \
    "rsm.config.encryption.enabled=true\nrsm.config.encryption.key.pair.id=one\n" \
    "rsm.config.encryption.key.pairs=one\n"
#define UNCACHED                                                                   \
    "rsm.config.fetch.chunk.cache.size=0\nrsm.config.fetch.indexes.cache.size=0\n" \
    "rsm.config.fetch.manifest.cache.size=0\n"

/* Zero it before use. */
struct fixture {
    struct kl_arena arena;
    const char *directory;
    struct kl_buf key_settings; /* Those of the key pairs that have been generated. */
    struct kl_objectstore *store;
    struct kl_remote_storage *storage;
    struct kl_error error;
};

/* Opens the storage with these settings, on the same directory each time. Generates the key pair
 * "one" when the settings first name it. */
enum kl_status fixture_try_open(struct fixture *fixture, const char *settings);
void fixture_open(struct fixture *fixture, const char *settings);
void fixture_fini(struct fixture *fixture);

void fixture_add_key_pair(struct fixture *fixture, const char *id, unsigned bits);

/* Copies the sample, and gives its segment the resulting custom metadata. */
enum kl_status fixture_try_copy(struct fixture *fixture, struct sample *sample,
                                const atomic_bool *is_cancelled);
void fixture_copy(struct fixture *fixture, struct sample *sample);

/* A path in the scratch directory. */
const char *fixture_path(struct fixture *fixture, const char *name);
const char *fixture_object_path(struct fixture *fixture, const struct sample *sample,
                                enum kl_remote_object object);

/* The contents are followed by a NUL, and live as long as the fixture. */
struct kl_bytes fixture_read_file(struct fixture *fixture, const char *path);
void fixture_write_file(const char *path, struct kl_bytes contents);

/* Reads from the batch with this index to the end of the segment, as a consumer would, and asserts
 * that all that is returned is right. Returns the first failure. */
enum kl_status fixture_read_from(struct fixture *fixture, const struct sample *sample, size_t batch,
                                 size_t max_bytes, const struct sample *next);

/* The value of a metric of one cache, such as fixture_metric("hits_total", "chunk"). */
int64_t fixture_metric(const char *name, const char *cache);

#define ck_assert_says(error, text) \
    ck_assert_msg(strstr((error).message, (text)), "\"%s\" lacks \"%s\"", (error).message, (text))
