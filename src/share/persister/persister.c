/* Routes each persister call to its share coordinator, and retries it until its timeout. */
#include "klamm/base/backoff.h"
#include "klamm/cluster/cluster.h"
#include "klamm/config/config.h"
#include "klamm/metadata/image.h"
#include "klamm/metrics/metrics.h"
#include "persister/internal.h"

#define DEFAULT_TIMEOUT_MS 30000
#define FIRST_BACKOFF_MS 10
#define MAX_BACKOFF_MS 250

KL_METRIC(retries, "klamm_share_state_retries_total", KL_COUNTER,
          .help = "Reads and writes of share state that were tried again, because their share "
                  "coordinator had moved, was loading or could not be reached.");

/* The coordinator's metadata may lag behind this broker's, so an unknown partition is final only
 * if this broker does not know it either. */
static bool is_retriable(const struct kl_persister_call *call)
{
    const struct kl_share_key *key = &call->request.key;
    if (call->request.error == KL_WIRE_UNKNOWN_TOPIC_OR_PARTITION) {
        const struct kl_topic_image *topic =
            kl_image_topic_by_id(kl_rcu_read(call->per_loop->persister->images), key->topic_id);
        return topic && kl_topic_image_partition(topic, key->partition);
    }
    return call->request.error == KL_WIRE_NOT_COORDINATOR ||
           call->request.error == KL_WIRE_COORDINATOR_NOT_AVAILABLE ||
           call->request.error == KL_WIRE_COORDINATOR_LOAD_IN_PROGRESS;
}

static void give_up(struct kl_persister_call *call)
{
    call->request.error = KL_WIRE_COORDINATOR_NOT_AVAILABLE;
    call->request.message = KL_STR("The share coordinator is not available.");
    call->done(call);
}

void kl_persister_end_attempt(struct kl_persister_call *call)
{
    struct kl_persister_loop *per_loop = call->per_loop;
    if (!is_retriable(call)) {
        call->done(call);
    } else if (per_loop->is_stopped || kl_loop_now_ms(per_loop->loop) >= call->deadline_ms) {
        give_up(call);
    } else {
        kl_metric_add(&retries, 1);
        kl_list_push_back(&per_loop->backing_off, &call->link);
        kl_timer_start(&call->retry_timer,
                       kl_backoff_next_ms(&call->backoff_ms, FIRST_BACKOFF_MS, MAX_BACKOFF_MS));
    }
}

static void on_local_answer(struct kl_coordinator_op *op)
{
    struct kl_persister_call *call = KL_CONTAINER_OF(op, struct kl_persister_call, local.op);
    if (op->error != KL_WIRE_NONE) {
        call->request.error = op->error;
    }
    kl_persister_end_attempt(call);
}

static void on_no_coordinator(void *arg)
{
    struct kl_persister_call *call = arg;
    call->request.error = KL_WIRE_COORDINATOR_NOT_AVAILABLE;
    kl_persister_end_attempt(call);
}

static void on_topic_created(void *arg)
{
    struct kl_persister_loop *per_loop = arg;
    per_loop->is_creating_topic = false;
}

static void attempt(struct kl_persister_call *call)
{
    struct kl_persister_loop *per_loop = call->per_loop;
    const struct kl_persister *persister = per_loop->persister;
    struct kl_coordinator *runtime = kl_share_coordinator_runtime(persister->coordinator);
    const struct kl_topic_image *topic =
        kl_coordinator_topic(runtime, kl_rcu_read(persister->images));
    if (!topic && !per_loop->is_creating_topic && !per_loop->is_stopped) {
        per_loop->is_creating_topic = true;
        kl_coordinator_create_topic(runtime, on_topic_created, per_loop);
    }
    const int32_t index =
        kl_share_coordinator_partition(persister->coordinator, &call->request.key);
    const struct kl_partition_image *partition =
        topic ? kl_topic_image_partition(topic, index) : NULL;
    if (!partition || partition->leader == KL_NO_LEADER || per_loop->is_stopped) {
        kl_loop_call(per_loop->loop, on_no_coordinator, call);
    } else if (partition->leader == persister->node_id) {
        kl_share_coordinator_prepare(&call->local, &call->request);
        call->local.op.arena = call->arena;
        call->local.op.done = on_local_answer;
        kl_coordinator_submit(runtime, index, &call->local.op);
    } else {
        kl_persister_send(call, partition->leader);
    }
}

static void on_backoff_over(struct kl_timer *timer)
{
    struct kl_persister_call *call = KL_CONTAINER_OF(timer, struct kl_persister_call, retry_timer);
    kl_list_remove(&call->link);
    attempt(call);
}

void kl_persister_submit(struct kl_persister *persister, struct kl_persister_call *call)
{
    call->per_loop = &persister->per_loop[kl_loop_index(kl_loop_current())];
    struct kl_loop *loop = call->per_loop->loop;
    KL_ASSERT_OWNER(loop);
    call->deadline_ms =
        kl_loop_now_ms(loop) + (call->timeout_ms > 0 ? call->timeout_ms : DEFAULT_TIMEOUT_MS);
    call->backoff_ms = 0;
    kl_list_init(&call->link);
    kl_timer_init(&call->retry_timer, loop, on_backoff_over);
    attempt(call);
}

struct kl_persister *kl_persister_new(const struct kl_coordinator_host *host,
                                      struct kl_executors *executors,
                                      struct kl_share_coordinator *coordinator)
{
    struct kl_persister *persister = KL_NEW(struct kl_persister);
    struct kl_config *config = kl_rcu_acquire(host->configs);
    persister->node_id = kl_config_node(config)->id;
    kl_config_release(config);
    persister->images = kl_cluster_images(host->cluster);
    persister->replicas = host->replicas;
    persister->coordinator = coordinator;
    persister->clients = kl_broker_clients_new(host, executors, "share-state");
    for (size_t i = 0; i < host->processor_count; i++) {
        struct kl_persister_loop *per_loop =
            &persister->per_loop[kl_loop_index(host->processors[i])];
        per_loop->persister = persister;
        per_loop->loop = host->processors[i];
        kl_list_init(&per_loop->backing_off);
    }
    return persister;
}

void kl_persister_start(struct kl_persister *persister)
{
    kl_broker_clients_start(persister->clients);
}

static void stop_on_loop(void *arg)
{
    struct kl_persister_loop *per_loop = arg;
    per_loop->is_stopped = true;
    for (struct kl_list *link; (link = kl_list_pop_front(&per_loop->backing_off));) {
        struct kl_persister_call *call = KL_CONTAINER_OF(link, struct kl_persister_call, link);
        kl_timer_stop(&call->retry_timer);
        give_up(call);
    }
}

/* Closing the connections fails the requests in flight, and then the ones queued behind them. */
void kl_persister_stop(struct kl_persister *persister)
{
    for (size_t i = 0; i < KL_MAX_LOOPS; i++) {
        if (persister->per_loop[i].loop) {
            kl_loop_call_and_wait(persister->per_loop[i].loop, stop_on_loop,
                                  &persister->per_loop[i]);
        }
    }
    kl_broker_clients_stop(persister->clients);
}

void kl_persister_free(struct kl_persister *persister)
{
    for (size_t i = 0; i < KL_MAX_LOOPS; i++) {
        kl_persister_free_batchers(&persister->per_loop[i]);
    }
    kl_broker_clients_free(persister->clients);
    free(persister);
}
