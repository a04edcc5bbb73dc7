/* Interprets S3's replies, without doing any I/O.
 * Threads: any. */
#pragma once

#include "http/xml.h"
#include "klamm/objectstore/objectstore.h"
#include "s3/settings.h"

/* A reply that arrived whole. A header that it lacks is "". */
struct kl_s3_reply {
    long http_status;
    const char *etag;
    const char *content_range;
    const char *bucket_region;
    const struct kl_xml *xml; /* NULL if the body is an object's data, or is not XML. */
};

struct kl_s3_verdict {
    enum kl_status status;
    bool is_temporary;        /* Another attempt may succeed. */
    bool refuses_credentials; /* Newer credentials may succeed. */
};

/* Says whether the reply is an error, which it may be even with status 200. */
struct kl_s3_verdict kl_s3_judge(const struct kl_s3_reply *reply,
                                 const struct kl_s3_settings *settings, struct kl_error *error);

/* Checks that a successful reply, of received_bytes, holds exactly the range. KL_CORRUPT means that
 * the object is too short, and KL_IO that the reply is wrong. */
KL_MUST_USE enum kl_status kl_s3_check_range(const struct kl_s3_reply *reply, size_t received_bytes,
                                             const struct kl_object_range *range,
                                             struct kl_error *error);

/* Fills in a list operation's result from a ListObjectsV2 reply, or leaves it empty and fails. */
KL_MUST_USE enum kl_status kl_s3_read_listing(const struct kl_xml *xml, struct kl_object_op *op,
                                              struct kl_error *error);

/* KL_IO unless xml is a document with this root. */
KL_MUST_USE enum kl_status kl_s3_expect(const struct kl_xml *xml, const char *root,
                                        struct kl_error *error);
