/* Fetches, caches and renews this process's OAuth tokens. */
#include "sasl/oauth_token.h"

#include <jansson.h>
#include <pthread.h>

#include "klamm/base/assert.h"
#include "klamm/base/clock.h"
#include "klamm/base/crypto.h"
#include "klamm/base/logging.h"

#define FIRST_RETRY_MS 250
#define MAX_RETRY_MS 10000
#define EXIT_WAIT_MS 2000

struct token {
    char *text;            /* NULL if there is none. */
    int64_t expires_at_ms; /* On the monotonic clock. In the past if the lifetime is unknown. */
};

struct kl_token_source {
    struct kl_token_source *next;
    struct kl_arena arena;
    struct kl_url_request request; /* Only trusted ever changes. */
    size_t user_count;
    bool has_renewer; /* A thread runs renew_until_expired. It keeps the source alive. */
    bool is_fetching;
    struct token token;
    int64_t renew_at_ms;
    int64_t retry_ms;
};

static struct {
    pthread_mutex_t mutex; /* Guards every source. It is not held during a fetch. */
    pthread_cond_t changed;
    struct kl_token_source *first;
    size_t fetch_count;
    atomic_bool is_exiting;
} sources = { .mutex = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER };

static void wait_until(int64_t deadline_ms)
{
    const int64_t wait_ms = KL_MAX(deadline_ms - kl_monotonic_ms(), 0);
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    const int64_t nanoseconds = deadline.tv_nsec + (wait_ms % 1000 * 1000000);
    deadline.tv_sec += (wait_ms / 1000) + (nanoseconds / 1000000000);
    deadline.tv_nsec = nanoseconds % 1000000000;
    pthread_cond_clockwait(&sources.changed, &sources.mutex, CLOCK_MONOTONIC, &deadline);
}

/* Runs at exit, before OpenSSL's own handler frees what a fetch in the background is using. */
static void cancel_fetches(void)
{
    const int64_t deadline_ms = kl_monotonic_ms() + EXIT_WAIT_MS;
    pthread_mutex_lock(&sources.mutex);
    sources.is_exiting = true;
    while (sources.fetch_count > 0 && kl_monotonic_ms() < deadline_ms) {
        wait_until(deadline_ms);
    }
    pthread_mutex_unlock(&sources.mutex);
}

static void cancel_fetches_at_exit(void)
{
    const int result = atexit(cancel_fetches);
    KL_ASSERT(result == 0);
}

/* The seconds until the exp claim of a JWT, or -1 if the token has none. */
static double lifetime_in_claims(const char *token)
{
    struct kl_arena scratch = { 0 };
    struct kl_str rest = kl_str_from(token);
    struct kl_str part;
    struct kl_bytes claims;
    double seconds = -1;
    const bool has_header = kl_str_split(&rest, '.', &part);
    if (has_header && kl_str_split(&rest, '.', &part) &&
        kl_base64_decode(part, &scratch, &claims)) {
        json_t *object = json_loadb((const char *)claims.data, claims.size, 0, NULL);
        const json_t *expiry = json_object_get(object, "exp");
        seconds = expiry ? json_number_value(expiry) - ((double)kl_wall_ms() / 1000) : -1;
        json_decref(object);
    }
    kl_arena_fini(&scratch);
    return seconds;
}

static enum kl_status fetch_token(const struct kl_url_request *request, struct token *token,
                                  struct kl_error *error)
{
    const int64_t asked_at_ms = kl_monotonic_ms();
    struct kl_buf response = { 0 };
    const enum kl_status status = kl_url_fetch(request, &response, error);
    json_t *grant =
        request->form ? json_loadb(kl_buf_str(&response).data, response.size, 0, NULL) : NULL;
    const struct kl_str text =
        request->form ? kl_str_from(json_string_value(json_object_get(grant, "access_token")))
                      : kl_str_trim(kl_buf_str(&response));
    if (status == KL_OK && text.size > 0) {
        token->text = (char *)kl_str_dup(text).data;
        const double granted = json_number_value(json_object_get(grant, "expires_in"));
        const double claimed = lifetime_in_claims(token->text);
        const double seconds =
            granted > 0 && (claimed <= 0 || granted < claimed) ? granted : claimed;
        token->expires_at_ms =
            asked_at_ms + (int64_t)(KL_MIN(KL_MAX(seconds, 0), INT32_MAX) * 1000);
    }
    json_decref(grant);
    kl_buf_fini_secret(&response);
    if (status == KL_OK && !token->text) {
        return kl_fail(error, KL_DENIED, "%s",
                       request->form ? "the token endpoint's answer has no access_token"
                                     : "the token's file is empty");
    }
    return status;
}

static bool has_valid_token(const struct kl_token_source *source)
{
    return source->token.text && kl_monotonic_ms() < source->token.expires_at_ms;
}

/* Replaces the token if the fetch succeeds, and schedules the next renewal. Releases the mutex
 * meanwhile. */
static enum kl_status renew(struct kl_token_source *source, struct kl_error *error)
{
    struct kl_url_request request = source->request;
    request.trusted = request.trusted ? X509_chain_up_ref(request.trusted) : NULL;
    source->is_fetching = true;
    sources.fetch_count++;
    pthread_mutex_unlock(&sources.mutex);

    struct token fresh = { 0 };
    const enum kl_status status = fetch_token(&request, &fresh, error);
    sk_X509_pop_free(request.trusted, X509_free);

