/* Encodes and decodes the records of __share_group_state, in Kafka's format.
 * Threads: any. */
#pragma once

#include "klamm/coordinator/state_machine.h"
#include "klamm/share/state.h"

/* Numbered as at the start of a record's key. */
enum kl_share_record_type {
    KL_SHARE_SNAPSHOT, /* The whole state. Its tombstone deletes the state. */
    KL_SHARE_UPDATE,   /* Changes to the state. It has no state epoch and no timestamps. */
};

struct kl_share_record {
    enum kl_share_record_type type;
    struct kl_share_key key;
    bool is_tombstone; /* If set, the fields below are unused. */
    int32_t snapshot_epoch;
    int64_t created_ms;
    int64_t written_ms; /* Later than created_ms if an idle snapshot was written again. */
    struct kl_share_state state;
};

/* Returns KL_NOT_FOUND for a type of record that is unknown, and so must be skipped. The result
 * points into stored and arena. */
KL_MUST_USE enum kl_status kl_share_record_decode(const struct kl_coordinator_record *stored,
                                                  struct kl_arena *arena,
                                                  struct kl_share_record *record,
                                                  struct kl_error *error);

/* Writes and replays the record. Returns false, having changed nothing, if it is too large. */
KL_MUST_USE bool kl_share_record_write(struct kl_coordinator_context *context,
                                       const struct kl_share_record *record);
