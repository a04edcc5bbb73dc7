/* A leader that has been replaced may be the last to hear of it. Its successor is one of its
 * followers, though, and no longer fetches from it. So a leader calls the roll: it answers each
 * follower's fetch at once, and takes the next one as that follower's word. */
#include "klamm/base/clock.h"
#include "manager/replica_manager.h"
#include "partition/partition.h"

static void call_roll(struct kl_partition *partition, int64_t wanted_ns)
{
    partition->roll_call_ns = wanted_ns;
    KL_EACH(follower, partition->isr.followers) {
        if (follower->missed_ms == 0 && follower->present_ns < wanted_ns) {
            follower->missed_ms = kl_monotonic_ms();
        }
    }
    kl_partition_announce(partition, KL_CHANGE_READ_INDEX);
}

int64_t kl_partition_confirm_leadership(struct kl_partition *partition, int64_t wanted_ns)
{
    const bool is_in_doubt = kl_cluster_may_be_fenced(partition->replicas->options.cluster);
    int64_t confirmed_ns = INT64_MIN;

    kl_partition_lock(partition);
    if (partition->role == KL_ROLE_LEADER) {
        confirmed_ns = kl_isr_confirmed_ns(&partition->isr, is_in_doubt);
        if (wanted_ns > KL_MAX(confirmed_ns, partition->roll_call_ns)) {
            call_roll(partition, wanted_ns);
        }
    }
    kl_partition_unlock(partition);
    return confirmed_ns;
}

bool kl_roll_call_hear(struct kl_partition *partition, struct kl_follower_state *follower,
                       int32_t session_id, int64_t arrived_ns)
{
    /* A fetch in another session may have been sent long ago. */
    if (follower->present_ns < follower->called_ns && follower->called_ns < arrived_ns &&
        follower->called_session_id == session_id) {
        follower->present_ns = follower->called_ns;
        kl_partition_announce(partition, KL_CHANGE_READ_INDEX);
    }
    if (follower->present_ns >= partition->roll_call_ns) {
        return false;
    }
    follower->called_ns = kl_monotonic_ns();
    follower->called_session_id = session_id;
    follower->missed_ms = kl_monotonic_ms();
    return true;
}
