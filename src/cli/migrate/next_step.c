/* The order of a migration, in either direction: split the combined nodes, swap all the
 * controllers, and merge the nodes again. Brokers go to Klamm before the controllers do, and return
 * to Kafka after them, because Kafka cannot run the broker of a split node. */
#include "migrate/next_step.h"

struct plan {
    const struct kl_migration_state *state;
    enum kl_software target;
    struct kl_arena *arena;
};

const char *kl_software_name(enum kl_software software)
{
    static const char *const names[] = {
        [KL_SOFTWARE_UNKNOWN] = "unknown",
        [KL_SOFTWARE_KAFKA] = "Kafka",
        [KL_SOFTWARE_KLAMM] = "Klamm",
    };
    return names[software];
}

static bool is_combined(const struct plan *plan, const struct kl_migration_node *node)
{
    (void)plan;
    return node->is_combined;
}

static bool is_split(const struct plan *plan, const struct kl_migration_node *node)
{
    (void)plan;
    return node->is_broker && node->is_voter && !node->is_combined;
}

static bool is_broker_to_swap(const struct plan *plan, const struct kl_migration_node *node)
{
    return node->is_broker && !node->is_voter && node->broker != plan->target;
}

static bool is_outside_quorum(const struct plan *plan, const struct kl_migration_node *node)
{
    return node->is_combined && node->broker != plan->state->quorum;
}

/* The active controller comes last, so that the leadership moves only once. */
static const struct kl_migration_node *find(const struct plan *plan,
                                            bool (*matches)(const struct plan *,
                                                            const struct kl_migration_node *))
{
    const struct kl_migration_node *found = NULL;
    KL_EACH(node, plan->state->nodes) {
        if (matches(plan, node) && (!found || found->id == plan->state->leader_id)) {
            found = node;
        }
    }
    return found;
}

static struct kl_next_step wait_step(const struct plan *plan)
{
    if (plan->state->quorum == KL_SOFTWARE_UNKNOWN) {
        return (struct kl_next_step){
            "wait", -1,
            "The quorum has no leader. Run the same kind of controller on every voter. Klamm's "
            "first start needs all of them, and Kafka needs `klamm migrate hand-back` after Klamm."
        };
    }
    const struct kl_migration_node *node = find(plan, is_outside_quorum);
    if (node) {
        const char *quorum = kl_software_name(plan->state->quorum);
        return (struct kl_next_step){
            "wait", node->id,
            kl_arena_format(plan->arena,
                            "Node %d runs %s as a combined node, and cannot vote in %s's quorum. "
                            "Stop it, and start %s there.",
                            node->id, kl_software_name(node->broker), quorum, quorum)
                .data
        };
    }
    return (struct kl_next_step){ "wait", -1,
                                  "Stop no node until the problems are gone. Start any node that "
                                  "is down, and let it catch up." };
}

static struct kl_next_step swap_node(const struct plan *plan, const struct kl_migration_node *node)
{
    return (struct kl_next_step){
        "swap-node", node->id,
        kl_arena_format(plan->arena, "Stop node %d, and start %s with the same file.%s", node->id,
                        kl_software_name(plan->target),
                        node->is_voter ? " It is the only controller, so the metadata cannot "
                                         "change while it is down."
                                       : "")
            .data
    };
}

static struct kl_next_step swap_controllers(const struct plan *plan)
{
    const char *advice =
        plan->target == KL_SOFTWARE_KLAMM
            ? kl_arena_format(plan->arena,
                              "Stop all of Kafka's controllers, node %d last, and start Klamm with "
                              "each controller's file. Leave the brokers running.",
                              plan->state->leader_id)
                  .data
            : "Stop all of Klamm's controllers, run `klamm migrate hand-back` with each "
              "controller's file, and start Kafka with it. Leave the brokers running.";
    return (struct kl_next_step){ "swap-controllers", -1, advice };
}

static struct kl_next_step move_quorum(const struct plan *plan)
{
    size_t voter_count = 0;
    KL_EACH(node, plan->state->nodes) {
        voter_count += node->is_voter;
    }
    const struct kl_migration_node *node = find(plan, is_combined);
    if (!node) {
        return swap_controllers(plan);
    }
    if (voter_count == 1) {
        return swap_node(plan, node);
    }
    return (struct kl_next_step){
        "split", node->id,
        kl_arena_format(plan->arena,
                        "Stop node %d, and run `klamm migrate split FILE` there. Then start %s "
                        "with FILE.controller, and Klamm with FILE.broker.",
                        node->id, kl_software_name(plan->state->quorum))
            .data
    };
}

struct kl_next_step kl_next_step_towards(const struct kl_migration_state *state,
                                         enum kl_software target, struct kl_arena *arena)
{
    const struct plan plan = { state, target, arena };
    if (!state->is_healthy || find(&plan, is_outside_quorum)) {
        return wait_step(&plan);
    }
    const struct kl_migration_node *broker = find(&plan, is_broker_to_swap);
    if (broker && target == KL_SOFTWARE_KLAMM) {
        return swap_node(&plan, broker);
    }
    if (state->quorum != target) {
        return move_quorum(&plan);
    }
    const struct kl_migration_node *split = find(&plan, is_split);
    if (split) {
        return (struct kl_next_step){
            "merge", split->id,
            kl_arena_format(arena,
                            "Stop the broker and then the controller of node %d, and run `klamm "
                            "migrate merge FILE` there. Then start %s with FILE.",
                            split->id, kl_software_name(target))
                .data
        };
    }
    if (broker) {
        return swap_node(&plan, broker);
    }
    return (struct kl_next_step){
        "done", -1, kl_arena_format(arena, "Every node runs %s.", kl_software_name(target)).data
    };
}
