/* Runs a Fetch request: resolves its session, reads its partitions in passes, and waits between
 * passes until it has min_bytes or times out. */
#include "klamm/replica/fetch.h"

#include "fetch/response.h"
#include "klamm/base/clock.h"
#include "klamm/config/config.h"
#include "manager/replica_manager.h"
#include "manager/table.h"

#define INITIAL_EPOCH 0
#define FINAL_EPOCH (-1)

/* An Apache Kafka follower learns of a new high watermark only from its ordinary fetch. The leader
 * delays that response this long so that it can carry records too, since a producer that was just
 * acknowledged usually sends more. */
#define HIGH_WATERMARK_LINGER_MS 2

/* A fetch waits for the partitions whose logs are being opened or read from disk. If it has
 * something to return from other partitions, it waits only briefly, so that a slow disk does not
 * hold those up. The same goes for a follower that has new partitions. Otherwise it waits even
 * beyond max_wait_ms, because a client that asked again would only start another read. */
#define SHORT_DISK_WAIT_MS 100
#define LONG_DISK_WAIT_MS 5000

/* A fetch that has records from the remote tier, and no local ones, waits this long from its start
 * for its other remote partitions. */
#define SHORT_REMOTE_WAIT_MS 100

/* One response's records from the remote tier take at most this part of the memory budget. */
#define REMOTE_BUDGET_DIVISOR 8

/* The most that the running cold reads on one disk will return. Each disk has the whole of
 * max_bytes for these, so that reads which hang on one cannot keep another's from starting. */
struct disk_reads {
    struct disk_reads *next;
    const struct kl_executor *executor;
    size_t bytes;
};

/* What one pass over the active entries has found so far. */
struct progress {
    size_t bytes;
    /* When the latest disk operation that the fetch should wait for began; INT64_MIN if none. */
    int64_t disk_since_ms;
    size_t remote_bytes;  /* The part of bytes that comes from the remote tier. */
    size_t loading_bytes; /* The most that the running loads from there will add. */
    bool is_loading_remote;
    bool is_remote_refused; /* A load failed or could not start, and no event says when to retry. */
    bool has_local_answer;  /* A partition has something to return that is not from there. */
    bool must_respond;
    bool has_new_high_watermark;
};

struct kl_fetch {
    struct kl_replica_manager *replicas;
    struct kl_fetch_options options;
    struct kl_fetch_set *set;
    bool has_session;
    bool is_incremental;
    size_t min_bytes;
    size_t max_bytes;
    size_t max_remote_bytes;
    int64_t started_ms;
    int64_t deadline_ms;
    int64_t remote_deadline_ms;
    bool listens_past_deadline; /* It may wait for the remote tier beyond max_wait_ms. */

    /* One for each entry that has been read, in that order. */
    struct kl_fetch_result *results;
    struct kl_fetch_result **results_end;
    struct progress progress;
    struct disk_reads *disk_reads; /* Of the current pass. */

    struct kl_wakeup wakeup;
    struct kl_timer timer;
    bool was_woken;      /* A change to a partition started the current pass. */
    bool is_interrupted; /* A follower's next request is waiting behind this one. */
    bool is_abandoned;
};

static void release_results(void *arg)
{
    for (struct kl_fetch_result *result = arg; result; result = result->next) {
        kl_read_result_fini(&result->read);
    }
}

static void count_bytes(const struct kl_fetch *fetch, int64_t now_ms)
{
    const int32_t replica_id = fetch->set->params.replica_id;
    const struct kl_peer_broker *peer =
        replica_id >= 0 ? kl_table_peer(kl_replica_manager_table(fetch->replicas), replica_id)
                        : NULL;

    for (const struct kl_fetch_result *result = fetch->results; result; result = result->next) {
        const size_t size = result->read.extent.size;
        if (size > 0 && (peer || replica_id < 0)) {
            kl_series_add(peer ? peer->sent_bytes : result->entry->partition->bytes_out,
                          (int64_t)size);
        }
        if (size > 0 && result->is_move_throttled) {
            kl_throttle_record(&fetch->replicas->move_out_throttle, size, now_ms);
        }
        if (size > 0 && result->is_throttled) {
            kl_throttle_record(&fetch->replicas->leader_throttle, size, now_ms);
        }
    }
}