    pthread_mutex_lock(&sources.mutex);
    const int64_t now_ms = kl_monotonic_ms();
    if (status == KL_OK) {
        free(source->token.text);
        source->token = fresh;
        source->retry_ms = FIRST_RETRY_MS;
        source->renew_at_ms = now_ms + KL_MAX((fresh.expires_at_ms - now_ms) / 2, FIRST_RETRY_MS);
    } else {
        source->renew_at_ms = now_ms + source->retry_ms;
        source->retry_ms = KL_MIN(source->retry_ms * 2, MAX_RETRY_MS);
    }
    if (status != KL_OK && has_valid_token(source) && !sources.is_exiting) {
        KL_LOG_LIMITED(SECURITY, WARN,
                       "cannot renew this node's token, which stays in use for up to %d s: %s",
                       (int)((source->token.expires_at_ms - now_ms) / 1000), error->message);
    }
    source->is_fetching = false;
    sources.fetch_count--;
    pthread_cond_broadcast(&sources.changed);
    return status;
}

static void free_if_unused(struct kl_token_source *source)
{
    if (source->user_count > 0 || source->has_renewer) {
        return;
    }
    struct kl_token_source **link = &sources.first;
    while (*link != source) {
        link = &(*link)->next;
    }
    *link = source->next;
    sk_X509_pop_free(source->request.trusted, X509_free);
    free(source->token.text);
    kl_arena_fini(&source->arena);
    free(source);
}

/* Ends when the token has expired, after which the next login fetches one itself. A source without
 * users is not renewed, but keeps its token for a connection that may be opened later. */
static void *renew_until_expired(void *arg)
{
    struct kl_token_source *source = arg;
    pthread_mutex_lock(&sources.mutex);
    while (has_valid_token(source) && !sources.is_exiting) {
        struct kl_error error;
        if (source->user_count == 0 || source->is_fetching) {
            wait_until(source->token.expires_at_ms);
        } else if (kl_monotonic_ms() < source->renew_at_ms) {
            wait_until(source->renew_at_ms);
        } else {
            (void)renew(source, &error);
        }
    }
    source->has_renewer = false;
    free_if_unused(source);
    pthread_mutex_unlock(&sources.mutex);
    return NULL;
}

static void start_renewer(struct kl_token_source *source)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, cancel_fetches_at_exit);
    pthread_t thread;
    /* Without a thread, the token is still fetched again when it has expired. */
    source->has_renewer = pthread_create(&thread, NULL, renew_until_expired, source) == 0;
    if (source->has_renewer) {
        pthread_detach(thread);
    }
}

enum kl_status kl_token_source_get(struct kl_token_source *source, struct kl_buf *out,
                                   struct kl_error *error)
{
    const bool is_file = !source->request.form;
    struct kl_error cause;
    enum kl_status status = KL_OK;
    pthread_mutex_lock(&sources.mutex);
    while (source->is_fetching && (is_file || !has_valid_token(source))) {
        pthread_cond_wait(&sources.changed, &sources.mutex);
    }
    if (is_file || !has_valid_token(source)) {
        status = renew(source, &cause);
    }
    if (status == KL_OK || has_valid_token(source)) {
        kl_buf_append_str(out, kl_str_from(source->token.text));
        status = KL_OK;
    }
    if (!is_file && !source->has_renewer && has_valid_token(source)) {
        start_renewer(source);
    }
    pthread_mutex_unlock(&sources.mutex);
    return status == KL_OK ? KL_OK : kl_fail(error, status, "%s", cause.message);
}

void kl_token_source_renew_soon(struct kl_token_source *source)
{
    pthread_mutex_lock(&sources.mutex);
    source->renew_at_ms = KL_MIN(source->renew_at_ms, kl_monotonic_ms() + source->retry_ms);
    pthread_cond_broadcast(&sources.changed);
    pthread_mutex_unlock(&sources.mutex);
}

static bool is_same_text(const char *a, const char *b)
{
    return kl_str_equal(kl_str_from(a), kl_str_from(b));
}

struct kl_token_source *kl_token_source_acquire(const struct kl_url_request *request)
{
    pthread_mutex_lock(&sources.mutex);
    struct kl_token_source *source = sources.first;
    while (source && !(is_same_text(source->request.url, request->url) &&
                       is_same_text(source->request.form, request->form) &&
                       is_same_text(source->request.authorization, request->authorization))) {
        source = source->next;
    }
    if (!source) {
        source = KL_NEW(struct kl_token_source);
        source->request = (struct kl_url_request){
            .url = kl_arena_str(&source->arena, kl_str_from(request->url)).data,
            .form = kl_arena_str(&source->arena, kl_str_from(request->form)).data,
            .authorization = kl_arena_str(&source->arena, kl_str_from(request->authorization)).data,
            .is_cancelled = &sources.is_exiting,
        };
        source->retry_ms = FIRST_RETRY_MS;
        source->next = sources.first;
        sources.first = source;
    }
    /* The newest user has read the trust store most recently. */
    sk_X509_pop_free(source->request.trusted, X509_free);
    source->request.trusted = request->trusted ? X509_chain_up_ref(request->trusted) : NULL;
    source->user_count++;
    pthread_cond_broadcast(&sources.changed);
    pthread_mutex_unlock(&sources.mutex);
    return source;
}

void kl_token_source_release(struct kl_token_source *source)
{
    pthread_mutex_lock(&sources.mutex);
    source->user_count--;
    free_if_unused(source);
    pthread_mutex_unlock(&sources.mutex);
}
