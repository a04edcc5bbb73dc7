/* Defines and updates the controller's metrics. */
#include "core/metrics.h"

#include "klamm/metrics/metrics.h"

static const char *const election_kinds[] = { "clean", "unclean", "recovered", NULL };
static const char *const fence_causes[] = { "requested", "timed_out", "crashed", NULL };

enum {
    ACTIVE,
    SHUTTING_DOWN,
    FENCED,
    STATE_COUNT
};
static const char *const broker_states[] = { "active", "shutting_down", "fenced", NULL };

KL_METRIC(active, "klamm_controller_active", KL_GAUGE,
          .help = "1 on the active controller, else 0.");
KL_METRIC(elections, "klamm_controller_elections_total", KL_COUNTER, .labels = { "kind" },
          .label_values = election_kinds,
          .help =
              "Partition leaders elected by this node. A recovered election compared the logs of "
              "replicas that had crashed. An unclean one may lose records.");
KL_METRIC(fencings, "klamm_controller_fencings_total", KL_COUNTER, .labels = { "cause" },
          .label_values = fence_causes, .help = "Brokers fenced by this node.");
KL_METRIC(brokers, "klamm_controller_brokers", KL_GAUGE, .labels = { "state" },
          .label_values = broker_states,
          .help = "Registered brokers; 0 except on the active controller.");
KL_METRIC(topics, "klamm_controller_topics", KL_GAUGE,
          .help = "Topics in the cluster; 0 except on the active controller.");
KL_METRIC(partitions, "klamm_controller_partitions", KL_GAUGE,
          .help = "Partitions in the cluster; 0 except on the active controller.");
KL_METRIC(offline, "klamm_controller_offline_partitions", KL_GAUGE,
          .help = "Partitions without a leader; 0 except on the active controller.");
KL_METRIC(
    imbalanced, "klamm_controller_imbalanced_partitions", KL_GAUGE,
    .help =
        "Partitions that their first replica does not lead; 0 except on the active controller.");
KL_METRIC(reassigning, "klamm_controller_reassigning_partitions", KL_GAUGE,
          .help = "Partitions that are being reassigned; 0 except on the active controller.");

void kl_controller_count_election(enum kl_election_kind kind)
{
    kl_series_add(kl_metric_series_at(&elections, kind), 1);
}

void kl_controller_count_fencing(enum kl_fence_cause cause)
{
    kl_series_add(kl_metric_series_at(&fencings, cause), 1);
}

static void set(const struct kl_metric *gauge, size_t value)
{
    kl_series_set(kl_metric_series(gauge), (int64_t)value);
}

void kl_controller_update_gauges(const struct kl_image *image)
{
    static const struct kl_image nothing;
    set(&active, image != NULL);
    image = image ? image : &nothing;
    set(&topics, image->topics.count);
    set(&partitions, image->partition_counts.total);
    set(&offline, image->partition_counts.offline);
    set(&imbalanced, image->partition_counts.imbalanced);
    set(&reassigning, image->partition_counts.reassigning);

    int64_t counts[STATE_COUNT] = { 0 };
    KL_TREE_EACH(struct kl_node_image, broker, &image->brokers) {
        if (broker->fenced) {
            counts[FENCED]++;
        } else {
            counts[broker->in_controlled_shutdown ? SHUTTING_DOWN : ACTIVE]++;
        }
    }
    for (size_t state = 0; state < STATE_COUNT; state++) {
        kl_series_set(kl_metric_series_at(&brokers, state), counts[state]);
    }
}
