/* Waits for the published image to catch up with the controller. A controller's response does not
 * say at which offset its change was committed, so a probe (a Fetch with no wait time) reads the
 * high watermark afterwards. Waits that begin while a probe is in flight share the next probe. */
#include "metadata/metadata_sync.h"

struct kl_metadata_sync {
    struct kl_cluster_context *context;
    struct kl_channel *channel;
    const struct kl_metadata_publisher *publisher;
    const struct kl_metadata_fetcher *fetcher;

    struct kl_list awaiting_request;
    struct kl_list awaiting_response;
    struct kl_list awaiting_image; /* In ascending order of end_offset. */

    struct kl_controller_request probe;
    struct kl_log_fetch fetch;
    bool is_probing;
    struct kl_timer retry_timer;
    int64_t backoff_ms;
};

static void finish(struct kl_metadata_sync_wait *wait)
{
    kl_list_remove(&wait->link);
    kl_timer_stop(&wait->timer);
    wait->on_done(wait);
}

static struct kl_metadata_sync_wait *first(struct kl_list *waits)
{
    return kl_list_is_empty(waits)
               ? NULL
               : KL_CONTAINER_OF(waits->next, struct kl_metadata_sync_wait, link);
}

static void move_all(struct kl_list *from, struct kl_list *to, int64_t end_offset)
{
    struct kl_metadata_sync_wait *wait;
    while ((wait = first(from)) != NULL) {
        wait->end_offset = end_offset;
        kl_list_remove(&wait->link);
        kl_list_push_back(to, &wait->link);
    }
}

static void probe(struct kl_metadata_sync *sync)
{
    if (sync->is_probing || kl_timer_is_active(&sync->retry_timer)) {
        return;
    }
    move_all(&sync->awaiting_request, &sync->awaiting_response, -1);
    if (!kl_list_is_empty(&sync->awaiting_response)) {
        sync->is_probing = true;
        kl_metadata_fetcher_fill_fetch(sync->fetcher, &sync->fetch);
        kl_channel_send(sync->channel, &sync->probe);
    }
}

static void on_retry_timer(struct kl_timer *timer)
{
    probe(KL_CONTAINER_OF(timer, struct kl_metadata_sync, retry_timer));
}

static void on_probe_response(struct kl_controller_request *pending, enum kl_status status,
                              struct kl_reply *reply)
{
    struct kl_metadata_sync *sync = KL_CONTAINER_OF(pending, struct kl_metadata_sync, probe);
    sync->is_probing = false;
    if (status == KL_CLOSED) {
        return;
    }
    const struct kl_fetch_response_partition *result =
        reply ? kl_log_fetch_result(reply->body) : NULL;
    if (!result || result->error_code != KL_WIRE_NONE || result->high_watermark < 0) {
        kl_timer_start(&sync->retry_timer,
                       kl_cluster_context_backoff_ms(sync->context, &sync->backoff_ms));
        return;
    }
    sync->backoff_ms = 0;
    move_all(&sync->awaiting_response, &sync->awaiting_image, result->high_watermark);
    kl_metadata_sync_on_image(sync);
    probe(sync);
}

static void on_wait_expired(struct kl_timer *timer)
{
    finish(KL_CONTAINER_OF(timer, struct kl_metadata_sync_wait, timer));
}

void kl_metadata_sync_add(struct kl_metadata_sync *sync, struct kl_metadata_sync_wait *wait)
{
    kl_list_push_back(&sync->awaiting_request, &wait->link);
    kl_timer_init(&wait->timer, sync->context->options.loop, on_wait_expired);
    kl_timer_start_at(&wait->timer, wait->deadline_ms);
    probe(sync);
}

void kl_metadata_sync_on_image(struct kl_metadata_sync *sync)
{
    struct kl_metadata_sync_wait *wait;
    while ((wait = first(&sync->awaiting_image)) != NULL &&
           wait->end_offset <= kl_metadata_publisher_image(sync->publisher)->offset + 1) {
        wait->is_synced = true;
        finish(wait);
    }
}

struct kl_metadata_sync *kl_metadata_sync_new(struct kl_cluster_context *context,
                                              struct kl_channel *channel,
                                              const struct kl_metadata_publisher *publisher,
                                              const struct kl_metadata_fetcher *fetcher)
{
    struct kl_metadata_sync *sync = KL_NEW(struct kl_metadata_sync);
    sync->context = context;
    sync->channel = channel;
    sync->publisher = publisher;
    sync->fetcher = fetcher;
    kl_list_init(&sync->awaiting_request);
    kl_list_init(&sync->awaiting_response);
    kl_list_init(&sync->awaiting_image);
    kl_timer_init(&sync->retry_timer, context->options.loop, on_retry_timer);
    sync->probe = (struct kl_controller_request){
        .api = &kl_fetch_schema,
        .versions = KL_LOG_FETCH_VERSIONS,
        .request = &sync->fetch.request,
        .deadline_ms = INT64_MAX,
        .on_done = on_probe_response,
    };
    return sync;
}

void kl_metadata_sync_stop(struct kl_metadata_sync *sync)
{
    kl_timer_stop(&sync->retry_timer);
    move_all(&sync->awaiting_request, &sync->awaiting_image, -1);
    move_all(&sync->awaiting_response, &sync->awaiting_image, -1);
    struct kl_metadata_sync_wait *wait;
    while ((wait = first(&sync->awaiting_image)) != NULL) {
        finish(wait);
    }
}

void kl_metadata_sync_free(struct kl_metadata_sync *sync)
{
    free(sync);
}
