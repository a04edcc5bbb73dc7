/* The controller test fixture's fake clock and fake Raft client. */
#include "fixture.h"

#include "klamm/base/executor.h"
#include "klamm/base/logging.h"
#include "klamm/config/config.h"

struct fixture fixture;

static void listen_to(struct kl_raft_client *raft_client,
                      const struct kl_raft_client_listener *listener)
{
    (void)raft_client;
    fixture.listener = listener ? *listener : (struct kl_raft_client_listener){ 0 };
}

static int64_t propose(struct kl_raft_client *raft_client, const struct kl_bytes *values,
                       size_t count)
{
    (void)raft_client;
    struct fixture_batch batch = { 0 };
    for (size_t i = 0; i < count; i++) {
        kl_buf_append(&batch.records, values[i].data, values[i].size);
        KL_VEC_PUSH(&batch.sizes, values[i].size);
    }
    ck_assert(count > 0);
    ck_assert_uint_le(batch.records.size + count * KL_RAFT_CLIENT_RECORD_OVERHEAD,
                      KL_RAFT_CLIENT_MAX_PROPOSAL_BYTES);
    KL_VEC_PUSH(&fixture.uncommitted, batch);
    return fixture.end_offset += (int64_t)count;
}

static struct fixture_batch take_oldest_batch(void)
{
    const struct fixture_batch batch = fixture.uncommitted.items[0];
    memmove(fixture.uncommitted.items, fixture.uncommitted.items + 1,
            --fixture.uncommitted.count * sizeof(batch));
    return batch;
}

static void free_batch(struct fixture_batch batch)
{
    kl_buf_fini(&batch.records);
    KL_VEC_FINI(&batch.sizes);
}

void fixture_commit_some(size_t batch_count)
{
    for (size_t i = 0; i < batch_count; i++) {
        const struct fixture_batch batch = take_oldest_batch();
        const uint8_t *next = batch.records.data;
        KL_EACH(size, batch.sizes) {
            struct kl_error error;
            if (kl_image_builder_apply(fixture.replayed, (struct kl_bytes){ next, *size },
                                       &error) != KL_OK) {
                ck_abort_msg("%s", error.message);
            }
            next += *size;
        }
        fixture.committed_offset += (int64_t)batch.sizes.count;
        kl_image_builder_end_batch(fixture.replayed, fixture.committed_offset - 1, fixture.epoch,
                                   0);
        free_batch(batch);
    }
    if (batch_count > 0) {
        fixture.listener.on_committed(fixture.listener.arg, fixture.committed_offset);
    }
    if (fixture.wake_at_ms <= fixture.now_ms) {
        kl_controller_core_run(fixture.core);
    }
}

void fixture_commit(void)
{
    do {
        fixture_commit_some(fixture.uncommitted.count);
    } while (fixture.uncommitted.count > 0);
}

void fixture_lose_leadership(void)
{
    while (fixture.uncommitted.count > 0) {
        free_batch(take_oldest_batch());
    }
    fixture.end_offset = fixture.committed_offset;
    fixture.listener.on_leadership_lost(fixture.listener.arg);
}

void fixture_elect(void)
{
    /* Each epoch starts with a control record. */
    kl_image_builder_end_batch(fixture.replayed, fixture.end_offset, ++fixture.epoch, 0);
    fixture.committed_offset = ++fixture.end_offset;
    fixture.listener.on_elected(fixture.listener.arg, fixture.epoch, fixture_committed_image(),
                                fixture.end_offset);
}

static int64_t now_ms(void *arg)
{
    (void)arg;
    return fixture.now_ms;
}

static void wake_at(void *arg, int64_t at_ms)
{
    (void)arg;
    fixture.wake_at_ms = at_ms;
}

static void on_overdue(void *arg, const struct kl_node_image *broker)
{
    (void)arg;
    fixture.was_overdue[broker->id] = true;
}

