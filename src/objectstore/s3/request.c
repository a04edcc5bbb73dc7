/* Takes each request to S3 through its attempts. */
#include "s3/request.h"

#include <inttypes.h>

#include "aws/credential_cache.h"
#include "http/handle.h"
#include "http/multi.h"
#include "klamm/base/backoff.h"
#include "klamm/base/clock.h"
#include "klamm/base/logging.h"
#include "klamm/base/random.h"
#include "klamm/metrics/metrics.h"

#define MAX_CONNECTIONS 64
#define FIRST_BACKOFF_MS 100
#define MAX_BACKOFF_MS 4000
#define CLEANUP_RETRY_MS 1000
#define CONNECT_TIMEOUT_MS 5000L
#define MAX_STALL_MS 15000
#define MIN_STALL_MS 5000
#define MAX_QUEUED_MS 30000
#define SLOW_REQUEST_STALL_MS 120000
#define MIN_BYTES_PER_SECOND 1024L
#define MAX_XML_BYTES (8 * KL_MIB)
#define TRANSFER_BUFFER_BYTES (256 * 1024L)

KL_METRIC(attempts, "klamm_objectstore_requests_total", KL_COUNTER,
          .help = "HTTP requests that were sent to S3, including retries.");
KL_METRIC(retries, "klamm_objectstore_retries_total", KL_COUNTER,
          .help = "Requests to S3 that failed, and were tried again.");

struct kl_s3_client {
    const struct kl_s3_settings *settings;
    struct kl_loop *loop;
    struct kl_http_multi *multi;
    struct kl_credential_cache *credentials;
    struct kl_rng rng;
    struct kl_timer dispatch_timer;

    /* Each transfer is in one of these. Reads have a queue of their own, which is served first,
     * because a consumer waits for them. */
    struct kl_list queued_reads;
    struct kl_list queued_others;
    struct kl_list running;
    struct kl_list backing_off;
    size_t running_count;
};

/* A request from kl_s3_send to its on_done. */
struct transfer {
    struct kl_list link;
    struct kl_s3_client *client;
    struct kl_s3_request *request;
    int64_t retry_ms;
    int64_t queued_ms;
    int64_t deadline_ms; /* For the retries. */
    int64_t backoff_ms;
    struct kl_timer backoff_timer;

    /* The running attempt. */
    CURL *curl;
    struct curl_slist *headers;
    struct kl_buf text; /* The body, unless it is an object's data. */
    bool has_overflowed;
    char curl_error[CURL_ERROR_SIZE];
};

void kl_s3_query_add(struct kl_s3_request *request, const char *name, const char *value)
{
    kl_buf_printf(&request->query, "%s%s=", request->query.size > 0 ? "&" : "?", name);
    kl_http_escape(&request->query, kl_str_from(value));
}

static bool is_cancelled(const struct transfer *transfer)
{
    return transfer->request->call->is_cancelled && !transfer->request->is_cleanup;
}

static void finish(struct transfer *transfer, enum kl_status status)
{
    struct kl_s3_request *request = transfer->request;
    kl_list_remove(&transfer->link);
    kl_timer_stop(&transfer->backoff_timer);
    free(transfer);
    kl_buf_fini(&request->query);
    request->on_done(request, status);
}

static void move_to(struct transfer *transfer, struct kl_list *list)
{
    kl_list_remove(&transfer->link);
    kl_list_push_back(list, &transfer->link);
}

static void dispatch_soon(void *arg)
{
    struct kl_s3_client *client = arg;
    if (!kl_list_is_empty(&client->queued_reads) || !kl_list_is_empty(&client->queued_others)) {
        kl_timer_start(&client->dispatch_timer, 0);
    }
}

static void enqueue(struct transfer *transfer)
{
    struct kl_s3_client *client = transfer->client;
    transfer->queued_ms = kl_loop_now_ms(client->loop);
    move_to(transfer,
            transfer->request->reads_object ? &client->queued_reads : &client->queued_others);
    dispatch_soon(client);
}

static void on_backoff_over(struct kl_timer *timer)
{
    enqueue(KL_CONTAINER_OF(timer, struct transfer, backoff_timer));
}

