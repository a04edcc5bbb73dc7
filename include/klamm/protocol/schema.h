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

/* Both ends are included. */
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
    int32_t throttle_offset; /* Of throttle_time_ms in the struct, or -1. */
    size_t size;             /* Of the struct. */
    const struct kl_layout *layout;
};

struct kl_api_schema {
    const char *name; /* "Produce" */
    int16_t key;
    struct kl_versions versions; /* All that the codecs know, which may be more than is served. */
    struct kl_schema request;
    struct kl_schema response;
};

/* NULL for an unknown key. */
const struct kl_api_schema *kl_api_schema_find(int32_t key);

/* Every message, and then NULL. */
extern const struct kl_schema *const kl_schemas[];

/* A message in the arena, holding its defaults. */
KL_ALLOCATES void *kl_message_new(const struct kl_schema *schema, struct kl_arena *arena);

/* A deep copy in the arena, strings and bytes included. Extents are shared, not retained. */
KL_ALLOCATES void *kl_message_copy(const struct kl_schema *schema, const void *message,
                                   struct kl_arena *arena);

/* Raises the message's throttle_time_ms to at least this. Does nothing if it has no such field. */
void kl_message_throttle(const struct kl_schema *schema, void *message, int32_t throttle_time_ms);

/* Calls on_error for each error code but KL_WIRE_NONE that the message has at this version. */
void kl_message_each_error(const struct kl_schema *schema, int16_t version, const void *message,
                           void (*on_error)(enum kl_wire_error error, void *arg), void *arg);

/* Input, and what went wrong with it. Set the first four and zero the rest. */
struct kl_decoder {
    struct kl_bytes rest;   /* Advances past what was decoded. Bytes may be left over. */
    struct kl_arena *arena; /* For arrays and nullable structs; may be NULL if there are none. */
    size_t arena_limit;     /* The most that decoding may take from the arena; 0 for no limit. */
    size_t entry_limit;     /* The most that entry_count may reach; 0 for no limit. */
    size_t arena_used;
    size_t entry_count; /* The items of all arrays, of which a bare number counts a quarter. */
    bool over_limit;    /* The input failed for needing more than one of the limits. */
    char error[160];    /* After a failure: "FetchRequest v4: topics: the input ends early". */
};

/* Fills message, whose strings and bytes then point into the input. Fields that the version
 * lacks get their defaults, and unknown tagged fields are skipped. Any version may be passed.
 * After a failure the message holds nothing of use. */
KL_MUST_USE bool kl_decode(struct kl_decoder *decoder, const struct kl_schema *schema,
                           int32_t version, void *message);

/* For the numbers that frame a record: its type and version. */
KL_MUST_USE bool kl_decode_i16(struct kl_decoder *decoder, int16_t *value);
KL_MUST_USE bool kl_decode_uvarint(struct kl_decoder *decoder, uint32_t *value);

/* Appends message at a version that the schema has. The output is always well formed: fields
 * that the version lacks are left out, a null that it does not allow goes as empty, and a string
 * is cut between characters at KL_STRING_MAX. Returns false if one was cut, which matters to a
 * caller that stores the result. */
bool kl_encode(struct kl_chain *out, const struct kl_schema *schema, int16_t version,
               const void *message);

/* Like kl_encode, for a message that holds no extent. */
bool kl_encode_buf(struct kl_buf *out, const struct kl_schema *schema, int16_t version,
                   const void *message);

void kl_encode_i16(struct kl_buf *out, int16_t value);
void kl_encode_uvarint(struct kl_buf *out, uint32_t value);
