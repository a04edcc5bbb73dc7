/* Writes one transaction marker to a partition that this broker leads. */
#include "coordinator_internal.h"
#include "klamm/base/clock.h"
#include "klamm/coordinator/marker.h"
#include "klamm/replica/replica_manager.h"

static void finish(void *arg, enum kl_wire_error error)
{
    struct kl_marker_write *write = arg;
    write->partition->error = error;
    write->on_done(write->arg);
    free(write);
}

static void on_written(void *write, const struct kl_write_result *result)
{
    finish(write, result->error);
}

static void on_missing(void *arg)
{
    const struct kl_marker_write *write = arg;
    finish(arg, write->partition->error);
}

static void write_to_log(struct kl_partition *partition, struct kl_marker_write *write)
{
    struct kl_buf batch = { 0 };
    kl_marker_write(&batch, &write->marker, kl_wall_ms());
    const struct kl_partition_write append = {
        .batch = kl_buf_bytes(&batch),
        .leader_epoch = -1,
        .expected_offset = -1,
        .transaction_version = write->version,
        .timeout_ms = KL_TXN_PEER_TIMEOUT_MS / 2,
    };
    kl_partition_write(partition, &append, on_written, write);
    kl_buf_fini(&batch);
}

void kl_txn_coordinator_write_marker(struct kl_txn_coordinator *txns,
                                     const struct kl_marker_write *write)
{
    struct kl_marker_write *kept = kl_memdup(write, sizeof(*write));
    struct kl_txn_partition *target = write->partition;
    struct kl_partition *partition = kl_replica_manager_find(
        txns->options.host.replicas, target->topic, target->index, &target->error);
    const struct kl_topic_image *offsets =
        kl_coordinator_topic(txns->options.offsets, kl_txn_image(txns));
    if (!partition) {
        kl_loop_call(kl_loop_current(), on_missing, kept);
    } else if (offsets && kl_str_equal(offsets->name, target->topic)) {
        kl_coordinator_write_marker(txns->options.offsets, target->index, &write->marker,
                                    write->version, finish, kept);
    } else {
        write_to_log(partition, kept);
    }
}
