/* Encodes and decodes any message that src/protocol/schema describes.
 *
 * Each schema file gives a header in klamm/protocol/messages, with a struct for each message
 * that covers all of its versions. Start a struct from its defaults, never from zeroes, since
 * an offset or a leader of 0 is a real one:
 *
 *     struct kl_produce_response response = kl_produce_response_defaults;
 *     response.responses = kl_produce_response_topic_array(arena, topic_count);
 *
 * Threads: any. Schemas are immutable. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/buf.h"
#include "klamm/base/macros.h"
#include "klamm/protocol/errors.h"
#include "klamm/protocol/messages/api_keys.h"
#include "klamm/protocol/types.h"

/* An inclusive range of versions. */
struct kl_versions {
    int16_t min;
    int16_t max;
};

static inline bool kl_versions_have(struct kl_versions versions, int32_t version)
{
    return version >= versions.min && version <= versions.max;
}

/* Describes one message, such as kl_topic_record_schema or kl_produce_schema.request. */
struct kl_schema {
    const char *name; /* "ProduceRequest" */
    int16_t key;      /* The API key or record type, or -1. */
    struct kl_versions versions;
    int16_t first_flexible;  /* INT16_MAX if no version is flexible. */
    int32_t throttle_offset; /* The offset of throttle_time_ms in the struct, or -1. */
    size_t size;             /* The size of the message's struct. */
    const struct kl_layout *layout;
};

struct kl_api_schema {
    const char *name; /* "Produce" */
    int16_t key;
    struct kl_versions versions; /* All versions in the schema. The broker may serve fewer. */
    struct kl_schema request;
    struct kl_schema response;
};

/* NULL for an unknown key. */
const struct kl_api_schema *kl_api_schema_find(int32_t key);

/* The schemas of all messages, terminated by NULL. */
extern const struct kl_schema *const kl_schemas[];

/* Allocates a message in the arena, initialized to its defaults. */
KL_ALLOCATES void *kl_message_new(const struct kl_schema *schema, struct kl_arena *arena);

/* Returns a deep copy in the arena, including strings and bytes. File extents are shared, and are
 * not retained. */
KL_ALLOCATES void *kl_message_copy(const struct kl_schema *schema, const void *message,
                                   struct kl_arena *arena);

/* Raises the message's throttle_time_ms to at least the given value. Does nothing if the message
 * has no such field. */
void kl_message_throttle(const struct kl_schema *schema, void *message, int32_t throttle_time_ms);

/* Calls on_error for each error code, other than KL_WIRE_NONE, in the fields of this version of the
 * message. */
void kl_message_each_error(const struct kl_schema *schema, int16_t version, const void *message,
                           void (*on_error)(enum kl_wire_error error, void *arg), void *arg);

/* A decoder's input, limits and error. The caller sets the first four fields and zeroes the
 * others. */
struct kl_decoder {
    struct kl_bytes rest;   /* Advances past what was decoded. Bytes may be left over. */
    struct kl_arena *arena; /* For arrays and nullable structs; may be NULL if there are none. */
    size_t arena_limit;     /* The most bytes to allocate from the arena; 0 for no limit. */
    size_t entry_limit;     /* The most that entry_count may reach; 0 for no limit. */
    size_t arena_used;
    /* The total number of array items decoded. An item that is a plain number counts as a
     * quarter. */
    size_t entry_count;
    bool over_limit; /* Decoding failed because it exceeded one of the limits. */
    char error[160]; /* After a failure: "FetchRequest v4: topics: the input ends early". */
};

/* Decodes into message, whose strings and bytes then point into the input. Fields that the version
 * lacks get their defaults, and unknown tagged fields are skipped. An unknown version is a decoding
 * failure. After a failure the contents of message are undefined. */
KL_MUST_USE bool kl_decode(struct kl_decoder *decoder, const struct kl_schema *schema,
                           int32_t version, void *message);

/* These decode the type and version numbers that precede a stored record. */
KL_MUST_USE bool kl_decode_i16(struct kl_decoder *decoder, int16_t *value);
KL_MUST_USE bool kl_decode_uvarint(struct kl_decoder *decoder, uint32_t *value);

/* Appends message in one of the schema's versions. The output is always well formed: fields that
 * the version lacks are omitted, a null that the version does not allow is written as empty, and a
 * string longer than KL_STRING_MAX is truncated at a UTF-8 character boundary. Returns false if a
 * string was truncated, which a caller that stores the result must check. */
bool kl_encode(struct kl_chain *out, const struct kl_schema *schema, int16_t version,
               const void *message);

/* Like kl_encode, for a message that contains no file extent. */
bool kl_encode_buf(struct kl_buf *out, const struct kl_schema *schema, int16_t version,
                   const void *message);

void kl_encode_i16(struct kl_buf *out, int16_t value);
void kl_encode_uvarint(struct kl_buf *out, uint32_t value);