static void conclude(struct transfer *transfer, struct kl_s3_verdict verdict)
{
    struct kl_s3_client *client = transfer->client;
    if (verdict.refuses_credentials) {
        kl_credential_cache_on_refused(client->credentials);
    }
    const int64_t backoff_ms =
        kl_backoff_next_ms(&transfer->backoff_ms, FIRST_BACKOFF_MS, MAX_BACKOFF_MS);
    const int64_t delay_ms =
        backoff_ms / 2 + (int64_t)kl_rng_below(&client->rng, (uint64_t)backoff_ms / 2);
    if (!verdict.is_temporary || kl_loop_now_ms(client->loop) + delay_ms >= transfer->deadline_ms) {
        finish(transfer, verdict.status);
        return;
    }
    KL_DEBUG(STORAGE, "retrying a %s to the object store: %s", transfer->request->method,
             transfer->request->error.message);
    kl_metric_add(&retries, 1);
    move_to(transfer, &client->backing_off);
    kl_timer_start(&transfer->backoff_timer, delay_ms);
}

static long http_status_of(const struct transfer *transfer)
{
    long http_status = 0;
    curl_easy_getinfo(transfer->curl, CURLINFO_RESPONSE_CODE, &http_status);
    return http_status;
}

/* An error that is sent with status 200 has no ETag. */
static bool is_object_data(const struct transfer *transfer)
{
    const long http_status = http_status_of(transfer);
    struct curl_header *etag = NULL;
    return transfer->request->reads_object &&
           (http_status == 206 ||
            (http_status == 200 &&
             curl_easy_header(transfer->curl, "ETag", 0, CURLH_HEADER, -1, &etag) == CURLHE_OK));
}

static size_t on_body(const char *data, size_t one, size_t size, void *arg)
{
    (void)one;
    struct transfer *transfer = arg;
    struct kl_s3_request *request = transfer->request;
    struct kl_object_op *op = request->call->op;
    if (!is_object_data(transfer)) {
        if (transfer->text.size + size > MAX_XML_BYTES) {
            return 0;
        }
        kl_buf_append(&transfer->text, data, size);
        return size;
    }
    if (size > op->range.size - request->received_bytes) {
        transfer->has_overflowed = true;
        return 0;
    }
    if (op->range.into) {
        memcpy((char *)op->range.into + request->received_bytes, data, size);
    } else {
        kl_buf_reserve(&op->data,
                       op->range.is_whole_object ? size : op->range.size - op->data.size);
        kl_buf_append(&op->data, data, size);
    }
    request->received_bytes += size;
    return size;
}

static void add_headers(struct transfer *transfer)
{
    const struct kl_s3_request *request = transfer->request;
    const struct kl_object_range *range = &request->call->op->range;
    const char *storage_class = transfer->client->settings->storage_class;
    struct curl_slist **headers = &transfer->headers;
    /* The signature covers Content-MD5, and the store checks the body against that. */
    kl_http_add_header(headers, "x-amz-content-sha256: UNSIGNED-PAYLOAD");
    if (request->body_md5) {
        kl_http_add_header(headers, "Content-MD5: %s", request->body_md5);
    }
    if (request->body.data) {
        kl_http_add_header(headers, "Content-Type: application/octet-stream");
    }
    if (request->creates_object && storage_class) {
        kl_http_add_header(headers, "x-amz-storage-class: %s", storage_class);
    }
    if (request->reads_object && range->is_whole_object) {
        /* The reply then states the object's size, against which a short body shows. */
        kl_http_add_header(headers, "Range: bytes=0-");
    } else if (request->reads_object) {
        kl_http_add_header(headers, "Range: bytes=%" PRId64 "-%" PRId64, range->position,
                           range->position + (int64_t)range->size - 1);
    }
}

static void set_timeouts(const struct transfer *transfer)
{
    CURL *curl = transfer->curl;
    /* Half of the time for retries, so that a stalled attempt leaves room for another. */
    const int64_t stall_ms = KL_MAX(KL_MIN(transfer->retry_ms / 2, MAX_STALL_MS), MIN_STALL_MS);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT_MS, CONNECT_TIMEOUT_MS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, MIN_BYTES_PER_SECOND);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME,
                     (long)(transfer->request->is_slow ? SLOW_REQUEST_STALL_MS : stall_ms) / 1000);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS,
                     (long)transfer->client->settings->attempt_timeout_ms);
}

