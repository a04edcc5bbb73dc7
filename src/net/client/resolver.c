/* Shares name look-ups between connections, and remembers each host's last good addresses. */
#include "client/resolver.h"

#include <pthread.h>

#include "klamm/base/alloc.h"
#include "klamm/base/clock.h"
#include "klamm/base/list.h"
#include "klamm/base/logging.h"
#include "klamm/metrics/metrics.h"

/* Once a look-up has run this long, its host's last good addresses are used without waiting. */
#define PATIENCE_MS 100

/* Beyond this many hosts, the one that was asked for longest ago is forgotten. */
#define MAX_HOSTS 1024

KL_METRIC(stale_answers, "klamm_dns_stale_answers_total", KL_COUNTER,
          .help = "Times that a host's last good address was used, because its look-up failed or "
                  "was slow.");

struct host {
    struct kl_list link;
    char *name;
    struct kl_sockaddrs last_good;
    bool is_looking_up;
    int64_t started_ms;
    struct kl_job job;
    struct kl_list waiters;
};

struct kl_resolution {
    struct kl_loop *loop;
    void (*on_done)(void *, const struct kl_resolve_result *); /* NULL once cancelled. */
    void *arg;
    struct kl_timer timer;
    struct kl_task task;

    /* Guarded by the mutex. host is NULL once the result is set and the task is posted. */
    struct host *host;
    struct kl_list link;
    struct kl_resolve_result result;
};

/* One for the process, like the C library's resolver, because all its clients share the hosts. */
static struct {
    pthread_mutex_t mutex;
    struct kl_list hosts; /* The most recently used is first. */
    size_t count;
} cache = { .mutex = PTHREAD_MUTEX_INITIALIZER, .hosts = { &cache.hosts, &cache.hosts } };

static struct host *host_of(struct kl_list *link)
{
    return KL_CONTAINER_OF(link, struct host, link);
}

static struct host *find_or_add_host(const char *name)
{
    struct host *oldest_idle = NULL;
    KL_LIST_EACH(link, &cache.hosts) {
        if (strcmp(host_of(link)->name, name) == 0) {
            kl_list_remove(link);
            kl_list_push_front(&cache.hosts, link);
            return host_of(link);
        }
        oldest_idle = host_of(link)->is_looking_up ? oldest_idle : host_of(link);
    }
    if (cache.count >= MAX_HOSTS && oldest_idle) {
        kl_list_remove(&oldest_idle->link);
        free(oldest_idle->name);
        free(oldest_idle);
        cache.count--;
    }
    struct host *host = KL_NEW(struct host);
    host->name = kl_strdup(name);
    kl_list_init(&host->waiters);
    kl_list_push_front(&cache.hosts, &host->link);
    cache.count++;
    return host;
}

/* Gives a waiter its host's last good addresses, which may be none. Hold the mutex. */
static void answer(struct kl_resolution *resolution, bool is_stale)
{
    resolution->result.addresses = resolution->host->last_good;
    resolution->result.is_stale = is_stale;
    kl_metric_add(&stale_answers, is_stale && resolution->result.addresses.count > 0);
    resolution->host = NULL;
    kl_list_remove(&resolution->link);
    kl_loop_post(resolution->loop, &resolution->task);
}

static void look_up(struct kl_job *job)
{
    struct host *host = KL_CONTAINER_OF(job, struct host, job);
    struct kl_sockaddrs found;
    struct kl_error error = { 0 };
    const bool is_found = kl_resolve(host->name, 0, &found, &error) == KL_OK;
    if (!is_found && host->last_good.count > 0) {
        KL_LOG_LIMITED(NET, WARN, "%s; using its last known address", error.message);
    }

    pthread_mutex_lock(&cache.mutex);
    if (is_found) {
        host->last_good = found;
    }
    host->is_looking_up = false;
    KL_LIST_EACH(link, &host->waiters) {
        struct kl_resolution *resolution = KL_CONTAINER_OF(link, struct kl_resolution, link);
        resolution->result.error = error;
        answer(resolution, !is_found);
    }
    pthread_mutex_unlock(&cache.mutex);
}

static void on_patience_over(struct kl_timer *timer)
{
    struct kl_resolution *resolution = KL_CONTAINER_OF(timer, struct kl_resolution, timer);
    pthread_mutex_lock(&cache.mutex);
    if (resolution->host) {
        answer(resolution, true);
    }
    pthread_mutex_unlock(&cache.mutex);
}

static void deliver(struct kl_task *task)
{
    struct kl_resolution *resolution = KL_CONTAINER_OF(task, struct kl_resolution, task);
    if (resolution->on_done) {
        kl_timer_stop(&resolution->timer);
        resolution->on_done(resolution->arg, &resolution->result);
    }
    free(resolution);
}

static void wait_for_look_up(struct kl_resolution *resolution, struct kl_executors *executors,
                             const char *name)
{
    pthread_mutex_lock(&cache.mutex);
    struct host *host = resolution->host = find_or_add_host(name);
    kl_list_push_back(&host->waiters, &resolution->link);
    if (!host->is_looking_up) {
        host->is_looking_up = true;
        host->started_ms = kl_monotonic_ms();
        host->job = (struct kl_job){ .work = look_up };
        kl_executors_submit(executors, KL_WORK_DNS, &host->job, NULL);
    }
    if (host->last_good.count > 0) {
        kl_timer_start_at(&resolution->timer, host->started_ms + PATIENCE_MS);
    }
    pthread_mutex_unlock(&cache.mutex);
}

struct kl_resolution *kl_resolution_start(struct kl_loop *loop, struct kl_executors *executors,
                                          const char *host,
                                          void (*on_done)(void *, const struct kl_resolve_result *),
                                          void *arg)
{
    struct kl_resolution *resolution = KL_NEW(struct kl_resolution);
    resolution->loop = loop;
    resolution->on_done = on_done;
    resolution->arg = arg;
    resolution->task.run = deliver;
    kl_timer_init(&resolution->timer, loop, on_patience_over);

    struct kl_ip ip;
    if (host[0] == '[' || !kl_ip_parse(kl_str_from(host), &ip)) {
        wait_for_look_up(resolution, executors, host);
        return resolution;
    }
    /* A literal IP address needs no name server, so converting it cannot block. */
    struct kl_resolve_result *result = &resolution->result;
    if (kl_resolve(host, 0, &result->addresses, &result->error) != KL_OK) {
        result->addresses.count = 0;
    }
    kl_loop_post(loop, &resolution->task);
    return resolution;
}

void kl_resolution_cancel(struct kl_resolution *resolution)
{
    kl_timer_stop(&resolution->timer);
    pthread_mutex_lock(&cache.mutex);
    const bool is_waiting = resolution->host != NULL;
    if (is_waiting) {
        kl_list_remove(&resolution->link);
    }
    pthread_mutex_unlock(&cache.mutex);
    if (is_waiting) {
        free(resolution);
    } else {
        resolution->on_done = NULL;
    }
}
