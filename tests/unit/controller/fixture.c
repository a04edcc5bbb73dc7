/* The rig's clock and journal. */
#include "fixture.h"

#include "klamm/base/logging.h"
#include "klamm/config/config.h"

struct rig rig;

static void listen_to(struct kl_raft_client *journal,
                      const struct kl_raft_client_listener *listener)
{
    (void)journal;
    rig.listener = listener ? *listener : (struct kl_raft_client_listener){ 0 };
}

static int64_t propose(struct kl_raft_client *journal, const struct kl_bytes *values, size_t count)
{
    (void)journal;
    struct rig_batch batch = { 0 };
    for (size_t i = 0; i < count; i++) {
        kl_buf_append(&batch.records, values[i].data, values[i].size);
        KL_VEC_PUSH(&batch.sizes, values[i].size);
    }
    ck_assert(count > 0);
    ck_assert_uint_le(batch.records.size + count * KL_RAFT_CLIENT_RECORD_OVERHEAD,
                      KL_RAFT_CLIENT_MAX_PROPOSAL_BYTES);
    KL_VEC_PUSH(&rig.uncommitted, batch);
    return rig.end_offset += (int64_t)count;
}

static struct rig_batch take_oldest_batch(void)
{
    const struct rig_batch batch = rig.uncommitted.items[0];
    memmove(rig.uncommitted.items, rig.uncommitted.items + 1,
            --rig.uncommitted.count * sizeof(batch));
    return batch;
}

static void free_batch(struct rig_batch batch)
{
    kl_buf_fini(&batch.records);
    KL_VEC_FINI(&batch.sizes);
}

void rig_commit_some(size_t batch_count)
{
    for (size_t i = 0; i < batch_count; i++) {
        const struct rig_batch batch = take_oldest_batch();
        const uint8_t *next = batch.records.data;
        KL_EACH(size, batch.sizes) {
            struct kl_error error;
            if (kl_image_builder_apply(rig.replayed, (struct kl_bytes){ next, *size }, &error) !=
                KL_OK) {
                ck_abort_msg("%s", error.message);
            }
            next += *size;
        }
        rig.committed_offset += (int64_t)batch.sizes.count;
        kl_image_builder_end_batch(rig.replayed, rig.committed_offset - 1, rig.epoch, 0);
        free_batch(batch);
    }
    if (batch_count > 0) {
        rig.listener.on_committed(rig.listener.arg, rig.committed_offset);
    }
    if (rig.wake_at_ms <= rig.now_ms) {
        kl_controller_core_run(rig.core);
    }
}

void rig_commit(void)
{
    do {
        rig_commit_some(rig.uncommitted.count);
    } while (rig.uncommitted.count > 0);
}

void rig_depose(void)
{
    while (rig.uncommitted.count > 0) {
        free_batch(take_oldest_batch());
    }
    rig.end_offset = rig.committed_offset;
    rig.listener.on_deposed(rig.listener.arg);
}

void rig_elect(void)
{
    /* Each epoch starts with a control record. */
    kl_image_builder_end_batch(rig.replayed, rig.end_offset, ++rig.epoch, 0);
    rig.committed_offset = ++rig.end_offset;
    rig.listener.on_elected(rig.listener.arg, rig.epoch, rig_committed(), rig.end_offset);
}

static int64_t now_ms(void *arg)
{
    (void)arg;
    return rig.now_ms;
}

static void wake_at(void *arg, int64_t at_ms)
{
    (void)arg;
    rig.wake_at_ms = at_ms;
}

static void on_overdue(void *arg, const struct kl_node_image *broker)
{
    (void)arg;
    rig.was_overdue[broker->id] = true;
}

static int64_t predecessor_silence_ms(void *arg, int32_t node_id)
{
    (void)arg;
    return rig.brokers[node_id].silence_as_controller_ms;
}

static const char *cluster_id(void *arg)
{
    (void)arg;
    return "cluster";
}

static void add_first_user(void *arg, struct kl_operation *op)
{
    (void)arg;
    kl_operation_emit(
        op, &kl_user_scram_credential_record_schema,
        &(struct kl_user_scram_credential_record){ .name = KL_STR("first"), .mechanism = 1 });
}

void rig_open(const char *settings)
{
    kl_logger_set_level(KL_LOGGER_CONTROLLER, KL_LEVEL_FATAL);
    rig = (struct rig){ .journal = { listen_to, propose },
                        .replayed = kl_image_builder_new(NULL),
                        .now_ms = 1000000 };
    for (int32_t id = 0; id < RIG_MAX_BROKERS; id++) {
        rig.brokers[id].directory_count = 1;
        rig_replace_disks(id);
    }
    struct kl_config *config = kl_config_from_text(settings);
    const struct kl_controller_host host = { now_ms,     wake_at,
                                             on_overdue, predecessor_silence_ms,
                                             cluster_id, add_first_user };
    rig.core = kl_controller_core_new(config, &rig.journal, &host, unit_rng().state);
    kl_config_release(config);
    rig_elect();
    rig_commit();
}

void rig_open_cluster(const char *settings, const char *racks)
{
    rig_open(settings);
    for (int32_t id = 1; racks[id - 1]; id++) {
        rig.brokers[id].rack = kl_arena_format(&rig.arena, "%c", racks[id - 1]).data;
        rig_restart(id, false);
    }
}

void rig_close(void)
{
    rig_depose();
    kl_controller_core_free(rig.core);
    kl_image_builder_free(rig.replayed);
    KL_VEC_FINI(&rig.uncommitted);
    kl_arena_fini(&rig.arena);
}

void rig_pass(int64_t duration_ms, const char *beating)
{
    const int64_t end_ms = rig.now_ms + duration_ms;
    int64_t beat_at_ms = rig.now_ms;
    while (rig.now_ms < end_ms) {
        if (rig.now_ms >= beat_at_ms) {
            for (const char *id = beating; *id; id++) {
                rig_beat(*id - '0');
            }
            beat_at_ms += 500;
        }
        const int64_t next_ms = KL_MIN(beat_at_ms, end_ms);
        rig.now_ms = KL_MAX(rig.now_ms, KL_MIN(rig.wake_at_ms, next_ms));
        rig_commit();
    }
}

static void on_done(struct kl_controller_call *call, void *response)
{
    struct rig_call *pending = KL_CONTAINER_OF(call, struct rig_call, call);
    ck_assert_ptr_null(pending->response);
    /* Reading all of it shows a sanitizer any part that has not lasted. */
    pending->response = kl_message_copy(&call->decision->api->response, response, &rig.arena);
}

struct rig_call *rig_submit(const struct kl_decision *decision, const void *request)
{
    struct rig_call *pending = KL_ARENA_NEW(&rig.arena, struct rig_call);
    pending->call = (struct kl_controller_call){
        .decision = decision,
        .request = kl_message_copy(&decision->api->request, request, &rig.arena),
        .version = decision->api->versions.max,
        .permissions = rig.permissions,
        .arena = &rig.arena,
        .on_done = on_done,
    };
    kl_controller_core_submit(rig.core, &pending->call);
    ck_assert_ptr_null(pending->response);
    return pending;
}

void *rig_ask(const struct kl_decision *decision, const void *request)
{
    const struct rig_call *pending = rig_submit(decision, request);
    rig_commit();
    ck_assert_ptr_nonnull(pending->response);
    return pending->response;
}

const struct kl_image *rig_live(void)
{
    return kl_controller_core_image(rig.core);
}

const struct kl_image *rig_committed(void)
{
    return kl_image_builder_image(rig.replayed);
}