static void start_attempt(struct transfer *transfer, const struct kl_aws_credentials *credentials)
{
    struct kl_s3_client *client = transfer->client;
    const struct kl_s3_settings *settings = client->settings;
    struct kl_s3_request *request = transfer->request;
    struct kl_buf url = { 0 };
    kl_buf_printf(&url, "%s", settings->bucket_url);
    kl_http_escape_path(&url, kl_str_from(request->key));
    kl_buf_printf(&url, "%.*s", KL_STR_ARG(kl_buf_str(&request->query)));
    CURL *curl = transfer->curl = kl_http_handle_new((const char *)url.data);
    kl_buf_fini(&url);

    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, request->method);
    if (request->body.data) {
        curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)request->body.size);
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request->body.data);
    }
    add_headers(transfer);
    kl_aws_sign(curl, &transfer->headers, credentials, settings->aws.region, "s3");
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, transfer->headers);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, transfer->curl_error);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, TRANSFER_BUFFER_BYTES);
    curl_easy_setopt(curl, CURLOPT_UPLOAD_BUFFERSIZE, TRANSFER_BUFFER_BYTES);
    curl_easy_setopt(curl, CURLOPT_SSL_VERIFYPEER, settings->verifies_certificate ? 1L : 0L);
    curl_easy_setopt(curl, CURLOPT_SSL_VERIFYHOST, settings->verifies_certificate ? 2L : 0L);
    set_timeouts(transfer);

    request->received_bytes = 0;
    if (request->reads_object) {
        request->call->op->data.size = 0;
    }
    kl_metric_add(&attempts, 1);
    move_to(transfer, &client->running);
    client->running_count++;
    kl_http_multi_add(client->multi, curl, transfer);
}

static void end_attempt(struct transfer *transfer)
{
    curl_easy_cleanup(transfer->curl);
    transfer->curl = NULL;
    curl_slist_free_all(transfer->headers);
    transfer->headers = NULL;
    kl_buf_fini(&transfer->text);
    transfer->has_overflowed = false;
    transfer->client->running_count--;
    dispatch_soon(transfer->client);
}

static const char *header_of(const struct transfer *transfer, const char *name,
                             struct kl_arena *arena)
{
    struct curl_header *header = NULL;
    return curl_easy_header(transfer->curl, name, 0, CURLH_HEADER, -1, &header) == CURLHE_OK
               ? kl_arena_str(arena, kl_str_from(header->value)).data
               : "";
}

static struct kl_s3_verdict judge_reply(struct transfer *transfer)
{
    struct kl_s3_request *request = transfer->request;
    struct kl_arena scratch = { 0 };
    struct kl_s3_reply reply = {
        .http_status = http_status_of(transfer),
        .etag = header_of(transfer, "ETag", &scratch),
        .content_range = header_of(transfer, "Content-Range", &scratch),
        .bucket_region = header_of(transfer, "x-amz-bucket-region", &scratch),
    };
    if (transfer->text.size > 0 &&
        kl_xml_parse(kl_buf_bytes(&transfer->text), &scratch, &reply.xml, NULL) != KL_OK) {
        reply.xml = NULL;
    }
    struct kl_s3_verdict verdict = kl_s3_judge(&reply, transfer->client->settings, &request->error);
    if (verdict.status == KL_OK && request->on_reply) {
        verdict.status = request->on_reply(request, &reply);
        verdict.is_temporary = verdict.status == KL_IO;
    }
    kl_arena_fini(&scratch);
    return verdict;
}

static struct kl_s3_verdict judge_broken_attempt(struct transfer *transfer, CURLcode code)
{
    struct kl_error *error = &transfer->request->error;
    const struct kl_object_range *range = &transfer->request->call->op->range;
    if (transfer->has_overflowed && range->is_whole_object) {
        return (struct kl_s3_verdict){
            kl_fail(error, KL_LIMIT, "it is larger than %zu bytes", range->size),
        };
    }
    const char *cause = *transfer->curl_error ? transfer->curl_error : curl_easy_strerror(code);
    kl_fail(error, KL_OK, "%s: %s", transfer->client->settings->endpoint,
            code == CURLE_WRITE_ERROR ? "the reply is longer than expected" : cause);
    /* A bad certificate is reported at once, but as an outage: it may be the store's that has
     * expired, and that must not keep brokers from starting. */
    return (struct kl_s3_verdict){
        code == CURLE_OPERATION_TIMEDOUT ? KL_TIMEOUT : KL_IO,
        .is_temporary = code != CURLE_PEER_FAILED_VERIFICATION && code != CURLE_SSL_CACERT_BADFILE,
    };
}

