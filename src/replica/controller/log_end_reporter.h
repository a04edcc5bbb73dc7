/* Tells the controller where this broker's logs end, for the partitions that have no leader, so
 * that it can elect the most complete replica. A report is repeated until its partition has a
 * leader, because the controller keeps it only in memory.
 * Threads: the control loop. */
#pragma once

struct kl_log_end_reporter;
struct kl_partition;
struct kl_replica_manager;

/* Threads: any. */
struct kl_log_end_reporter *kl_log_end_reporter_new(struct kl_replica_manager *replicas);

/* Call when the partition's assignment has changed, or its log has been opened. */
void kl_log_end_reporter_update(struct kl_log_end_reporter *reporter,
                                struct kl_partition *partition);

void kl_log_end_reporter_stop(struct kl_log_end_reporter *reporter);

/* The controller client must have stopped. Threads: any. */
void kl_log_end_reporter_free(struct kl_log_end_reporter *reporter);
