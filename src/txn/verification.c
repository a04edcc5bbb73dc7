/* Begins the verification of a transactional write on the partition leader (KIP-890). */
#include "klamm/txn/verification.h"

#include "klamm/config/config.h"
#include "klamm/replica/partition.h"

enum kl_wire_error kl_txn_begin_verification(const struct kl_config *config,
                                             struct kl_partition *partition,
                                             struct kl_txn_write write,
                                             struct kl_txn_verification *verification)
{
    *verification = (struct kl_txn_verification){
        .transactional_id = write.transactional_id,
        .write = { .producer_id = write.producer.id,
                   .producer_epoch = write.producer.epoch,
                   .first_sequence = write.first_sequence,
                   .bumps_epoch = write.is_version_2 },
        .is_required =
            write.is_version_2 || kl_config_bool(config, KL_SET_TRANSACTION_VERIFICATION),
    };
    if (!verification->is_required) {
        return KL_WIRE_NONE;
    }
    const struct kl_partition_access access = { .leader_epoch = -1, .needs_leader = true };
    enum kl_wire_error error = KL_WIRE_NOT_LEADER_OR_FOLLOWER;
    struct kl_log *log = partition ? kl_partition_log(partition, access, &error) : NULL;
    return log ? kl_log_begin_verification(log, &verification->write, &verification->guard) : error;
}

struct kl_txn_call kl_txn_verification_call(const struct kl_txn_verification *verification,
                                            struct kl_coordinator_op op)
{
    const struct kl_verification *write = &verification->write;
    return (struct kl_txn_call){
        .op = op,
        .id = verification->transactional_id,
        .producer = { .id = write->producer_id, .epoch = write->producer_epoch },
        .version = write->bumps_epoch ? KL_TXN_VERSION_2 : 0,
    };
}
