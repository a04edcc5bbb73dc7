/* The framing of the records in __consumer_offsets: a key is its type and its fields, and a value
 * is its version and its fields. */
#pragma once

#include "klamm/coordinator/state_machine.h"
#include "klamm/protocol/messages/group_records.h"

/* A decoded record, whose key and value are the structs of its type. */
struct kl_group_record {
    struct kl_group_shard *shard;
    const void *key;
    const void *value; /* NULL for a tombstone. */
    int64_t producer_id;
    struct kl_arena *arena; /* Lasts as long as the record. */
};

/* How one type of record is encoded and replayed. */
struct kl_group_record_type {
    const struct kl_schema *key;
    const struct kl_schema *value;
    int16_t written_version; /* The version of the value that Klamm writes. */
    void (*replay)(const struct kl_group_record *record);
};

/* Initialises the key and value of a kl_group_record_type from the record's generated name. */
#define KL_GROUP_RECORD_SCHEMAS(name) \
    .key = &kl_##name##_key_schema, .value = &kl_##name##_value_schema

/* key and value are the structs of that type; value is NULL for a tombstone. False if the record
 * is too large for the topic, which is logged. */
KL_MUST_USE bool kl_group_write(struct kl_coordinator_context *context,
                                enum kl_group_records_key type, const void *key, const void *value);

/* For an offset, which may be part of a transaction. */
KL_MUST_USE bool kl_group_write_offset(struct kl_coordinator_context *context,
                                       struct kl_producer_id_and_epoch producer,
                                       const struct kl_offset_commit_key *key,
                                       const struct kl_offset_commit_value *value);

/* False only if max.message.bytes was lowered below the size of a key that is in the log. */
bool kl_group_write_tombstone(struct kl_coordinator_context *context,
                              enum kl_group_records_key type, const void *key);

/* The machine's replay. */
enum kl_status kl_group_replay(void *state, const struct kl_coordinator_record *record,
                               struct kl_error *error);