/* A follower's session keeps its running cold reads for the next request, which follows at once. A
 * consumer may never send another, and the reads would keep their files open. */
static bool keeps_cold_reads(const struct kl_fetch *fetch)
{
    return fetch->has_session && fetch->options.is_trusted_follower;
}

static void leave_session(struct kl_fetch *fetch, int64_t now_ms)
{
    for (const struct kl_fetch_result *result = fetch->results; result; result = result->next) {
        struct kl_fetch_entry *entry = result->entry;
        entry->result = NULL;
        if (!result->is_loading || !keeps_cold_reads(fetch)) {
            kl_cold_read_drop(&entry->cold_read);
        }
        /* Move partitions that returned records to the back, so that the others are served first
         * next time (KIP-227). */
        if (result->read.extent.size > 0) {
            kl_list_remove(&entry->active_link);
        }
        if (result->read.extent.size > 0 || fetch->is_abandoned) {
            kl_fetch_entry_activate(entry);
        }
    }
    kl_session_cache_check_in(fetch->replicas->sessions, &fetch->set->slot, now_ms);
}

/* A full response must include every partition, even one whose log is still being opened. */
static void give_up_on_opening_logs(const struct kl_fetch *fetch)
{
    for (struct kl_fetch_result *result = fetch->results; result; result = result->next) {
        if (result->is_opening) {
            result->error = KL_WIRE_NOT_LEADER_OR_FOLLOWER;
        }
    }
}

static void finish(struct kl_fetch *fetch)
{
    struct kl_arena *arena = fetch->options.arena;
    struct kl_fetch_response response = kl_fetch_response_defaults;
    const int64_t now_ms = kl_loop_now_ms(fetch->timer.loop);

    kl_fetch_set_collect(fetch->set, NULL);
    kl_wakeup_cancel(&fetch->wakeup);
    kl_timer_stop(&fetch->timer);
    if (!fetch->is_incremental) {
        give_up_on_opening_logs(fetch);
    }
    if (!fetch->is_abandoned) {
        kl_fetch_response_fill(&response, fetch->results, fetch->is_incremental, arena);
        count_bytes(fetch, now_ms);
    }
    kl_arena_on_fini(arena, release_results, fetch->results);

    if (fetch->has_session) {
        response.session_id = fetch->set->slot.id;
        leave_session(fetch, now_ms);
    } else {
        for (const struct kl_fetch_result *result = fetch->results; result; result = result->next) {
            kl_fetch_entry_bind(result->entry, NULL);
        }
    }
    fetch->options.on_done(fetch->options.arg, &response);
}

static void look_up(struct kl_fetch *fetch, struct kl_fetch_topic *topic)
{
    const struct kl_replica_table *table = kl_replica_manager_table(fetch->replicas);
    topic->pass = fetch->set->pass;
    topic->found = fetch->options.version >= 13 ? kl_table_topic_by_id(table, topic->id)
                                                : kl_table_topic(table, topic->name);
    /* A client that may not read a topic must not learn whether that name exists. */
    if (topic->found.error != KL_WIRE_UNKNOWN_TOPIC_ID &&
        !fetch->options.may_read(fetch->options.arg, topic->found.name)) {
        topic->found.error = KL_WIRE_TOPIC_AUTHORIZATION_FAILED;
    }
}

/* Looks up each active entry's partition and gives the entry a result. */
static void prepare_entries(struct kl_fetch *fetch)
{
    fetch->set->pass++;
    KL_LIST_EACH(link, &fetch->set->active) {
        struct kl_fetch_entry *entry = KL_CONTAINER_OF(link, struct kl_fetch_entry, active_link);
        if (!entry->result) {
            entry->result = KL_ARENA_NEW(fetch->options.arena, struct kl_fetch_result);
            entry->result->entry = entry;
            *fetch->results_end = entry->result;
            fetch->results_end = &entry->result->next;
        }
        if (entry->topic->pass != fetch->set->pass) {
            look_up(fetch, entry->topic);
        }
        entry->was_behind = entry->result->needs_reread;
        kl_fetch_result_clear(entry->result);
        kl_fetch_entry_bind(
            entry, kl_found_partition(&entry->topic->found, entry->index, &entry->result->error));
    }
}

