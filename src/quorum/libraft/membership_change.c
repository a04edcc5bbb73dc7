#include "libraft/membership_change.h"

#include "libraft/raft_id.h"

static const struct raft_server *server_of(const struct raft_configuration *configuration,
                                           int32_t node_id)
{
    for (unsigned i = 0; i < configuration->n; i++) {
        if (kl_raft_id_node((int64_t)configuration->servers[i].id) == node_id) {
            return &configuration->servers[i];
        }
    }
    return NULL;
}

static unsigned count_voters(const struct raft_configuration *configuration)
{
    unsigned count = 0;
    for (unsigned i = 0; i < configuration->n; i++) {
        count += configuration->servers[i].role == RAFT_VOTER;
    }
    return count;
}

static struct kl_roster_step step_for(const struct raft_configuration *configuration, int64_t id)
{
    const struct raft_server *server = server_of(configuration, kl_raft_id_node(id));
    if (!server) {
        return (struct kl_roster_step){ KL_ROSTER_ADD, id };
    }
    const bool is_voter = server->role == RAFT_VOTER;
    if ((int64_t)server->id == id) {
        return (struct kl_roster_step){ is_voter ? KL_ROSTER_KEEP : KL_ROSTER_PROMOTE, id };
    }
    const bool may_remove = !is_voter || count_voters(configuration) > 2;
    return (struct kl_roster_step){ may_remove ? KL_ROSTER_REMOVE : KL_ROSTER_KEEP,
                                    (int64_t)server->id };
}

/* The steps are numbered so that one node is seen through before another's turn begins. */
struct kl_roster_step kl_roster_next(const struct raft_configuration *configuration,
                                     const int64_t *present, size_t present_count)
{
    struct kl_roster_step next = { KL_ROSTER_KEEP, 0 };
    for (size_t i = 0; i < present_count; i++) {
        const struct kl_roster_step step = step_for(configuration, present[i]);
        if (step.action > next.action) {
            next = step;
        }
    }
    return next;
}
