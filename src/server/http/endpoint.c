/* Serves the HTTP endpoint with libmicrohttpd: binds the socket, and routes each path to its
 * page. */
#include "http/endpoint.h"

#include <errno.h>
#include <microhttpd.h>
#include <netdb.h>
#include <netinet/in.h>
#include <stdio.h>
#include <unistd.h>

#include "health/node_health.h"
#include "http/cluster_page.h"
#include "http/connections_page.h"
#include "klamm/base/address.h"
#include "klamm/base/alloc.h"
#include "klamm/base/logging.h"
#include "klamm/base/rcu.h"
#include "klamm/metrics/metrics.h"

/* Connections beyond MAX_CONNECTIONS wait in the listen backlog. The per-IP limit keeps one client
 * from taking every slot and so making another's health checks fail. */
#define MAX_CONNECTIONS 64U
#define MAX_CONNECTIONS_PER_IP 32U
#define IDLE_TIMEOUT_S 10U

#define PLAIN_TEXT "text/plain; charset=utf-8"

#define SCRIPT "text/javascript; charset=utf-8"

/* Defence in depth: if text from a Kafka client were ever inserted into the status page as markup,
 * this policy would keep it from running as script. */
#define CONTENT_POLICY "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'"

/* The status page's files, from src/server/status, which the build embeds. */
extern const struct kl_bytes kl_asset_page_html, kl_asset_page_css, kl_asset_page_js,
    kl_asset_view_js, kl_asset_metrics_js;

struct kl_http {
    struct kl_http_options options;
    struct MHD_Daemon *daemon;
};

struct page {
    const char *path;
    const char *content_type;
    /* Returns the HTTP status. */
    unsigned (*write)(const struct kl_http *http, struct kl_buf *body);
    const struct kl_bytes *asset; /* Static content, used instead of write. */
};

static unsigned write_metrics(const struct kl_http *http, struct kl_buf *body)
{
    (void)http;
    kl_metrics_scrape(body);
    return MHD_HTTP_OK;
}

static unsigned write_health(const struct kl_http *http, struct kl_buf *body)
{
    (void)http;
    kl_buf_printf(body, "ok\n");
    return MHD_HTTP_OK;
}

static unsigned write_ready_or_reason(const char *reason, struct kl_buf *body)
{
    kl_buf_printf(body, "%s\n", reason ? reason : "ready");
    return reason ? MHD_HTTP_SERVICE_UNAVAILABLE : MHD_HTTP_OK;
}

static unsigned write_readiness(const struct kl_http *http, struct kl_buf *body)
{
    struct kl_arena arena = { 0 };
    const unsigned status =
        write_ready_or_reason(kl_node_health_why_unready(http->options.health, &arena), body);
    kl_arena_fini(&arena);
    return status;
}

static unsigned write_serving(const struct kl_http *http, struct kl_buf *body)
{
    return write_ready_or_reason(kl_node_health_why_not_serving(http->options.health), body);
}

static unsigned write_connections(const struct kl_http *http, struct kl_buf *body)
{
    kl_http_describe_connections(http->options.broker_socket_server,
                                 http->options.controller_socket_server, body);
    return MHD_HTTP_OK;
}

static unsigned write_cluster(const struct kl_http *http, struct kl_buf *body)
{
    const struct kl_http_options *options = &http->options;
    const struct kl_image *image = kl_rcu_acquire(options->image);
    kl_http_describe_cluster(options->node, options->health, image, body);
    kl_image_release(image);
    return MHD_HTTP_OK;
}

static const struct page pages[] = {
    { "/", "text/html; charset=utf-8", .asset = &kl_asset_page_html },
    { "/metrics", "text/plain; version=0.0.4; charset=utf-8", write_metrics },
    { "/healthz", PLAIN_TEXT, write_health },
    { "/readyz", PLAIN_TEXT, write_readiness },
    { "/connections", "application/json", write_connections },
    { "/cluster", "application/json", write_cluster },
    { "/page.css", "text/css; charset=utf-8", .asset = &kl_asset_page_css },
    { "/page.js", SCRIPT, .asset = &kl_asset_page_js },
    { "/view.js", SCRIPT, .asset = &kl_asset_view_js },
    { "/metrics.js", SCRIPT, .asset = &kl_asset_metrics_js },
};

static unsigned write_not_found(const struct kl_http *http, struct kl_buf *body)
{
    (void)http;
    kl_buf_printf(body, "There is no such page. Try:\n");
    for (size_t i = 0; i < KL_COUNT_OF(pages); i++) {
        if (!strchr(pages[i].path, '.')) {
            kl_buf_printf(body, "%s\n", pages[i].path);
        }
    }
    return MHD_HTTP_NOT_FOUND;
}

static unsigned write_bad_method(const struct kl_http *http, struct kl_buf *body)
{
    (void)http;
    kl_buf_printf(body, "Only GET and HEAD are served.\n");
    return MHD_HTTP_METHOD_NOT_ALLOWED;
}

static struct page find_page(struct MHD_Connection *connection, const char *path)
{
    if (strcmp(path, "/readyz") == 0 &&
        MHD_lookup_connection_value_n(connection, MHD_GET_ARGUMENT_KIND, "serving",
                                      strlen("serving"), NULL, NULL) == MHD_YES) {
        return (struct page){ .content_type = PLAIN_TEXT, .write = write_serving };
    }
    for (size_t i = 0; i < KL_COUNT_OF(pages); i++) {
        if (strcmp(pages[i].path, path) == 0) {
            return pages[i];
        }
    }
    return (struct page){ .content_type = PLAIN_TEXT, .write = write_not_found };
}