static bool has_enough(const struct kl_fetch *fetch)
{
    return fetch->progress.must_respond || fetch->progress.bytes >= fetch->min_bytes;
}

/* Returns NULL if this fetch has had no cold read on the partition's disk. */
static struct disk_reads *find_disk_reads(const struct kl_fetch *fetch,
                                          const struct kl_partition *partition)
{
    struct disk_reads *reads = fetch->disk_reads;
    while (reads && reads->executor != kl_partition_executor(partition, KL_DISK_READS)) {
        reads = reads->next;
    }
    return reads;
}

static void count_cold_read(struct kl_fetch *fetch, const struct kl_fetch_entry *entry)
{
    struct disk_reads *reads = find_disk_reads(fetch, entry->partition);
    if (!reads) {
        reads = KL_ARENA_NEW(fetch->options.arena, struct disk_reads);
        reads->executor = kl_partition_executor(entry->partition, KL_DISK_READS);
        reads->next = fetch->disk_reads;
        fetch->disk_reads = reads;
    }
    reads->bytes += (size_t)entry->position.max_bytes;
}

static void update_progress(struct kl_fetch *fetch, struct kl_fetch_entry *entry)
{
    const struct kl_fetch_result *result = entry->result;
    const struct kl_fetch_params *params = &fetch->set->params;
    struct progress *progress = &fetch->progress;
    /* An error of the remote tier does not end the wait at once, or the client would spin. */
    const bool needs_response = !result->is_remote && kl_fetch_result_needs_response(result);

    progress->bytes += result->read.extent.size;
    if (result->is_remote) {
        progress->remote_bytes += result->read.extent.size;
        progress->is_loading_remote |= result->is_loading_remote;
        progress->is_remote_refused |= !result->is_loading_remote && result->read.extent.size == 0;
        progress->loading_bytes +=
            result->is_loading_remote ? (size_t)entry->position.max_bytes : 0;
    } else {
        progress->has_local_answer |= needs_response || result->read.extent.size > 0;
    }
    if (result->is_loading) {
        count_cold_read(fetch, entry);
        progress->disk_since_ms =
            KL_MAX(progress->disk_since_ms, kl_cold_read_started_ms(entry->cold_read));
    } else if (result->is_opening && !fetch->is_incremental) {
        progress->disk_since_ms = KL_MAX(progress->disk_since_ms, fetch->started_ms);
    }
    /* Only whole batches are returned, so a response can be full and still below min_bytes. */
    progress->must_respond |=
        needs_response || result->is_probed || (result->read.has_more && progress->bytes > 0);
    if (params->replica_id >= 0 && fetch->has_session && !result->is_opening) {
        /* DeleteRecords waits for the followers, so send them a new log start offset at once. */
        progress->must_respond |=
            entry->seen_log_start_offset != -1 &&
            entry->seen_log_start_offset != kl_fetch_result_start_offset(result);
        progress->has_new_high_watermark |=
            entry->seen_high_watermark != result->read.offsets.high_watermark;
    }
    if (!needs_response && !result->needs_reread && !result->is_opening) {
        kl_list_remove(&entry->active_link);
    }
}

static void read_entry(struct kl_fetch *fetch, struct kl_fetch_entry *entry, int64_t now_ms)
{
    const size_t bytes = fetch->progress.bytes;
    const size_t max_bytes = fetch->max_bytes - KL_MIN(bytes, fetch->max_bytes);
    const struct disk_reads *reads = find_disk_reads(fetch, entry->partition);
    const size_t cold_bytes = reads ? reads->bytes : 0;
    const size_t remote_bytes = fetch->progress.remote_bytes;
    const size_t local_bytes = bytes - remote_bytes;
    const size_t max_remote_bytes =
        KL_MIN(max_bytes, fetch->max_remote_bytes - KL_MIN(remote_bytes, fetch->max_remote_bytes));
    const struct kl_fetch_limits limits = {
        .max_bytes = max_bytes,
        .max_cold_bytes = max_bytes - KL_MIN(cold_bytes, max_bytes),
        .max_copy_bytes =
            KL_MAX_RESPONSE_COPY_BYTES - KL_MIN(local_bytes, KL_MAX_RESPONSE_COPY_BYTES),
        .max_remote_bytes = max_remote_bytes,
        .max_remote_load_bytes =
            max_remote_bytes - KL_MIN(fetch->progress.loading_bytes, max_remote_bytes),
        .at_least_one = bytes == 0,
        /* Records that were there before the wake-up may be of any age. */
        .was_woken = fetch->was_woken && !entry->was_behind,
        .listen = fetch->has_session || fetch->listens_past_deadline ||
                  (!has_enough(fetch) && now_ms < fetch->deadline_ms),
        .now_ms = now_ms,
    };
    kl_fetch_entry_read(entry, &limits);
}

