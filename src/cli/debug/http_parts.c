/* Fetches a node's metrics and status from the address in its own settings, with libcurl. */
#include "debug/http_parts.h"

#include <curl/curl.h>

#include "client/admin_client.h"
#include "klamm/security/curl_trust.h"

static const struct {
    const char *path;
    const char *name;
} pages[] = {
    { "/readyz", "node/readyz.txt" },
    { "/metrics", "node/metrics.txt" },
    { "/connections", "node/connections.json" },
    { "/cluster", "node/cluster.json" },
};

static size_t on_body(char *data, size_t size, size_t count, void *arg)
{
    struct kl_buf *body = arg;
    kl_buf_append(body, data, size * count);
    return body->size <= KL_MAX_PART_BYTES ? size * count : 0;
}

/* A listener on every address is reached through loopback. */
static const char *host_of(const char *listening)
{
    if (*listening == '\0' || strcmp(listening, "0.0.0.0") == 0) {
        return "127.0.0.1";
    }
    return strcmp(listening, "::") == 0 ? "::1" : listening;
}

static CURL *new_handle(struct kl_bundle *bundle, const struct kl_config *config, const char *host)
{
    CURL *curl = curl_easy_init();
    curl_easy_setopt(curl, CURLOPT_NOPROXY, "*");
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS,
                     (long)kl_admin_response_timeout_ms(bundle->cli->admin));
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    const char *token = kl_config_text(config, KL_SET_HTTP_TOKEN);
    if (token) {
        curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, token);
    }
    /* The node's certificate seldom names loopback, where no other machine can answer. */
    if (strcmp(host, "127.0.0.1") == 0 || strcmp(host, "::1") == 0) {
        curl_easy_setopt(curl, CURLOPT_SSL_VERIFYPEER, 0L);
        curl_easy_setopt(curl, CURLOPT_SSL_VERIFYHOST, 0L);
    } else if (kl_config_bool(config, KL_SET_HTTP_TLS)) {
        struct kl_error error;
        if (kl_curl_use_trust_store(curl, config, KL_HTTP_LISTENER_NAME, &error) != KL_OK) {
            kl_bundle_note(bundle,
                           "The node's certificate is checked against the system's roots: %s",
                           error.message);
        }
    }
    return curl;
}

void kl_bundle_add_http(struct kl_bundle *bundle, const struct kl_config *config)
{
    const struct kl_host_port address = kl_config_node(config)->http;
    if (!address.host) {
        kl_bundle_note(bundle, "The node has no klamm.http.listener, so it gave no metrics.");
        return;
    }
    struct kl_arena *arena = bundle->cli->arena;
    const char *host = host_of(address.host);
    const bool is_ipv6 = strchr(host, ':') != NULL;
    const struct kl_str origin = kl_arena_format(
        arena, "%s://%s%s%s:%u", kl_config_bool(config, KL_SET_HTTP_TLS) ? "https" : "http",
        is_ipv6 ? "[" : "", host, is_ipv6 ? "]" : "", address.port);
    CURL *curl = new_handle(bundle, config, host);
    for (size_t i = 0; i < KL_COUNT_OF(pages); i++) {
        struct kl_buf body = { 0 };
        curl_easy_setopt(curl, CURLOPT_WRITEDATA, &body);
        curl_easy_setopt(curl, CURLOPT_URL,
                         kl_arena_format(arena, "%s%s", origin.data, pages[i].path).data);
        const CURLcode code = curl_easy_perform(curl);
        long status = 0;
        curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
        if (code == CURLE_OK) {
            kl_bundle_note(bundle, "%s: HTTP status %ld", pages[i].name, status);
            kl_bundle_add(bundle, pages[i].name, &body);
        } else {
            kl_bundle_note(bundle, "%s: %s: %s", pages[i].name, origin.data,
                           curl_easy_strerror(code));
            kl_buf_fini(&body);
        }
    }
    curl_easy_cleanup(curl);
}
