/* Waits for the image to catch up with the controller. An answer from the controller does not say
 * at which offset it was committed, so a probe, a Fetch that does not wait, asks for the high
 * watermark afterwards. Waits that begin while one probe is out share the next. */
#include "internal.h"

struct kl_sync {
    struct kl_cluster *cluster;
    struct kl_list unasked;
    struct kl_list asked;
    struct kl_list answered; /* By rising end_offset. */

    struct kl_controller_request probe;
    struct kl_log_fetch fetch;
    bool is_probing;
    struct kl_timer pause;
    int64_t backoff_ms;
};

static void finish(struct kl_sync_wait *wait)
{
    kl_list_remove(&wait->link);
    kl_timer_stop(&wait->timer);
    wait->on_done(wait);
}

static struct kl_sync_wait *first(struct kl_list *waits)
{
    return kl_list_is_empty(waits) ? NULL : KL_CONTAINER_OF(waits->next, struct kl_sync_wait, link);
}

static void move_all(struct kl_list *from, struct kl_list *to, int64_t end_offset)
{
    struct kl_sync_wait *wait;
    while ((wait = first(from)) != NULL) {
        wait->end_offset = end_offset;
        kl_list_remove(&wait->link);
        kl_list_push_back(to, &wait->link);
    }
}

static void probe(struct kl_sync *sync)
{
    if (sync->is_probing || kl_timer_is_active(&sync->pause)) {
        return;
    }
    move_all(&sync->unasked, &sync->asked, -1);
    if (!kl_list_is_empty(&sync->asked)) {
        sync->is_probing = true;
        kl_metadata_fetcher_fill_fetch(sync->cluster->follower, &sync->fetch);
        kl_channel_send(&sync->cluster->channels[KL_CHANNEL_PROBE], &sync->probe);
    }
}

static void on_pause_over(struct kl_timer *timer)
{
    probe(KL_CONTAINER_OF(timer, struct kl_sync, pause));
}

static void on_probe_answered(struct kl_controller_request *errand, enum kl_status status,
                              struct kl_reply *reply)
{
    struct kl_sync *sync = KL_CONTAINER_OF(errand, struct kl_sync, probe);
    sync->is_probing = false;
    if (status == KL_CLOSED) {
        return;
    }
    const struct kl_fetch_response_partition *result =
        reply ? kl_log_fetch_result(reply->body) : NULL;
    if (!result || result->error_code != KL_WIRE_NONE || result->high_watermark < 0) {
        kl_timer_start(&sync->pause, kl_cluster_backoff_ms(sync->cluster, &sync->backoff_ms));
        return;
    }
    sync->backoff_ms = 0;
    move_all(&sync->asked, &sync->answered, result->high_watermark);
    kl_sync_on_image(sync);
    probe(sync);
}

static void on_wait_expired(struct kl_timer *timer)
{
    finish(KL_CONTAINER_OF(timer, struct kl_sync_wait, timer));
}

void kl_sync_add(struct kl_sync *sync, struct kl_sync_wait *wait)
{
    kl_list_push_back(&sync->unasked, &wait->link);
    kl_timer_init(&wait->timer, sync->cluster->options.loop, on_wait_expired);
    kl_timer_start_at(&wait->timer, wait->deadline_ms);
    probe(sync);
}

void kl_sync_on_image(struct kl_sync *sync)
{
    struct kl_sync_wait *wait;
    while ((wait = first(&sync->answered)) != NULL &&
           wait->end_offset <= sync->cluster->image->offset + 1) {
        finish(wait);
    }
}

struct kl_sync *kl_sync_new(struct kl_cluster *cluster)
{
    struct kl_sync *sync = KL_NEW(struct kl_sync);
    sync->cluster = cluster;
    kl_list_init(&sync->unasked);
    kl_list_init(&sync->asked);
    kl_list_init(&sync->answered);
    kl_timer_init(&sync->pause, cluster->options.loop, on_pause_over);
    sync->probe = (struct kl_controller_request){
        .api = &kl_fetch_schema,
        .versions = KL_LOG_FETCH_VERSIONS,
        .request = &sync->fetch.request,
        .deadline_ms = INT64_MAX,
        .on_done = on_probe_answered,
    };
    return sync;
}

void kl_sync_stop(struct kl_sync *sync)
{
    kl_timer_stop(&sync->pause);
    move_all(&sync->unasked, &sync->answered, -1);
    move_all(&sync->asked, &sync->answered, -1);
    struct kl_sync_wait *wait;
    while ((wait = first(&sync->answered)) != NULL) {
        finish(wait);
    }
}

void kl_sync_free(struct kl_sync *sync)
{
    free(sync);
}