static void read_entries(struct kl_fetch *fetch, int64_t now_ms)
{
    fetch->progress = (struct progress){ .disk_since_ms = INT64_MIN };
    for (struct disk_reads *reads = fetch->disk_reads; reads; reads = reads->next) {
        reads->bytes = 0;
    }
    KL_LIST_EACH(link, &fetch->set->active) {
        struct kl_fetch_entry *entry = KL_CONTAINER_OF(link, struct kl_fetch_entry, active_link);
        if (entry->partition) {
            read_entry(fetch, entry, now_ms);
        }
        update_progress(fetch, entry);
    }
}

/* The time before which the fetch should not respond, for the sake of partitions that are waiting
 * for their disks. Each of those wakes the fetch when it is ready. */
static int64_t disk_deadline_ms(const struct kl_fetch *fetch)
{
    const struct progress *progress = &fetch->progress;
    if (progress->disk_since_ms == INT64_MIN) {
        return INT64_MIN;
    }
    if (progress->bytes == 0 && !progress->must_respond && !progress->has_new_high_watermark &&
        !fetch->is_interrupted) {
        return progress->disk_since_ms + LONG_DISK_WAIT_MS;
    }
    return fetch->is_incremental && keeps_cold_reads(fetch)
               ? INT64_MIN
               : progress->disk_since_ms + SHORT_DISK_WAIT_MS;
}

/* The same for partitions that are waiting for the remote tier. Anything local ends this wait. */
static int64_t remote_deadline_ms(const struct kl_fetch *fetch)
{
    const struct progress *progress = &fetch->progress;
    if (!progress->is_loading_remote || progress->has_local_answer || fetch->is_interrupted) {
        return INT64_MIN;
    }
    return progress->bytes == 0
               ? fetch->remote_deadline_ms
               : KL_MIN(fetch->remote_deadline_ms, fetch->started_ms + SHORT_REMOTE_WAIT_MS);
}

/* Completes the fetch and returns true, or leaves it waiting and returns false. */
static bool finish_or_wait(struct kl_fetch *fetch)
{
    const int64_t now_ms = kl_loop_now_ms(fetch->timer.loop);
    if (fetch->progress.has_new_high_watermark && fetch->set->params.wants_high_watermark) {
        const int64_t linger_ms =
            fetch->set->params.wants_no_records ? 0 : HIGH_WATERMARK_LINGER_MS;
        fetch->deadline_ms = KL_MIN(fetch->deadline_ms, now_ms + linger_ms);
    }
    if (fetch->progress.is_remote_refused) {
        fetch->deadline_ms = KL_MIN(fetch->deadline_ms, fetch->remote_deadline_ms);
    }
    const bool is_ready = has_enough(fetch) || fetch->set->entry_count == 0;
    const int64_t loaded_ms = KL_MAX(disk_deadline_ms(fetch), remote_deadline_ms(fetch));
    const int64_t due_ms = KL_MAX(is_ready ? now_ms : fetch->deadline_ms, loaded_ms);
    if (now_ms >= due_ms) {
        finish(fetch);
        return true;
    }
    if (!kl_timer_is_active(&fetch->timer) || fetch->timer.deadline.at_ms != due_ms) {
        kl_timer_start_at(&fetch->timer, due_ms);
    }
    return false;
}