static enum MHD_Result respond(const struct kl_http *http, struct MHD_Connection *connection,
                               struct page page)
{
    struct kl_buf body = { 0 };
    if (page.asset) {
        kl_buf_append(&body, page.asset->data, page.asset->size);
    }
    const unsigned status = page.asset ? MHD_HTTP_OK : page.write(http, &body);
    struct MHD_Response *response =
        MHD_create_response_from_buffer(body.size, body.data, MHD_RESPMEM_MUST_FREE);
    if (!response) {
        kl_buf_fini(&body);
        return MHD_NO;
    }
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, page.content_type);
    MHD_add_response_header(response, MHD_HTTP_HEADER_CACHE_CONTROL, "no-store");
    MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, "GET, HEAD");
    MHD_add_response_header(response, "X-Content-Type-Options", "nosniff");
    MHD_add_response_header(response, "Content-Security-Policy", CONTENT_POLICY);
    const enum MHD_Result result = MHD_queue_response(connection, status, response);
    MHD_destroy_response(response);
    return result;
}

/* libmicrohttpd calls this once for the headers, once for each chunk of the request body, and once
 * at the end. GET and HEAD are answered in the last call, because an earlier response would close
 * the connection. */
static enum MHD_Result on_request(void *http, struct MHD_Connection *connection, const char *path,
                                  const char *method, const char *version, const char *upload,
                                  size_t *upload_size, void **state)
{
    (void)version;
    (void)upload;
    if (strcmp(method, MHD_HTTP_METHOD_GET) != 0 && strcmp(method, MHD_HTTP_METHOD_HEAD) != 0) {
        return respond(http, connection,
                       (struct page){ .content_type = PLAIN_TEXT, .write = write_bad_method });
    }
    if (!*state || *upload_size > 0) {
        *state = http;
        *upload_size = 0;
        return MHD_YES;
    }
    return respond(http, connection, find_page(connection, path));
}

/* Returns the socket, or -1 with errno set. */
static int listen_on(const struct addrinfo *address)
{
    const int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0) {
        return -1;
    }
    const int on = 1;
    const int off = 0;
    (void)setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    if (address->ai_family == AF_INET6) {
        (void)setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof(off));
    }
    if (bind(fd, address->ai_addr, address->ai_addrlen) == 0 && listen(fd, SOMAXCONN) == 0) {
        return fd;
    }
    const int cause = errno;
    close(fd);
    errno = cause;
    return -1;
}

static enum kl_status open_socket(const char *host, uint16_t port, int *fd, struct kl_error *error)
{
    char service[8];
    (void)snprintf(service, sizeof(service), "%u", port);
    const struct addrinfo hints = { .ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM };
    struct addrinfo *found;
    const int failure = getaddrinfo(host, service, &hints, &found);
    if (failure != 0) {
        return kl_fail(error, KL_NOT_FOUND, "cannot resolve %s: %s", host, gai_strerror(failure));
    }
    /* Prefers the host's IPv4 address if it has one, as the Kafka listeners do. */
    const struct addrinfo *chosen = found;
    while (chosen->ai_family != AF_INET && chosen->ai_next) {
        chosen = chosen->ai_next;
    }
    *fd = listen_on(chosen);
    const int cause = errno;
    freeaddrinfo(found);
    char endpoint[KL_ENDPOINT_TEXT_SIZE];
    return *fd >= 0 ? KL_OK
                    : kl_fail_errno(error, cause, "cannot listen on %s",
                                    kl_endpoint_format(host, port, endpoint));
}

static void log_bound_address(int fd)
{
    struct sockaddr_storage bound;
    socklen_t size = sizeof(bound);
    if (getsockname(fd, (struct sockaddr *)&bound, &size) == 0) {
        uint16_t port;
        const struct kl_ip ip = kl_ip_from_sockaddr((struct sockaddr *)&bound, &port);
        char host[KL_IP_TEXT_SIZE];
        char endpoint[KL_ENDPOINT_TEXT_SIZE];
        KL_INFO(SERVER, "serving HTTP on %s",
                kl_endpoint_format(kl_ip_format(&ip, host), port, endpoint));
    }
}

enum kl_status kl_http_open(const struct kl_http_options *options, struct kl_http **http,
                            struct kl_error *error)
{
    const struct kl_host_port address = options->node->http;
    int fd = -1;
    enum kl_status status =
        open_socket(*address.host ? address.host : "::", address.port, &fd, error);
    if (status != KL_OK && !*address.host) {
        status = open_socket("0.0.0.0", address.port, &fd, error); /* The host may lack IPv6. */
    }
    if (status != KL_OK) {
        kl_error_prefix(error, "klamm.http.listener");
        return status;
    }
    struct kl_http *opened = KL_NEW(struct kl_http);
    opened->options = *options;
    opened->daemon = MHD_start_daemon(
        MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL, on_request, opened,
        MHD_OPTION_LISTEN_SOCKET, fd, MHD_OPTION_CONNECTION_LIMIT, MAX_CONNECTIONS,
        MHD_OPTION_PER_IP_CONNECTION_LIMIT, MAX_CONNECTIONS_PER_IP, MHD_OPTION_CONNECTION_TIMEOUT,
        IDLE_TIMEOUT_S, MHD_OPTION_END);
    if (!opened->daemon) {
        free(opened);
        return kl_fail(error, KL_IO, "klamm.http.listener: cannot start the HTTP thread");
    }
    log_bound_address(fd);
    *http = opened;
    return KL_OK;
}

void kl_http_close(struct kl_http *http)
{
    if (http) {
        MHD_stop_daemon(http->daemon);
        free(http);
    }
}
