/* Stores the partition's leader epoch with an offset that has been reset, so that a later leader
 * can tell whether the log has lost records below that offset (see leader/truncation.h). Initialize
 * takes no leader epoch, so a Read stores it, and a Write then adds the end marker. */
#include "klamm/metadata/image.h"
#include "leader/truncation.h"
#include "persister/internal.h"

#define CALL_TIMEOUT_MS 5000

struct run {
    struct kl_persister *persister;
    struct kl_arena *arena;
    struct kl_share_requests calls;   /* The reads, and then the writes. */
    struct kl_share_request **resets; /* The reset for each of the calls. */
    void (*on_done)(void *arg);
    void *arg;
};

/* Returns whether the call has succeeded, and otherwise fails its reset. Being fenced is no
 * failure: a newer leader or a newer reset has taken the state over, and stores its own epoch. */
static bool has_succeeded(const struct kl_share_request *call, struct kl_share_request *reset)
{
    if (call->error != KL_WIRE_NONE && call->error != KL_WIRE_FENCED_LEADER_EPOCH &&
        call->error != KL_WIRE_FENCED_STATE_EPOCH) {
        reset->error = call->error;
        reset->message = call->message;
    }
    return call->error == KL_WIRE_NONE;
}

static void add_call(struct run *run, enum kl_share_operation operation,
                     struct kl_share_request *reset)
{
    run->resets[run->calls.count] = reset;
    run->calls.items[run->calls.count++] = (struct kl_share_request){
        .operation = operation,
        .key = reset->key,
        .state = reset->state,
    };
}

static void on_written(void *arg)
{
    const struct run *run = arg;
    for (size_t i = 0; i < run->calls.count; i++) {
        (void)has_succeeded(&run->calls.items[i], run->resets[i]);
    }
    run->on_done(run->arg);
}

static void on_read(void *arg)
{
    struct run *run = arg;
    const size_t read_count = run->calls.count;
    run->calls.count = 0;
    for (size_t i = 0; i < read_count; i++) {
        struct kl_share_request *reset = run->resets[i];
        if (has_succeeded(&run->calls.items[i], reset)) {
            kl_share_state_add_end_marker(&reset->state, reset->state.start_offset, run->arena);
            add_call(run, KL_SHARE_WRITE, reset);
        }
    }
    kl_persister_submit_all(run->persister, run->calls, CALL_TIMEOUT_MS, run->arena, on_written,
                            run);
}

void kl_persister_store_reset_epochs(struct kl_persister *persister,
                                     struct kl_share_requests resets, struct kl_arena *arena,
                                     void (*on_done)(void *arg), void *arg)
{
    struct run *run = KL_ARENA_NEW(arena, struct run);
    *run = (struct run){
        .persister = persister,
        .arena = arena,
        .calls.items = KL_ARENA_ARRAY(arena, struct kl_share_request, resets.count),
        .resets = KL_ARENA_ARRAY(arena, struct kl_share_request *, resets.count),
        .on_done = on_done,
        .arg = arg,
    };
    const struct kl_image *image = kl_rcu_read(persister->images);
    KL_EACH(reset, resets) {
        const struct kl_topic_image *topic = kl_image_topic_by_id(image, reset->key.topic_id);
        const struct kl_partition_image *partition =
            topic ? kl_topic_image_partition(topic, reset->key.partition) : NULL;
        if (partition && reset->error == KL_WIRE_NONE && reset->state.start_offset > 0) {
            reset->state.leader_epoch = partition->leader_epoch;
            add_call(run, KL_SHARE_READ, reset);
        }
    }
    kl_persister_submit_all(persister, run->calls, CALL_TIMEOUT_MS, arena, on_read, run);
}