/* Reads the active entries once. Returns true if the fetch has completed. */
static bool run_pass(struct kl_fetch *fetch)
{
    kl_fetch_set_collect(fetch->set, &fetch->wakeup);
    prepare_entries(fetch);
    read_entries(fetch, kl_loop_now_ms(fetch->timer.loop));
    /* A sessionless fetch that did not expect to wait has not listened to its local partitions. */
    if (!fetch->has_session && !fetch->listens_past_deadline &&
        remote_deadline_ms(fetch) != INT64_MIN) {
        fetch->listens_past_deadline = true;
        for (const struct kl_fetch_result *result = fetch->results; result; result = result->next) {
            kl_fetch_entry_activate(result->entry);
        }
        prepare_entries(fetch);
        read_entries(fetch, kl_loop_now_ms(fetch->timer.loop));
    }
    return finish_or_wait(fetch);
}

static void on_woken(struct kl_wakeup *wakeup)
{
    struct kl_fetch *fetch = KL_CONTAINER_OF(wakeup, struct kl_fetch, wakeup);
    fetch->was_woken = true;
    run_pass(fetch);
}

static void on_expired(struct kl_timer *timer)
{
    struct kl_fetch *fetch = KL_CONTAINER_OF(timer, struct kl_fetch, timer);
    fetch->was_woken = false;
    run_pass(fetch);
}

void kl_fetch_expire(struct kl_fetch *fetch)
{
    fetch->is_interrupted = true;
    fetch->deadline_ms = kl_loop_now_ms(fetch->timer.loop);
    kl_timer_start_at(&fetch->timer, fetch->deadline_ms);
}

void kl_fetch_abandon(struct kl_fetch *fetch)
{
    fetch->is_abandoned = true;
    finish(fetch);
}

static void open_session(struct kl_fetch *fetch, int64_t now_ms)
{
    const struct kl_fetch_request *request = fetch->options.request;
    struct kl_fetch_set *set = kl_fetch_session_new();
    set->slot.is_follower = fetch->options.is_trusted_follower;
    set->slot.owner = fetch->options.owner;
    set->slot.uses_topic_ids = fetch->options.version >= 13;
    if (!kl_session_cache_admit(fetch->replicas->sessions, &set->slot,
                                kl_fetch_session_estimate(request), now_ms)) {
        kl_fetch_session_destroy(&set->slot);
        return;
    }
    kl_fetch_session_update(set, request);
    fetch->set = set;
    fetch->has_session = true;
}

static enum kl_wire_error resume_session(struct kl_fetch *fetch, int64_t now_ms)
{
    const struct kl_fetch_request *request = fetch->options.request;
    struct kl_session_cache *cache = fetch->replicas->sessions;
    struct kl_session_slot *slot = NULL;
    const enum kl_wire_error error =
        kl_session_cache_check_out(cache, request->session_id, request->session_epoch,
                                   fetch->options.version >= 13, now_ms, &slot);
    if (error != KL_WIRE_NONE) {
        return error;
    }
    struct kl_fetch_set *set = KL_CONTAINER_OF(slot, struct kl_fetch_set, slot);
    kl_fetch_session_update(set, request);
    kl_fetch_session_forget(set, request);
    const bool is_empty = set->entry_count == 0;
    if (is_empty || set->entry_count > fetch->options.max_partitions ||
        !kl_session_cache_resize(cache, slot, set->size_bytes, now_ms)) {
        kl_session_cache_close(cache, slot->id);
        kl_session_cache_check_in(cache, slot, now_ms);
        return is_empty ? KL_WIRE_NONE : KL_WIRE_FETCH_SESSION_ID_NOT_FOUND;
    }
    fetch->set = set;
    fetch->has_session = true;
    fetch->is_incremental = true;
    return KL_WIRE_NONE;
}

/* Resumes or creates the request's session. If the cache has no room, or the request removes every
 * partition from its session, the request is served without a session. */
static enum kl_wire_error choose_set(struct kl_fetch *fetch, int64_t now_ms)
{
    const struct kl_fetch_request *request = fetch->options.request;
    if (request->session_epoch != INITIAL_EPOCH && request->session_epoch != FINAL_EPOCH) {
        const enum kl_wire_error error = resume_session(fetch, now_ms);
        if (error != KL_WIRE_NONE) {
            return error;
        }
    } else if (request->session_id != 0) {
        kl_session_cache_close(fetch->replicas->sessions, request->session_id);
    }
    if (request->session_epoch == INITIAL_EPOCH) {
        open_session(fetch, now_ms);
    }
    if (!fetch->set) {
        fetch->set = kl_fetch_set_transient(request, fetch->options.arena);
    }
    return KL_WIRE_NONE;
}

