#include "fetcher/fetcher_manager.h"

#include "fetcher/fetcher.h"
#include "klamm/base/alloc.h"
#include "klamm/base/logging.h"
#include "klamm/base/map.h"
#include "klamm/config/config.h"
#include "manager/table.h"
#include "partition/partition.h"

/* The control loop's record of one fetcher. */
struct kl_fetcher_post {
    struct kl_fetcher *fetcher;
    enum kl_fetcher_kind kind;
    int32_t leader_id;
    size_t slot;
    struct kl_str host;
    uint16_t port;
    size_t partition_count;
    struct kl_fetcher_orders orders; /* Not yet delivered. */
};

struct kl_fetchers {
    struct kl_replica_manager *replicas;
    KL_VEC(struct kl_fetcher_post *) posts;
};

struct kl_fetchers *kl_fetchers_new(struct kl_replica_manager *replicas)
{
    struct kl_fetchers *fetchers = KL_NEW(struct kl_fetchers);
    fetchers->replicas = replicas;
    return fetchers;
}

void kl_fetchers_free(struct kl_fetchers *fetchers)
{
    KL_ASSERT(fetchers->posts.count == 0);
    KL_VEC_FINI(&fetchers->posts);
    free(fetchers);
}

static struct kl_fetcher_post *need_post(struct kl_fetchers *fetchers, enum kl_fetcher_kind kind,
                                         int32_t leader_id, size_t slot,
                                         const struct kl_node_endpoint *endpoint)
{
    KL_EACH(known, fetchers->posts) {
        if ((*known)->kind == kind && (*known)->leader_id == leader_id && (*known)->slot == slot &&
            (*known)->port == endpoint->port && kl_str_equal((*known)->host, endpoint->host)) {
            return *known;
        }
    }
    const struct kl_replica_manager_options *options = &fetchers->replicas->options;
    struct kl_loop *loop =
        options->processors[((size_t)leader_id + slot) % options->processor_count];
    struct kl_fetcher_post *post = kl_alloc(sizeof(*post));
    *post = (struct kl_fetcher_post){
        .fetcher = kl_fetcher_new(fetchers->replicas, loop, kind, leader_id, endpoint),
        .kind = kind,
        .leader_id = leader_id,
        .slot = slot,
        .host = kl_str_dup(endpoint->host),
        .port = endpoint->port,
    };
    KL_VEC_PUSH(&fetchers->posts, post);
    return post;
}

static struct kl_fetcher_post *due_post(struct kl_fetchers *fetchers,
                                        const struct kl_partition *partition,
                                        enum kl_fetcher_kind kind)
{
    struct kl_replica_manager *replicas = fetchers->replicas;
    const int32_t leader_id = partition->assignment.leader_id;
    const struct kl_node_image *leader = kl_image_broker(replicas->table->image, leader_id);
    if (!partition->log || partition->is_removed || partition->is_offline || !leader ||
        leader_id == replicas->node_id ||
        (partition->is_mending && kl_log_first_damaged_offset(partition->log) >= 0)) {
        return NULL;
    }
    const struct kl_config *config = kl_rcu_read(replicas->options.config);
    const char *listener = kl_config_node(config)->inter_broker_listener->name;
    const struct kl_node_endpoint *endpoint = kl_node_image_endpoint(leader, kl_str_from(listener));
    if (!endpoint) {
        KL_LOG_LIMITED(REPLICA, ERROR, "cannot replicate from broker %d: it has no listener %s",
                       leader_id, listener);
        return NULL;
    }
    if (kind == KL_FETCHER_OF_WATERMARKS) {
        const bool is_needed = kl_config_text(config, KL_SET_REPLICA_SELECTOR_CLASS) &&
                               kl_table_peer(replicas->table, leader_id)->is_klamm;
        return is_needed ? need_post(fetchers, kind, leader_id, 0, endpoint) : NULL;
    }
    const size_t spread = kl_hash(kl_str_bytes(partition->topic)) + (size_t)partition->index;
    const size_t slot = spread % (size_t)kl_config_int(config, KL_SET_NUM_REPLICA_FETCHERS);
    return need_post(fetchers, kind, leader_id, slot, endpoint);
}

static void order(struct kl_fetcher_post *post, struct kl_partition *partition, int32_t epoch)
{
    kl_partition_retain(partition);
    KL_VEC_PUSH(&post->orders.items, (struct kl_fetcher_order){ partition, epoch });
}

void kl_fetchers_update(struct kl_fetchers *fetchers, struct kl_partition *partition)
{
    const int32_t epoch = partition->assignment.leader_epoch;
    for (enum kl_fetcher_kind kind = 0; kind < KL_FETCHER_KIND_COUNT; kind++) {
        struct kl_fetcher_post *old_post = partition->fetchers[kind];
        struct kl_fetcher_post *post = due_post(fetchers, partition, kind);
        if (old_post && old_post != post) {
            old_post->partition_count--;
            order(old_post, partition, KL_FETCHER_DROP);
        }
        if (post && (old_post != post || epoch != partition->fetcher_epoch)) {
            post->partition_count += old_post != post;
            order(post, partition, epoch);
        }
        partition->fetchers[kind] = post;
    }
    partition->fetcher_epoch = epoch;
}

void kl_fetchers_flush(struct kl_fetchers *fetchers)
{
    size_t kept = 0;
    KL_EACH(slot, fetchers->posts) {
        struct kl_fetcher_post *post = *slot;
        post->orders.is_last = post->partition_count == 0;
        if (post->orders.items.count > 0) {
            kl_fetcher_deliver(post->fetcher, &post->orders);
        }
        if (post->partition_count > 0) {
            fetchers->posts.items[kept++] = post;
        } else {
            kl_str_free(post->host);
            free(post);
        }
    }
    fetchers->posts.count = kept;
}
