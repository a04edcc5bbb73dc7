/* Tracks the observers that fetch from the leader, and how far each has replicated the log. */
#include "klamm/base/alloc.h"
#include "observers/internal.h"

/* A Fetch request can name any replica id, so the number of tracked observers is bounded. */
#define MAX_OBSERVERS 4096
#define OBSERVER_EXPIRY_MS ((int64_t)5 * 60 * 1000)

struct kl_observers *kl_observers_new(const struct kl_quorum_context *context)
{
    struct kl_observers *observers = KL_NEW(struct kl_observers);
    observers->context = context;
    kl_list_init(&observers->delayed_fetches);
    return observers;
}

void kl_observers_free(struct kl_observers *observers)
{
    kl_log_dir_reports_clear(&observers->log_dir_reports);
    kl_observers_clear(observers);
    free(observers);
}

static void remove_inactive(struct kl_observers *observers, int64_t heard_before_ms)
{
    KL_MAP_EACH(struct kl_replica_progress, observer, &observers->progress) {
        if (observer->heard_at_ms < heard_before_ms) {
            kl_map_remove(&observers->progress, KL_BYTES_OF(observer->node_id));
            free(observer);
        }
    }
}

void kl_observers_expire(struct kl_observers *observers, int64_t wall_ms)
{
    remove_inactive(observers, wall_ms - OBSERVER_EXPIRY_MS);
}

void kl_observers_clear(struct kl_observers *observers)
{
    remove_inactive(observers, INT64_MAX);
    kl_map_fini(&observers->progress);
    memset(observers->controllers, 0, sizeof(observers->controllers));
}

void kl_observers_record_fetch(struct kl_observers *observers, int32_t node_id,
                               struct kl_uuid directory_id, int64_t offset)
{
    const struct kl_quorum_context *context = observers->context;

    /* The broker of a combined node fetches under its voter's id, and is listed only as a voter. */
    if (node_id < 0 || kl_voter_registry_is_voter(context->voters, node_id)) {
        return;
    }
    struct kl_replica_progress *observer = kl_map_get(&observers->progress, KL_BYTES_OF(node_id));
    if (!observer) {
        if (observers->progress.count >= MAX_OBSERVERS) {
            kl_observers_expire(observers, kl_wall_ms());
            return;
        }
        observer = KL_NEW(struct kl_replica_progress);
        *observer = kl_replica_progress_unknown(node_id);
        kl_map_put(&observers->progress, KL_BYTES_OF(observer->node_id), observer);
    }
    kl_replica_progress_update(observer, directory_id, offset,
                               kl_metadata_log_committed(context->metadata_log).offset);
}

void kl_observers_record_controller(struct kl_observers *observers,
                                    const struct kl_voter *controller, int64_t offset)
{
    struct kl_waiting_controller *slot = observers->controllers;
    for (size_t i = 0; i < KL_MAX_WAITING_CONTROLLERS; i++) {
        struct kl_waiting_controller *other = &observers->controllers[i];
        if (other->voter.id == controller->id) {
            slot = other;
            break;
        }
        slot = other->heard_at_ms < slot->heard_at_ms ? other : slot;
    }
    *slot = (struct kl_waiting_controller){ *controller, kl_monotonic_ms() };
    kl_observers_record_fetch(observers, controller->id, controller->directory_id, offset);
}

enum kl_wire_error kl_observers_check_leadership(const struct kl_quorum_context *context,
                                                 bool is_from_controller, int32_t epoch)
{
    if (!is_from_controller) {
        return kl_quorum_check_epoch(context->quorum, epoch);
    }
    return kl_quorum_is_stopping(context->quorum) ? KL_WIRE_BROKER_NOT_AVAILABLE : KL_WIRE_NONE;
}
