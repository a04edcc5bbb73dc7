/* Declares how records are written to and replayed from __consumer_offsets. A key is a record type
 * number followed by its fields; a value is a version followed by its fields. */
#pragma once

#include "klamm/coordinator/state_machine.h"
#include "klamm/protocol/messages/group_records.h"

/* A decoded record. key and value point to the generated structs for the record's type. */
struct kl_group_record {
    struct kl_group_shard *shard;
    const struct kl_group_ops *group_ops; /* The type that the record is for; NULL for an offset. */
    const void *key;
    const void *value; /* NULL for a tombstone. */
    int64_t producer_id;
    struct kl_arena *arena; /* Scratch memory that is freed after the record is replayed. */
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

/* Writes and replays a record. key and value point to the generated structs for type, and value is
 * NULL for a tombstone. Logs a warning and returns false if the record is too large. */
KL_MUST_USE bool kl_group_write(struct kl_coordinator_context *context, int type, const void *key,
                                const void *value);

/* Like kl_group_write, for an offset record. producer is KL_NO_PRODUCER outside a transaction. */
KL_MUST_USE bool kl_group_write_offset(struct kl_coordinator_context *context,
                                       struct kl_producer_id_and_epoch producer,
                                       const struct kl_offset_commit_key *key,
                                       const struct kl_offset_commit_value *value);

/* Writes and replays a tombstone. It fails only if max.message.bytes was lowered below the size of
 * the key after the record was written. */
bool kl_group_write_tombstone(struct kl_coordinator_context *context, int type, const void *key);

/* Implements kl_state_machine.replay. */
enum kl_status kl_group_replay(void *state, const struct kl_coordinator_record *record,
                               struct kl_error *error);
