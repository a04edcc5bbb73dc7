/* Starts and stops the transaction coordinator service, and defines its metrics and the configs of
 * __transaction_state. */
#include "coordinator_internal.h"
#include "klamm/cluster/calls.h"
#include "klamm/config/config.h"
#include "klamm/metrics/metrics.h"

KL_METRIC(id_count, "klamm_transactional_ids", KL_GAUGE, .labels = { "state" },
          .is_collected = true, .help = "Transactional ids that this broker coordinates.");
KL_METRIC(memory_bytes, "klamm_transaction_memory_bytes", KL_GAUGE, .is_collected = true,
          .help = "What transactional ids count against klamm.transaction.max.memory.bytes.");

static void collect(void *arg, struct kl_scrape *scrape)
{
    struct kl_txn_coordinator *txns = arg;
    int64_t counts[KL_TXN_STATE_COUNT] = { 0 };
    kl_coordinator_scan(txns->coordinator, kl_txn_count_some, NULL, counts);
    for (enum kl_txn_state state = KL_TXN_EMPTY; state < KL_TXN_DEAD; state++) {
        KL_EMIT(scrape, &id_count, counts[state], kl_str_from(kl_txn_state_name(state)));
    }
    kl_scrape_emit(scrape, &memory_bytes, atomic_load(&txns->host.used_bytes), NULL);
}

static void describe_topic(const struct kl_config *config, struct kl_arena *arena,
                           struct kl_topic_creation *creation)
{
    const struct kl_topic_setting settings[] = {
        { "cleanup.policy", "compact" },
        { "compression.type", "uncompressed" },
        { "unclean.leader.election.enable", "false" },
        { "min.insync.replicas",
          kl_arena_format(arena, "%d", kl_config_int(config, KL_SET_TRANSACTION_LOG_MIN_ISR))
              .data },
        { "segment.bytes",
          kl_arena_format(arena, "%d", kl_config_int(config, KL_SET_TRANSACTION_LOG_SEGMENT_BYTES))
              .data },
    };
    creation->settings =
        memcpy(kl_arena_alloc(arena, sizeof(settings)), settings, sizeof(settings));
    creation->setting_count = KL_COUNT_OF(settings);
    creation->partition_count = kl_config_int(config, KL_SET_TRANSACTION_LOG_PARTITIONS);
}

static const struct kl_coordinator_kind kind = {
    .topic = KL_TRANSACTIONS_TOPIC,
    .machine = &kl_txn_state_machine,
    .logger = KL_LOGGER_TXN,
    .replication_factor = KL_SET_TRANSACTION_LOG_REPLICATION_FACTOR,
    .describe_topic = describe_topic,
};

struct kl_txn_coordinator *kl_txn_coordinator_new(const struct kl_txn_coordinator_options *options)
{
    struct kl_txn_coordinator *txns = KL_NEW(struct kl_txn_coordinator);
    struct kl_config *config = kl_rcu_acquire(options->host.configs);
    txns->node_id = kl_config_node(config)->id;
    kl_config_release(config);

    txns->options = *options;
    txns->host.on_prepared = kl_txn_start_completion;
    pthread_mutex_init(&txns->mutex, NULL);
    txns->coordinator = kl_coordinator_new(&options->host, &kind, &txns->host);
    txns->marker_clients = kl_broker_clients_new(&options->host, options->executors, "txn-markers");
    txns->verification_clients =
        kl_broker_clients_new(&options->host, options->executors, "txn-checks");
    txns->collector = kl_collector_new(collect, txns);
    return txns;
}

void kl_txn_coordinator_start(struct kl_txn_coordinator *txns)
{
    kl_coordinator_start(txns->coordinator);
    kl_broker_clients_start(txns->marker_clients);
    kl_broker_clients_start(txns->verification_clients);
}

static void stop_on_loop(void *arg)
{
    struct kl_txn_loop *per_loop = arg;
    per_loop->is_stopped = true;
    kl_txn_stop_completions(per_loop);
}

void kl_txn_coordinator_stop(struct kl_txn_coordinator *txns)
{
    kl_collector_free(txns->collector);
    txns->collector = NULL;
    kl_coordinator_stop(txns->coordinator);

    /* A per_loop entry that is created after is_stopped is set starts out stopped. */
    struct kl_txn_loop *per_loop[KL_MAX_LOOPS];
    pthread_mutex_lock(&txns->mutex);
    txns->is_stopped = true;
    memcpy(per_loop, txns->per_loop, sizeof(per_loop));
    pthread_mutex_unlock(&txns->mutex);
    for (size_t i = 0; i < KL_MAX_LOOPS; i++) {
        if (per_loop[i]) {
            kl_loop_call_and_wait(per_loop[i]->loop, stop_on_loop, per_loop[i]);
        }
    }
    kl_broker_clients_stop(txns->marker_clients);
    kl_broker_clients_stop(txns->verification_clients);
}

void kl_txn_coordinator_free(struct kl_txn_coordinator *txns)
{
    for (size_t i = 0; i < KL_MAX_LOOPS; i++) {
        if (txns->per_loop[i]) {
            KL_ASSERT(txns->per_loop[i]->completions.count == 0);
            kl_map_fini(&txns->per_loop[i]->completions);
            free(txns->per_loop[i]);
        }
    }
    kl_collector_free(txns->collector);
    kl_coordinator_free(txns->coordinator);
    kl_broker_clients_free(txns->marker_clients);
    kl_broker_clients_free(txns->verification_clients);
    pthread_mutex_destroy(&txns->mutex);
    free(txns);
}

struct kl_coordinator *kl_txn_coordinator_runtime(const struct kl_txn_coordinator *txns)
{
    return txns->coordinator;
}

void kl_txn_coordinator_submit(struct kl_txn_coordinator *txns, struct kl_str id,
                               struct kl_coordinator_op *op)
{
    kl_coordinator_submit(txns->coordinator, kl_coordinator_partition(txns->coordinator, id), op);
}

struct kl_txn_loop *kl_txn_loop(struct kl_txn_coordinator *txns)
{
    struct kl_loop *loop = kl_loop_current();
    struct kl_txn_loop **per_loop = &txns->per_loop[kl_loop_index(loop)];
    if (!*per_loop) {
        pthread_mutex_lock(&txns->mutex);
        *per_loop = KL_NEW(struct kl_txn_loop);
        **per_loop =
            (struct kl_txn_loop){ .txns = txns, .loop = loop, .is_stopped = txns->is_stopped };
        pthread_mutex_unlock(&txns->mutex);
    }
    return *per_loop;
}

const struct kl_image *kl_txn_image(const struct kl_txn_coordinator *txns)
{
    return kl_rcu_read(kl_cluster_images(txns->options.host.cluster));
}

const struct kl_partition_image *kl_txn_state_partition(const struct kl_txn_coordinator *txns,
                                                        struct kl_str id)
{
    const struct kl_topic_image *topic =
        kl_coordinator_topic(txns->coordinator, kl_txn_image(txns));
    return topic ? kl_topic_image_partition(
                       topic, kl_coordinator_hash(id, (int32_t)topic->partitions.count))
                 : NULL;
}
