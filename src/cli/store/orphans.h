/* Finds the segments in the object store that a running cluster does not use.
 * Threads: the main thread. */
#pragma once

#include "command.h"
#include "klamm/objectstore/objectstore.h"
#include "klamm/remote/segment.h"

enum kl_orphan_kind {
    /* Its deletion is recorded as finished, so an upload arrived late. Nothing can need it. */
    KL_ORPHAN_DELETED,
    /* Its topic exists, and __remote_log_metadata does not list it. A restore left it out, or that
     * topic lost records. */
    KL_ORPHAN_UNLISTED,
    /* It is listed, and its topic is gone: deleted, or lost by the controllers. */
    KL_ORPHAN_MISSING_TOPIC,
    /* The cluster knows neither it nor its topic. It may be another cluster's. */
    KL_ORPHAN_UNKNOWN_TOPIC,
    KL_ORPHAN_KIND_COUNT,
};

struct kl_orphan {
    struct kl_remote_segment segment; /* Only its key fields are set. */
    enum kl_orphan_kind kind;
    int64_t size_bytes; /* Of those of its objects that exist. */
};

struct kl_orphans {
    KL_VEC(struct kl_orphan) list; /* In the order of their keys. The caller frees it. */
    /* __remote_log_metadata is missing or has removed records, so a segment that it does
     * not list may be one that the brokers have replayed earlier, and still serve. */
    bool lacks_records;
};

/* Exits the process unless it could list the whole store, read all of __remote_log_metadata, and
 * ask every broker for the topics. */
struct kl_orphans kl_orphans_find(struct kl_cli *cli, struct kl_objectstore *store);