static struct kl_fetch_params params_of(const struct kl_fetch_options *options,
                                        const struct kl_config *config,
                                        const struct kl_replica_table *table)
{
    const struct kl_fetch_request *request = options->request;
    const int32_t replica_id = kl_fetch_replica_id(request, options->version);
    const bool selects_replicas = kl_config_text(config, KL_SET_REPLICA_SELECTOR_CLASS) != NULL;
    if (replica_id >= 0) {
        const struct kl_peer_broker *peer = kl_table_peer(table, replica_id);
        const bool wants_no_records = request->max_bytes == KL_FETCH_WATERMARKS_ONLY;
        return (struct kl_fetch_params){
            .replica_id = replica_id,
            .broker_epoch = request->replica_state.replica_epoch,
            .needs_leader = true,
            .wants_high_watermark =
                wants_no_records || (selects_replicas && peer && !peer->is_klamm),
            .wants_no_records = wants_no_records,
        };
    }
    return (struct kl_fetch_params){
        .replica_id = -1,
        .is_read_committed = request->isolation_level == 1,
        .needs_leader = options->version < 11,
        .rack = selects_replicas ? kl_rack_key(request->rack_id) : 0,
    };
}

static size_t max_remote_bytes_of(const struct kl_fetch_options *options,
                                  const struct kl_config *config)
{
    const int64_t budget = kl_config_long(config, KL_SET_QUEUED_MAX_REQUEST_BYTES);
    const size_t share = budget > 0 ? (size_t)budget / REMOTE_BUDGET_DIVISOR : SIZE_MAX;
    return options->is_memory_short ? KL_MAX_RESPONSE_COPY_BYTES
                                    : KL_MAX(share, KL_MAX_RESPONSE_COPY_BYTES);
}

struct kl_fetch *kl_fetch_start(struct kl_replica_manager *replicas,
                                const struct kl_fetch_options *options)
{
    const struct kl_fetch_request *request = options->request;
    const struct kl_config *config = kl_rcu_read(replicas->options.config);
    const struct kl_fetch_params params =
        params_of(options, config, kl_replica_manager_table(replicas));
    const int64_t now_ms = kl_loop_now_ms(kl_loop_current());
    const int32_t max_bytes =
        KL_MIN(request->max_bytes, kl_config_int(config, KL_SET_FETCH_MAX_BYTES));
    const int32_t min_bytes = params.wants_no_records ? 1 : KL_MIN(request->min_bytes, max_bytes);

    struct kl_fetch *fetch = kl_arena_alloc(options->arena, sizeof(*fetch));
    *fetch = (struct kl_fetch){
        .replicas = replicas,
        .options = *options,
        .min_bytes = (size_t)KL_MAX(min_bytes, 0),
        .max_bytes = (size_t)KL_MAX(max_bytes, 0),
        .max_remote_bytes = max_remote_bytes_of(options, config),
        .started_ms = now_ms,
        .deadline_ms = now_ms + request->max_wait_ms,
        .remote_deadline_ms = now_ms + kl_config_int(config, KL_SET_REMOTE_FETCH_MAX_WAIT_MS),
        .results_end = &fetch->results,
    };
    if (options->is_trusted_follower) {
        kl_table_note_peer(kl_replica_manager_table(replicas), params.replica_id, KL_PEER_FETCHED,
                           now_ms);
    }
    const enum kl_wire_error error = choose_set(fetch, now_ms);
    if (error != KL_WIRE_NONE) {
        struct kl_fetch_response response = kl_fetch_response_defaults;
        response.error_code = error;
        options->on_done(options->arg, &response);
        return NULL;
    }
    kl_fetch_set_update_params(fetch->set, &params);
    fetch->set->arrived_ns = params.replica_id >= 0 ? kl_monotonic_ns() : 0;
    kl_wakeup_init(&fetch->wakeup, replicas->wakers, on_woken);
    kl_timer_init(&fetch->timer, kl_loop_current(), on_expired);
    return run_pass(fetch) ? NULL : fetch;
}
