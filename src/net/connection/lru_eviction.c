/* LRU eviction: closes the least recently used connections while the broker is over
 * max.connections, for example after the protected listener has accepted one (KIP-402).
 *
 * Each processor keeps only its own LRU lists, so requests pay nothing for a global order. A
 * search has two phases, both started from the acceptor loop. First, each processor reports the
 * last activity of its oldest connections. Then each processor is told how many of its
 * connections are among the oldest overall, and closes that many. Each eviction checks the quota
 * again, so if connections close in the meantime, fewer are evicted. */
#include "connection/conn_internal.h"
#include "klamm/base/alloc.h"

struct candidate {
    int64_t active_ns;
    struct search_part *part;
};

struct candidates {
    struct candidate *items;
    size_t count;
    size_t capacity;
};

/* One processor's part of a search. */
struct search_part {
    struct kl_task task;
    struct lru_search *search;
    struct kl_processor *processor;
    struct candidates oldest;
    size_t victim_count;
};

struct lru_search {
    struct kl_task task;
    struct kl_socket_server *server;
    size_t excess;
    atomic_size_t pending_parts;
    size_t part_count;
    struct search_part parts[];
};

/* Runs on_processor on every processor's loop, and then on_all_done on the acceptor loop. */
static void run_on_processors(struct lru_search *search, void (*on_processor)(struct kl_task *),
                              void (*on_all_done)(struct kl_task *))
{
    search->task.run = on_all_done;
    search->pending_parts = search->part_count;
    for (size_t i = 0; i < search->part_count; i++) {
        search->parts[i].task.run = on_processor;
        kl_loop_post(search->parts[i].processor->loop, &search->parts[i].task);
    }
}

static void finish_part(struct lru_search *search)
{
    if (--search->pending_parts == 0) {
        kl_loop_post(search->server->acceptor_loop, &search->task);
    }
}

static void list_candidates(struct kl_task *task)
{
    struct search_part *part = KL_CONTAINER_OF(task, struct search_part, task);
    KL_LIST_EACH(set_link, &part->processor->conn_sets) {
        struct kl_conn_set *conn_set = kl_conn_set_of(set_link);
        size_t wanted = conn_set->listener_policy->is_protected ? 0 : part->search->excess;
        KL_LIST_EACH(link, &conn_set->conns) {
            if (wanted-- == 0) {
                break;
            }
            KL_VEC_PUSH(&part->oldest, (struct candidate){ kl_conn_of(link)->active_ns, part });
        }
    }
    finish_part(part->search);
}

static struct kl_conn *least_recently_used(struct kl_processor *processor)
{
    struct kl_conn *oldest = NULL;
    KL_LIST_EACH(link, &processor->conn_sets) {
        const struct kl_conn_set *conn_set = kl_conn_set_of(link);
        if (!conn_set->listener_policy->is_protected && !kl_list_is_empty(&conn_set->conns)) {
            struct kl_conn *conn = kl_conn_of(conn_set->conns.next);
            oldest = !oldest || conn->active_ns < oldest->active_ns ? conn : oldest;
        }
    }
    return oldest;
}

static void evict_victims(struct kl_task *task)
{
    struct search_part *part = KL_CONTAINER_OF(task, struct search_part, task);
    for (size_t i = 0; i < part->victim_count; i++) {
        struct kl_conn *conn = least_recently_used(part->processor);
        if (!conn || !kl_conn_evict(conn)) {
            break;
        }
    }
    finish_part(part->search);
}

static void on_evicted(struct kl_task *task)
{
    struct lru_search *search = KL_CONTAINER_OF(task, struct lru_search, task);
    struct kl_socket_server *server = search->server;
    free(search);
    server->is_evicting = false;
    kl_socket_server_evict_lru(server);
    kl_socket_server_end_operation(server);
}

static int compare_last_activity(const void *left, const void *right)
{
    const int64_t a = ((const struct candidate *)left)->active_ns;
    const int64_t b = ((const struct candidate *)right)->active_ns;
    return (a > b) - (a < b);
}

static void choose_victims(struct kl_task *task)
{
    struct lru_search *search = KL_CONTAINER_OF(task, struct lru_search, task);
    struct candidates all = { 0 };
    for (size_t i = 0; i < search->part_count; i++) {
        KL_EACH(candidate, search->parts[i].oldest) {
            KL_VEC_PUSH(&all, *candidate);
        }
        KL_VEC_FINI(&search->parts[i].oldest);
    }
    if (all.count > 0) {
        qsort(all.items, all.count, sizeof(*all.items), compare_last_activity);
    }
    for (size_t i = 0; i < all.count && i < search->excess; i++) {
        all.items[i].part->victim_count++;
    }
    KL_VEC_FINI(&all);
    run_on_processors(search, evict_victims, on_evicted);
}

void kl_socket_server_evict_lru(struct kl_socket_server *server)
{
    pthread_mutex_lock(&server->mutex);
    const size_t excess = kl_conn_quota_excess(server->quota);
    pthread_mutex_unlock(&server->mutex);
    if (excess == 0 || server->is_evicting || !kl_socket_server_begin_operation(server)) {
        return;
    }
    server->is_evicting = true;
    struct lru_search *search =
        kl_calloc(1, sizeof(*search) + server->processor_count * sizeof(struct search_part));
    search->server = server;
    search->excess = excess;
    search->part_count = server->processor_count;
    for (size_t i = 0; i < search->part_count; i++) {
        search->parts[i] =
            (struct search_part){ .search = search, .processor = server->processors[i] };
    }
    run_on_processors(search, list_candidates, choose_victims);
}
