/* Finds the least recently used connections of the whole server, at no cost to requests: each
 * processor keeps only its own order, and nothing is compared until someone must go.
 *
 * A round takes two trips from the home loop. Each processor first reports how long its oldest
 * connections have been silent, and is then told how many of them are among the oldest overall.
 * The quota confirms every single eviction, so connections that leave meanwhile spare others. */
#include "connection/conn_internal.h"
#include "klamm/base/alloc.h"

struct candidate {
    int64_t active_ns;
    struct trip *trip;
};

struct candidates {
    struct candidate *items;
    size_t count;
    size_t capacity;
};

/* One processor's part in a round. */
struct trip {
    struct kl_task task;
    struct round *round;
    struct kl_processor *processor;
    struct candidates oldest;
    size_t victim_count;
};

struct round {
    struct kl_task task;
    struct kl_socket_server *net;
    size_t excess;
    atomic_size_t away;
    size_t trip_count;
    struct trip trips[];
};

/* Runs on_each on every processor, and then on_return on the home loop. */
static void send_out(struct round *round, void (*on_each)(struct kl_task *),
                     void (*on_return)(struct kl_task *))
{
    round->task.run = on_return;
    round->away = round->trip_count;
    for (size_t i = 0; i < round->trip_count; i++) {
        round->trips[i].task.run = on_each;
        kl_loop_post(round->trips[i].processor->loop, &round->trips[i].task);
    }
}

static void come_back(struct round *round)
{
    if (--round->away == 0) {
        kl_loop_post(round->net->home, &round->task);
    }
}

static void on_survey(struct kl_task *task)
{
    struct trip *trip = KL_CONTAINER_OF(task, struct trip, task);
    KL_LIST_EACH(lane_link, &trip->processor->lanes) {
        struct kl_processor_listener *lane = kl_lane_of(lane_link);
        size_t wanted = lane->rules->is_protected ? 0 : trip->round->excess;
        KL_LIST_EACH(link, &lane->conns) {
            if (wanted-- == 0) {
                break;
            }
            KL_VEC_PUSH(&trip->oldest, (struct candidate){ kl_conn_of(link)->active_ns, trip });
        }
    }
    come_back(trip->round);
}

static struct kl_conn *least_recently_used(struct kl_processor *processor)
{
    struct kl_conn *oldest = NULL;
    KL_LIST_EACH(link, &processor->lanes) {
        const struct kl_processor_listener *lane = kl_lane_of(link);
        if (!lane->rules->is_protected && !kl_list_is_empty(&lane->conns)) {
            struct kl_conn *conn = kl_conn_of(lane->conns.next);
            oldest = !oldest || conn->active_ns < oldest->active_ns ? conn : oldest;
        }
    }
    return oldest;
}

static void on_evict(struct kl_task *task)
{
    struct trip *trip = KL_CONTAINER_OF(task, struct trip, task);
    for (size_t i = 0; i < trip->victim_count; i++) {
        struct kl_conn *conn = least_recently_used(trip->processor);
        if (!conn || !kl_conn_evict(conn)) {
            break;
        }
    }
    come_back(trip->round);
}

static void on_evicted(struct kl_task *task)
{
    struct round *round = KL_CONTAINER_OF(task, struct round, task);
    struct kl_socket_server *net = round->net;
    free(round);
    net->is_evicting = false;
    kl_socket_server_evict(net);
    kl_socket_server_end_errand(net);
}

static int by_age(const void *left, const void *right)
{
    const int64_t a = ((const struct candidate *)left)->active_ns;
    const int64_t b = ((const struct candidate *)right)->active_ns;
    return (a > b) - (a < b);
}

static void on_surveyed(struct kl_task *task)
{
    struct round *round = KL_CONTAINER_OF(task, struct round, task);
    struct candidates all = { 0 };
    for (size_t i = 0; i < round->trip_count; i++) {
        KL_EACH(candidate, round->trips[i].oldest) {
            KL_VEC_PUSH(&all, *candidate);
        }
        KL_VEC_FINI(&round->trips[i].oldest);
    }
    if (all.count > 0) {
        qsort(all.items, all.count, sizeof(*all.items), by_age);
    }
    for (size_t i = 0; i < all.count && i < round->excess; i++) {
        all.items[i].trip->victim_count++;
    }
    KL_VEC_FINI(&all);
    send_out(round, on_evict, on_evicted);
}

void kl_socket_server_evict(struct kl_socket_server *net)
{
    pthread_mutex_lock(&net->mutex);
    const size_t excess = kl_conn_quota_excess(net->quota);
    pthread_mutex_unlock(&net->mutex);
    if (excess == 0 || net->is_evicting || !kl_socket_server_begin_errand(net)) {
        return;
    }
    net->is_evicting = true;
    struct round *round = kl_calloc(1, sizeof(*round) + net->processor_count * sizeof(struct trip));
    round->net = net;
    round->excess = excess;
    round->trip_count = net->processor_count;
    for (size_t i = 0; i < round->trip_count; i++) {
        round->trips[i] = (struct trip){ .round = round, .processor = net->processors[i] };
    }
    send_out(round, on_survey, on_surveyed);
}
