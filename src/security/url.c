/* Fetches an identity provider's documents with libcurl, or from a file. */
#include "url.h"

#include <curl/curl.h>
#include <fnmatch.h>
#include <openssl/pem.h>
#include <pthread.h>

#include "klamm/base/alloc.h"
#include "klamm/base/assert.h"
#include "klamm/base/file.h"
#include "klamm/config/system_properties.h"
#include "klamm/security/curl_trust.h"
#include "tls/keystore.h"

#define MAX_BODY_BYTES KL_MIB
#define TIMEOUT_SECONDS 10L
#define HTTP_OK 200

static void init_libcurl(void)
{
    const CURLcode code = curl_global_init(CURL_GLOBAL_DEFAULT);
    KL_ASSERT(code == CURLE_OK);
}

static CURL *new_handle(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, init_libcurl);
    CURL *curl = curl_easy_init();
    KL_ASSERT(curl);
    return curl;
}

void kl_url_escape(struct kl_buf *out, const char *text)
{
    CURL *curl = new_handle();
    char *escaped = curl_easy_escape(curl, text, 0);
    kl_buf_append_str(out, kl_str_from(escaped));
    curl_free(escaped);
    curl_easy_cleanup(curl);
}

static size_t on_body(const char *data, size_t one, size_t size, void *arg)
{
    (void)one;
    struct kl_buf *body = arg;
    if (body->size + size > MAX_BODY_BYTES) {
        return 0;
    }
    kl_buf_append(body, data, size);
    return size;
}

/* Makes libcurl trust only these certificates, in place of the system's roots. */
static CURLcode trust_only(CURL *curl, const STACK_OF(X509) *trusted)
{
    BIO *pem = BIO_new(BIO_s_mem());
    for (int i = 0; i < sk_X509_num(trusted); i++) {
        PEM_write_bio_X509(pem, sk_X509_value(trusted, i));
    }
    struct curl_blob roots = { .flags = CURL_BLOB_COPY };
    roots.len = (size_t)BIO_get_mem_data(pem, &roots.data);
    curl_easy_setopt(curl, CURLOPT_CAINFO, NULL);
    curl_easy_setopt(curl, CURLOPT_CAPATH, NULL);
    const CURLcode code = curl_easy_setopt(curl, CURLOPT_CAINFO_BLOB, &roots);
    BIO_free(pem);
    return code;
}

enum kl_status kl_curl_use_trust_store(CURL *curl, const struct kl_config *config,
                                       const char *listener, struct kl_error *error)
{
    struct kl_keystore store = { 0 };
    enum kl_status status = kl_keystore_load_trust(config, listener, &store, error);
    const CURLcode code =
        status == KL_OK && store.trusted ? trust_only(curl, store.trusted) : CURLE_OK;
    if (code != CURLE_OK) {
        status = kl_fail(error, KL_IO, "cannot use the trust store: %s", curl_easy_strerror(code));
    }
    kl_keystore_fini(&store);
    return status;
}

/* SSL_CERT_FILE and SSL_CERT_DIR name the system's roots for Klamm's other TLS connections, through
 * OpenSSL. libcurl reads neither variable. */
static void set_path_from_environment(CURL *curl, CURLoption option, const char *variable)
{
    const char *path = getenv(variable);
    if (path && *path) {
        curl_easy_setopt(curl, option, path);
    }
}

/* As in Java, loopback is added to http.nonProxyHosts unless that is set to nothing. */
static bool bypasses_proxy(const char *url, struct kl_arena *arena)
{
    const char *given = kl_system_property("http.nonProxyHosts", arena);
    if (given && !*given) {
        return false;
    }
    CURLU *parts = curl_url();
    char *host = NULL;
    bool is_listed = false;
    if (curl_url_set(parts, CURLUPART_URL, url, 0) == CURLUE_OK &&
        curl_url_get(parts, CURLUPART_HOST, &host, 0) == CURLUE_OK) {
        struct kl_str rest = kl_arena_format(arena, "localhost|127.*|[::1]|%s", given ? given : "");
        for (struct kl_str pattern; kl_str_split(&rest, '|', &pattern);) {
            is_listed |= kl_str_is_nocase(pattern, host) ||
                         fnmatch(kl_arena_str(arena, pattern).data, host, FNM_CASEFOLD) == 0;
        }
    }
    curl_free(host);
    curl_url_cleanup(parts);
    return is_listed;
}

