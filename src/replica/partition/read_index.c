/* Confirms that this broker is still the leader before a read is served, like Raft's read index.
 *
 * A leader that has been replaced may not have received that metadata yet. But its successor is one
 * of its followers, and has stopped fetching from it. So the leader probes each follower by
 * completing its pending fetch at once. The follower's next fetch proves that it still followed
 * this leader at the time of the probe. */
#include "klamm/base/clock.h"
#include "klamm/cluster/cluster.h"
#include "partition/internal.h"

static void request_confirmation(struct kl_partition *partition, int64_t wanted_ns)
{
    partition->guarded->read_index_ns = wanted_ns;
    KL_EACH(follower, partition->guarded->isr.followers) {
        if (follower->probe_pending_ms == 0 && follower->confirmed_ns < wanted_ns) {
            follower->probe_pending_ms = kl_monotonic_ms();
        }
    }
    kl_partition_notify(partition, KL_CHANGE_READ_INDEX);
}

int64_t kl_partition_confirm_leadership(struct kl_partition *partition, int64_t wanted_ns)
{
    const bool is_in_doubt = kl_cluster_may_be_fenced(partition->context->cluster);
    int64_t confirmed_ns = INT64_MIN;

    kl_partition_lock(partition);
    if (partition->guarded->role == KL_ROLE_LEADER) {
        confirmed_ns = kl_isr_confirmed_ns(&partition->guarded->isr, is_in_doubt);
        if (wanted_ns > KL_MAX(confirmed_ns, partition->guarded->read_index_ns)) {
            request_confirmation(partition, wanted_ns);
        }
    }
    kl_partition_unlock(partition);
    return confirmed_ns;
}

bool kl_read_index_on_fetch(struct kl_partition *partition, struct kl_follower_state *follower,
                            int32_t session_id, int64_t arrived_ns)
{
    /* Only a fetch in the probed session counts. A fetch in another session may have been sent
     * before the probe. */
    if (follower->confirmed_ns < follower->probed_ns && follower->probed_ns < arrived_ns &&
        follower->probed_session_id == session_id) {
        follower->confirmed_ns = follower->probed_ns;
        kl_partition_notify(partition, KL_CHANGE_READ_INDEX);
    }
    if (follower->confirmed_ns >= partition->guarded->read_index_ns) {
        return false;
    }
    follower->probed_ns = kl_monotonic_ns();
    follower->probed_session_id = session_id;
    follower->probe_pending_ms = kl_monotonic_ms();
    return true;
}
