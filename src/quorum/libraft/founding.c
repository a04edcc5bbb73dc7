/* Checks the founders of a quorum against one another, and chooses its first log and epoch. */
#include "libraft/founding.h"

#include "context.h"
#include "klamm/base/vec.h"
#include "libraft/raft_id.h"

static int32_t id_of(const struct kl_founder *founder)
{
    return kl_raft_id_node(founder->raft_id);
}

static bool has_better_log(const struct kl_founder *a, const struct kl_founder *b)
{
    return kl_position_equal(a->end, b->end) ? id_of(a) < id_of(b)
                                             : kl_position_precedes(b->end, a->end);
}

enum kl_status kl_founding_plan(const struct kl_founders *founders, bool records_addresses,
                                struct kl_founding *founding, struct kl_error *error)
{
    const struct kl_founder *best = founders->items;
    const struct kl_founder *with_cluster_id = NULL;
    const struct kl_founder *with_partitions = NULL;
    struct kl_bootstrap_config *config = &founding->bootstrap_config;
    *config = (struct kl_bootstrap_config){ .quorum_id = kl_uuid_random() };
    KL_EACH(founder, *founders) {
        if (with_cluster_id && founder->cluster_id[0] &&
            strcmp(with_cluster_id->cluster_id, founder->cluster_id) != 0) {
            return kl_fail(
                error, KL_INVALID,
                "the directories of voter %d belong to cluster %.100s, and those of voter "
                "%d to cluster %.100s",
                id_of(with_cluster_id), with_cluster_id->cluster_id, id_of(founder),
                founder->cluster_id);
        }
        with_cluster_id = founder->cluster_id[0] ? founder : with_cluster_id;
        with_partitions = founder->has_partitions ? founder : with_partitions;
        best = has_better_log(founder, best) ? founder : best;
        config->initial_voters[config->initial_voter_count++] = founder->raft_id;
        config->epoch_base = KL_MAX(config->epoch_base, founder->highest_epoch);
        if (records_addresses) {
            kl_voter_set_add(&config->addresses, &(struct kl_voter){ .id = id_of(founder),
                                                                     .address = founder->address });
        }
    }
    if (with_partitions && best->end.offset == 0) {
        return kl_fail(
            error, KL_INVALID,
            "voter %d holds partitions, but no voter has the metadata log for them. If it "
            "is on a disk that is not mounted, mount it",
            id_of(with_partitions));
    }
    config->epoch_base = kl_skip_epochs(config->epoch_base);
    founding->creator_id = id_of(best);
    founding->cluster_id = with_cluster_id ? with_cluster_id->cluster_id : NULL;
    return KL_OK;
}