/* Applies -Dhttps.proxyHost and its relatives. Like Kafka, it ignores the proxy variables of the
 * environment, which an empty proxy name makes libcurl do. */
static void choose_proxy(CURL *curl, const char *url)
{
    struct kl_arena scratch = { 0 };
    const bool is_https = kl_str_starts_with(kl_str_from(url), KL_STR("https:"));
    const char *host =
        kl_system_property(is_https ? "https.proxyHost" : "http.proxyHost", &scratch);
    const char *port =
        kl_system_property(is_https ? "https.proxyPort" : "http.proxyPort", &scratch);
    const char *proxy = "";
    if (host && *host && !bypasses_proxy(url, &scratch)) {
        const char *default_port = is_https ? "443" : "80";
        proxy = kl_arena_format(&scratch, "http://%s:%s", host, port ? port : default_port).data;
    }
    curl_easy_setopt(curl, CURLOPT_PROXY, proxy);
    curl_easy_setopt(curl, CURLOPT_NOPROXY, "");
    kl_arena_fini(&scratch);
}

static int on_progress(void *arg, curl_off_t to_receive, curl_off_t received, curl_off_t to_send,
                       curl_off_t sent)
{
    (void)to_receive;
    (void)received;
    (void)to_send;
    (void)sent;
    const struct kl_url_request *request = arg;
    return request->is_cancelled && *request->is_cancelled;
}

static enum kl_status fetch_http(const struct kl_url_request *request, struct kl_buf *body,
                                 struct kl_error *error)
{
    struct curl_slist *headers = curl_slist_append(NULL, "Accept: application/json");
    if (request->authorization) {
        char *header = kl_format("Authorization: %s", request->authorization);
        headers = curl_slist_append(headers, header);
        free(header);
    }
    char reason[CURL_ERROR_SIZE] = "";
    CURL *curl = new_handle();
    curl_easy_setopt(curl, CURLOPT_URL, request->url);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, reason);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, body);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, TIMEOUT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, request);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    choose_proxy(curl, request->url);
    if (request->form) {
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request->form);
    }
    set_path_from_environment(curl, CURLOPT_CAINFO, X509_get_default_cert_file_env());
    set_path_from_environment(curl, CURLOPT_CAPATH, X509_get_default_cert_dir_env());
    CURLcode code = request->trusted ? trust_only(curl, request->trusted) : CURLE_OK;
    code = code != CURLE_OK ? code : curl_easy_perform(curl);
    long http_status = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &http_status);
    curl_easy_cleanup(curl);
    curl_slist_free_all(headers);

    /* The error messages omit the URL, because it may contain a secret. */
    if (code == CURLE_WRITE_ERROR) {
        return kl_fail(error, KL_IO, "the provider's answer is larger than 1 MiB");
    }
    if (code != CURLE_OK) {
        return kl_fail(error, KL_IO, "cannot fetch from the provider: %s",
                       *reason ? reason : curl_easy_strerror(code));
    }
    return http_status == HTTP_OK
               ? KL_OK
               : kl_fail(error, KL_IO, "the provider answered with HTTP status %ld", http_status);
}

enum kl_status kl_url_fetch(const struct kl_url_request *request, struct kl_buf *body,
                            struct kl_error *error)
{
    const struct kl_str url = kl_str_from(request->url);
    if (kl_str_starts_with(url, KL_STR("file:"))) {
        const char *path = url.data + strlen("file:");
        return kl_path_read(path + (strncmp(path, "///", 3) == 0 ? 2 : 0), MAX_BODY_BYTES, body,
                            error);
    }
    if (kl_str_starts_with(url, KL_STR("https:")) || kl_str_starts_with(url, KL_STR("http:"))) {
        return fetch_http(request, body, error);
    }
    return kl_fail(error, KL_INVALID, "the URL must start with https:, http: or file:");
}
