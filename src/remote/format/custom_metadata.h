/* The custom metadata that the plug-in can add to a segment's record in __remote_log_metadata. It
 * is a section of tagged fields, as in the wire protocol.
 * Threads: any. */
#pragma once

#include "klamm/base/buf.h"
#include "klamm/base/status.h"

/* The tags, in the order of the choices of rsm.config.custom.metadata.fields.include. */
enum kl_custom_field {
    KL_CUSTOM_REMOTE_SIZE,
    KL_CUSTOM_OBJECT_PREFIX,
    KL_CUSTOM_OBJECT_KEY,
    KL_CUSTOM_FIELD_COUNT,
};

struct kl_custom_metadata {
    int64_t remote_size_bytes; /* Of the three objects together. Parsing does not set it. */
    struct kl_str prefix;
    struct kl_str stem; /* The keys without their prefix and suffix. */
};

/* Appends the fields whose tags are bits of field_mask. With no field, appends nothing. */
void kl_custom_metadata_format(const struct kl_custom_metadata *metadata, unsigned field_mask,
                               struct kl_buf *out);

/* The strings point into bytes, and are null if they are absent. */
KL_MUST_USE enum kl_status kl_custom_metadata_parse(struct kl_bytes bytes,
                                                    struct kl_custom_metadata *metadata,
                                                    struct kl_error *error);
