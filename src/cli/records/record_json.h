/* The JSON form of a record, which `topic consume` prints and `topic produce` reads. A key or a
 * value that is not UTF-8 is in a member whose name ends in "_base64".
 * Threads: any. */
#pragma once

#include "client/partitions.h"
#include "klamm/record/builder.h"

KL_DEFINE_ARRAY(kl_record_header, struct kl_record_header, NULL)

/* Decodes the headers of a record that a batch reader returned. They point into the record. */
struct kl_record_header_array kl_record_headers_decode(struct kl_arena *arena,
                                                       const struct kl_record *record);

json_t *kl_record_to_json(struct kl_arena *arena, struct kl_named_partition partition,
                          const struct kl_record *record);

struct kl_json_record {
    int32_t partition; /* -1 if it is not given. */
    int64_t timestamp; /* KL_NO_TIMESTAMP if it is not given. */
    struct kl_bytes key;
    struct kl_bytes value;
    struct kl_record_header_array headers;
};

/* The record's contents live in the arena. The members "topic" and "offset" are ignored. */
KL_MUST_USE enum kl_status kl_record_from_json(struct kl_arena *arena, struct kl_str text,
                                               struct kl_json_record *record,
                                               struct kl_error *error);
