/* Brings a member's metadata log up to the offset that a libraft snapshot stands for.
 *
 * When libraft acknowledges a snapshot, the leader counts this voter as having every entry before
 * it. So the InstallSnapshot message is held back until the metadata log has been fetched and
 * synced up to that offset. To libraft, that is only a slow network. */
#include <inttypes.h>

#include "klamm/base/logging.h"
#include "klamm/record/batch.h"
#include "libraft/backend_internal.h"

static int64_t queued_offset(const struct kl_libraft_backend *libraft)
{
    return kl_metadata_log_queued_end(libraft->context->metadata_log).offset;
}

bool kl_catch_up_is_behind(const struct kl_libraft_backend *libraft)
{
    return queued_offset(libraft) < libraft->catch_up.applied_offset;
}

void kl_catch_up_append(struct kl_libraft_backend *libraft, struct kl_bytes batch)
{
    struct kl_catch_up *catch_up = &libraft->catch_up;
    struct kl_batch_header header;
    if (kl_catch_up_is_behind(libraft) && kl_batch_header_parse(batch, &header, NULL) == KL_OK) {
        catch_up->applied_offset =
            KL_MAX(catch_up->applied_offset, kl_batch_last_offset(&header) + 1);
    } else {
        kl_metadata_log_append(libraft->context->metadata_log, batch);
    }
}

static void drop_held(struct kl_catch_up *catch_up)
{
    if (catch_up->held) {
        kl_raft_delivery_free(catch_up->held);
        catch_up->held = NULL;
    }
}

void kl_catch_up_hold(struct kl_libraft_backend *libraft, struct kl_raft_delivery *delivery,
                      int32_t node_id, int64_t end_offset)
{
    struct kl_catch_up *catch_up = &libraft->catch_up;
    if (catch_up->is_syncing) {
        /* The message that is about to be delivered must not be displaced again and again. */
        kl_raft_delivery_free(delivery);
        return;
    }
    if (!catch_up->held && queued_offset(libraft) < end_offset) {
        KL_INFO(QUORUM,
                "fetching the metadata up to offset %" PRId64 ", for the snapshot of voter %d",
                end_offset, node_id);
    }
    drop_held(catch_up);
    catch_up->held = delivery;
    catch_up->held_from_id = node_id;
    catch_up->held_offset = end_offset;
    kl_catch_up_poll(libraft);
}

static void on_synced(struct kl_disk_step *step)
{
    struct kl_libraft_backend *libraft =
        KL_CONTAINER_OF(step, struct kl_libraft_backend, catch_up.sync);
    struct kl_catch_up *catch_up = &libraft->catch_up;
    catch_up->is_syncing = false;
    if (catch_up->held) {
        kl_raft_thread_deliver(libraft->raft_thread, catch_up->held);
        catch_up->held = NULL;
    }
}

void kl_catch_up_poll(struct kl_libraft_backend *libraft)
{
    const struct kl_quorum_context *context = libraft->context;
    struct kl_catch_up *catch_up = &libraft->catch_up;
    const bool awaits_log = catch_up->held && queued_offset(libraft) < catch_up->held_offset;
    if (catch_up->held && !awaits_log && !catch_up->is_syncing) {
        catch_up->is_syncing = true;
        catch_up->sync = (struct kl_disk_step){ .on_done = on_synced };
        kl_disk_step_run(&catch_up->sync, context);
    }

    const int32_t leader_id = kl_quorum_leader_id(context->quorum);
    struct kl_voter source = { .id = leader_id < 0 && awaits_log ? catch_up->held_from_id
                                                                 : leader_id };
    if (!awaits_log && !kl_catch_up_is_behind(libraft)) {
        if (kl_log_fetcher_source_id(libraft->fetcher) >= 0) {
            kl_log_fetcher_stop(libraft->fetcher);
        }
    } else if (source.id >= 0 && source.id != context->node->id &&
               kl_voter_registry_address(context->voters, source.id, 0, &source.address)) {
        kl_log_fetcher_follow(libraft->fetcher, &source, false);
    }
}

void kl_catch_up_stop(struct kl_libraft_backend *libraft)
{
    drop_held(&libraft->catch_up);
    libraft->catch_up.applied_offset = 0;
    kl_log_fetcher_stop(libraft->fetcher);
}
