/* Finds committed batches on a leader together with their offsets, for a share fetch, which must
 * know what it delivers. Only the batches' headers are read. The batches themselves stay in the
 * page cache, and are sent as a file extent, unless responses already pin all the files that they
 * may. They are then copied, as are batches from the remote tier.
 * Threads: any. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/buf.h"
#include "klamm/base/chain.h"
#include "klamm/base/vec.h"
#include "klamm/replica/partition.h"

struct kl_scan_query {
    int32_t leader_epoch; /* This broker must be the leader in this epoch. */
    int64_t offset;
    /* The scan stops after the batch that reaches this offset. Each offset that has no deliverable
     * record raises it by one. */
    int64_t last_offset;
    size_t max_bytes; /* The first batch is returned even if it is larger. */
    bool is_read_committed;
    bool may_block;
};

struct kl_scanned_batch {
    int64_t first_offset;
    int64_t last_offset;
    uint32_t position; /* From the start of the extent. */
    uint32_t size;
    /* False for a control batch, an empty batch and, under read_committed, an aborted one. */
    bool is_deliverable;
};

struct kl_scan {
    /* OFFSET_OUT_OF_RANGE, NOT_LEADER_OR_FOLLOWER, CORRUPT_MESSAGE or KAFKA_STORAGE_ERROR. */
    enum kl_wire_error error;
    KL_VEC(struct kl_scanned_batch) batches;
    struct kl_extent extent; /* Holds the batches, and maybe later ones. */
    struct kl_buf copy;      /* The extent's bytes, if it has no pin. */
    /* The offsets from the query's up to this one that no batch covers have no record. */
    int64_t end_offset;
    /* The scan is empty for now. KL_CHANGE_REMOTE_READ follows once the records are loaded. */
    bool is_loading;
};

/* Returns false, with nothing to release, if the scan must be repeated on the partition's
 * KL_DISK_READS executor with may_block. */
KL_MUST_USE bool kl_partition_scan(struct kl_partition *partition,
                                   const struct kl_scan_query *query, struct kl_scan *scan);

/* Copies the part of a scan that a query from offset to last_offset would have returned. offset
 * must not be below where the scan began. Returns false, with nothing to release, if the scan ends
 * too early or is a copy. */
KL_MUST_USE bool kl_scan_slice(const struct kl_scan *scan, int64_t offset, int64_t last_offset,
                               struct kl_scan *slice);

void kl_scan_fini(struct kl_scan *scan);

/* Adds to the topic's count of bytes sent to consumers. */
void kl_partition_count_bytes_out(struct kl_partition *partition, size_t size);