static int64_t previous_controller_silence_ms(void *arg, int32_t node_id)
{
    (void)arg;
    return fixture.brokers[node_id].silence_as_controller_ms;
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

static void run_job(void *arg, struct kl_job *job)
{
    (void)arg;
    job->work(job);
}

void fixture_open(const char *settings)
{
    kl_logger_set_level(KL_LOGGER_CONTROLLER, KL_LEVEL_FATAL);
    fixture = (struct fixture){ .raft_client = { listen_to, propose },
                                .replayed = kl_image_builder_new(NULL),
                                .now_ms = 1000000 };
    for (int32_t id = 0; id < FIXTURE_MAX_BROKERS; id++) {
        fixture.brokers[id].directory_count = 1;
        fixture_replace_disks(id);
    }
    struct kl_config *config = kl_config_from_text(settings);
    const struct kl_controller_host host = {
        now_ms,     wake_at,        on_overdue,        previous_controller_silence_ms,
        cluster_id, add_first_user, .wall_ms = now_ms, .submit_job = run_job
    };
    fixture.core = kl_controller_core_new(config, &fixture.raft_client, &host, unit_rng().state);
    kl_config_release(config);
    fixture_elect();
    fixture_commit();
}

void fixture_open_cluster(const char *settings, const char *racks)
{
    fixture_open(settings);
    for (int32_t id = 1; racks[id - 1]; id++) {
        fixture.brokers[id].rack = kl_arena_format(&fixture.arena, "%c", racks[id - 1]).data;
        fixture_restart(id, false);
    }
}

void fixture_close(void)
{
    fixture_lose_leadership();
    kl_controller_core_free(fixture.core);
    kl_image_builder_free(fixture.replayed);
    KL_VEC_FINI(&fixture.uncommitted);
    kl_arena_fini(&fixture.arena);
}

void fixture_advance_clock(int64_t duration_ms, const char *heartbeating)
{
    const int64_t end_ms = fixture.now_ms + duration_ms;
    int64_t beat_at_ms = fixture.now_ms;
    while (fixture.now_ms < end_ms) {
        if (fixture.now_ms >= beat_at_ms) {
            for (const char *id = heartbeating; *id; id++) {
                fixture_send_heartbeat(*id - '0');
            }
            beat_at_ms += 500;
        }
        const int64_t next_ms = KL_MIN(beat_at_ms, end_ms);
        fixture.now_ms = KL_MAX(fixture.now_ms, KL_MIN(fixture.wake_at_ms, next_ms));
        fixture_commit();
    }
}

static void on_done(struct kl_controller_call *call, void *response)
{
    struct fixture_call *pending = KL_CONTAINER_OF(call, struct fixture_call, call);
    ck_assert_ptr_null(pending->response);
    /* Copying the whole response lets AddressSanitizer detect any part that points to freed
     * memory. */
    pending->response = kl_message_copy(&call->decision->api->response, response, &fixture.arena);
}

struct fixture_call *fixture_submit(const struct kl_decision *decision, const void *request)
{
    struct fixture_call *pending = KL_ARENA_NEW(&fixture.arena, struct fixture_call);
    pending->call = (struct kl_controller_call){
        .decision = decision,
        .request = kl_message_copy(&decision->api->request, request, &fixture.arena),
        .version = decision->api->versions.max,
        .permissions = fixture.permissions,
        .arena = &fixture.arena,
        .on_done = on_done,
    };
    kl_controller_core_submit(fixture.core, &pending->call);
    ck_assert_ptr_null(pending->response);
    return pending;
}

void *fixture_submit_and_commit(const struct kl_decision *decision, const void *request)
{
    const struct fixture_call *pending = fixture_submit(decision, request);
    fixture_commit();
    ck_assert_ptr_nonnull(pending->response);
    return pending->response;
}

const struct kl_image *fixture_live_image(void)
{
    return kl_controller_core_image(fixture.core);
}

const struct kl_image *fixture_committed_image(void)
{
    return kl_image_builder_image(fixture.replayed);
}