static void on_attempt_done(void *arg, CURLcode code)
{
    struct transfer *transfer = arg;
    const struct kl_s3_verdict verdict =
        code == CURLE_OK ? judge_reply(transfer) : judge_broken_attempt(transfer, code);
    end_attempt(transfer);
    conclude(transfer, verdict);
}

static void dispatch(struct kl_timer *timer)
{
    struct kl_s3_client *client = KL_CONTAINER_OF(timer, struct kl_s3_client, dispatch_timer);
    while (client->running_count < MAX_CONNECTIONS) {
        struct kl_list *queue = kl_list_is_empty(&client->queued_reads) ? &client->queued_others
                                                                        : &client->queued_reads;
        if (kl_list_is_empty(queue)) {
            return;
        }
        struct transfer *transfer =
            KL_CONTAINER_OF(kl_list_pop_front(queue), struct transfer, link);
        struct kl_error *error = &transfer->request->error;
        if (is_cancelled(transfer)) {
            finish(transfer, KL_CANCELLED);
            continue;
        }
        const struct kl_aws_credentials *credentials = NULL;
        const enum kl_status status =
            kl_credential_cache_get(client->credentials, &credentials, error);
        if (status == KL_AGAIN) {
            kl_list_push_front(queue, &transfer->link);
            return;
        }
        if (status != KL_OK) {
            conclude(transfer,
                     (struct kl_s3_verdict){ status, .is_temporary = status != KL_DENIED });
        } else if (kl_loop_now_ms(client->loop) - transfer->queued_ms < MAX_QUEUED_MS) {
            start_attempt(transfer, credentials);
        } else {
            finish(transfer, kl_fail(error, KL_TIMEOUT, "the request waited too long to be sent"));
        }
    }
}

void kl_s3_send(struct kl_s3_client *client, struct kl_s3_request *request)
{
    int64_t retry_ms = request->call->op->retry_ms;
    retry_ms = retry_ms > 0 ? retry_ms : client->settings->retry_ms;
    struct transfer *transfer = KL_NEW(struct transfer);
    transfer->client = client;
    transfer->request = request;
    transfer->retry_ms = request->is_cleanup ? CLEANUP_RETRY_MS : retry_ms;
    transfer->deadline_ms = kl_deadline_ms(kl_loop_now_ms(client->loop), transfer->retry_ms);
    kl_list_init(&transfer->link);
    kl_timer_init(&transfer->backoff_timer, client->loop, on_backoff_over);
    enqueue(transfer);
}

void kl_s3_client_sweep(struct kl_s3_client *client)
{
    struct kl_list *const lists[] = {
        &client->queued_reads,
        &client->queued_others,
        &client->running,
        &client->backing_off,
    };
    for (size_t i = 0; i < KL_COUNT_OF(lists); i++) {
        KL_LIST_EACH(link, lists[i]) {
            struct transfer *transfer = KL_CONTAINER_OF(link, struct transfer, link);
            if (!is_cancelled(transfer)) {
                continue;
            }
            if (transfer->curl) {
                kl_http_multi_remove(client->multi, transfer->curl);
                end_attempt(transfer);
            }
            finish(transfer, KL_CANCELLED);
        }
    }
}

struct kl_s3_client *kl_s3_client_new(const struct kl_s3_settings *settings, struct kl_loop *loop)
{
    struct kl_s3_client *client = KL_NEW(struct kl_s3_client);
    *client = (struct kl_s3_client){
        .settings = settings,
        .loop = loop,
        .multi = kl_http_multi_new(loop, MAX_CONNECTIONS, on_attempt_done),
        .credentials = kl_credential_cache_new(&settings->aws, loop, dispatch_soon, client),
        .rng = { kl_random_u64() },
    };
    kl_timer_init(&client->dispatch_timer, loop, dispatch);
    kl_list_init(&client->queued_reads);
    kl_list_init(&client->queued_others);
    kl_list_init(&client->running);
    kl_list_init(&client->backing_off);
    return client;
}

static void free_on_loop(void *arg)
{
    struct kl_s3_client *client = arg;
    kl_timer_stop(&client->dispatch_timer);
    kl_http_multi_free(client->multi);
    free(client);
}

void kl_s3_client_free(struct kl_s3_client *client)
{
    kl_credential_cache_free(client->credentials);
    kl_loop_call_and_wait(client->loop, free_on_loop, client);
}
