/* Serves the HTTP endpoint with libmicrohttpd: checks each client's TLS and token, and routes its
 * request to a page. */
#include "http/endpoint.h"

#include <microhttpd.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "http/listen.h"
#include "http/pages.h"
#include "http/tls_acceptor.h"
#include "klamm/base/alloc.h"
#include "klamm/security/http_token.h"

/* A connection beyond either limit is closed. The per-IP limit keeps one client from taking every
 * slot and so making another's health checks fail. */
#define MAX_CONNECTIONS 64U
#define MAX_CONNECTIONS_PER_IP 32U
#define IDLE_TIMEOUT_S 10U

/* Defence in depth: if text from a Kafka client were ever inserted into the status page as markup,
 * this policy would keep it from running as script. */
#define CONTENT_POLICY "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'"

struct kl_http {
    struct kl_http_options options;
    struct MHD_Daemon *daemon;
    struct kl_tls_acceptor *tls_acceptor; /* NULL without TLS. */
    pthread_mutex_t page_mutexes[KL_PAGE_COUNT];
    atomic_bool is_closing;
};

struct response {
    unsigned status;
    const char *content_type;
    struct kl_buf body;
};

static struct response plain_response(unsigned status, const char *text)
{
    struct response response = { status, KL_PLAIN_TEXT };
    kl_buf_printf(&response.body, "%s\n", text);
    return response;
}

static struct response not_found(void)
{
    struct response response = plain_response(MHD_HTTP_NOT_FOUND, "There is no such page. Try:\n/");
    for (size_t i = 0; i < KL_PAGE_COUNT; i++) {
        kl_buf_printf(&response.body, "%s\n", kl_pages[i].path);
    }
    return response;
}

static struct response write_page(struct kl_http *http, size_t index,
                                  const struct kl_page_request *request)
{
    const struct kl_page *page = &kl_pages[index];
    struct response response = { .content_type = page->content_type };
    if (page->is_health_check) {
        response.status = page->write(request, &response.body);
        return response;
    }
    pthread_mutex_lock(&http->page_mutexes[index]);
    if (http->is_closing) {
        response = plain_response(MHD_HTTP_SERVICE_UNAVAILABLE, "The node is stopping.");
    } else {
        response.status = page->write(request, &response.body);
    }
    pthread_mutex_unlock(&http->page_mutexes[index]);
    return response;
}

/* The TLS acceptor passes a connection that it decrypts through a socket pair. */
static bool uses_tls(struct MHD_Connection *connection)
{
    int family = AF_UNSPEC;
    socklen_t size = sizeof(family);
    (void)getsockopt(
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd,
        SOL_SOCKET, SO_DOMAIN, &family, &size);
    return family == AF_UNIX;
}

static bool has_token(struct MHD_Connection *connection, const char *token)
{
    const char *header =
        MHD_lookup_connection_value(connection, MHD_HEADER_KIND, MHD_HTTP_HEADER_AUTHORIZATION);
    return kl_http_token_matches(kl_str_from(token), kl_str_from(header));
}

/* A client without TLS is not asked for the token, so that a browser does not send it in clear. */
static struct response route(struct kl_http *http, struct MHD_Connection *connection,
                             const char *path)
{
    const struct kl_node_config *node = http->options.node;
    const bool lacks_tls = node->http_has_tls && !uses_tls(connection);
    const struct kl_page_request request = {
        .options = &http->options,
        .connection = connection,
        .is_trusted = !lacks_tls && (!node->http_token || has_token(connection, node->http_token)),
    };
    for (size_t i = 0; i < KL_PAGE_COUNT; i++) {
        if (strcmp(kl_pages[i].path, path) == 0 &&
            (request.is_trusted || kl_pages[i].is_health_check)) {
            return write_page(http, i, &request);
        }
    }
    if (lacks_tls) {
        return plain_response(MHD_HTTP_FORBIDDEN,
                              "Use https://. Only /healthz and /readyz are served without TLS.");
    }
    if (!request.is_trusted) {
        return plain_response(MHD_HTTP_UNAUTHORIZED,
                              "Send klamm.http.token as a bearer token, or as the password of any "
                              "user.");
    }
    for (const struct kl_asset *asset = kl_assets; asset->path; asset++) {
        if (strcmp(asset->path, path) == 0) {
            struct response response = { MHD_HTTP_OK, asset->content_type };
            kl_buf_append(&response.body, asset->content.data, asset->content.size);
            return response;
        }
    }
    return not_found();
}

/* Consumes the response's body. */
static enum MHD_Result respond(struct MHD_Connection *connection, struct response response)
{
    struct MHD_Response *made = MHD_create_response_from_buffer(
        response.body.size, response.body.data, MHD_RESPMEM_MUST_FREE);
    if (!made) {
        kl_buf_fini(&response.body);
        return MHD_NO;
    }
    MHD_add_response_header(made, MHD_HTTP_HEADER_CONTENT_TYPE, response.content_type);
    MHD_add_response_header(made, MHD_HTTP_HEADER_CACHE_CONTROL, "no-store");
    MHD_add_response_header(made, MHD_HTTP_HEADER_ALLOW, "GET, HEAD");
    MHD_add_response_header(made, "X-Content-Type-Options", "nosniff");
    MHD_add_response_header(made, "Content-Security-Policy", CONTENT_POLICY);
    if (response.status == MHD_HTTP_UNAUTHORIZED) {
        MHD_add_response_header(made, MHD_HTTP_HEADER_WWW_AUTHENTICATE, "Basic realm=\"Klamm\"");
    }
    const enum MHD_Result result = MHD_queue_response(connection, response.status, made);
    MHD_destroy_response(made);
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
        return respond(connection, plain_response(MHD_HTTP_METHOD_NOT_ALLOWED,
                                                  "Only GET and HEAD are served."));
    }
    if (!*state || *upload_size > 0) {
        *state = http;
        *upload_size = 0;
        return MHD_YES;
    }
    return respond(connection, route(http, connection, path));
}

/* libmicrohttpd closes a socket that it refuses. */
static void on_accepted(void *daemon, int fd, const struct sockaddr *peer, socklen_t size)
{
    (void)MHD_add_connection(daemon, fd, peer, size);
}

/* Consumes fd. */
static enum kl_status start(struct kl_http *http, int fd, struct kl_error *error)
{
    const bool has_tls = http->options.node->http_has_tls;
    struct MHD_OptionItem options[] = {
        { MHD_OPTION_CONNECTION_LIMIT, MAX_CONNECTIONS },
        { MHD_OPTION_PER_IP_CONNECTION_LIMIT, MAX_CONNECTIONS_PER_IP },
        { MHD_OPTION_CONNECTION_TIMEOUT, IDLE_TIMEOUT_S },
        { has_tls ? MHD_OPTION_END : MHD_OPTION_LISTEN_SOCKET, fd },
        { MHD_OPTION_END },
    };
    const unsigned flags = MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_THREAD_PER_CONNECTION |
                           MHD_USE_ITC | (has_tls ? MHD_USE_NO_LISTEN_SOCKET : 0);
    http->daemon = MHD_start_daemon(flags, 0, NULL, NULL, on_request, http, MHD_OPTION_ARRAY,
                                    options, MHD_OPTION_END);
    if (!http->daemon) {
        if (has_tls) {
            close(fd);
        }
        return kl_fail(error, KL_IO, "cannot start the HTTP thread");
    }
    return has_tls ? kl_tls_acceptor_open(fd, on_accepted, http->daemon, &http->tls_acceptor, error)
                   : KL_OK;
}

enum kl_status kl_http_open(const struct kl_http_options *options, struct kl_http **http,
                            struct kl_error *error)
{
    struct kl_http *opened = KL_NEW(struct kl_http);
    opened->options = *options;
    for (size_t i = 0; i < KL_PAGE_COUNT; i++) {
        pthread_mutex_init(&opened->page_mutexes[i], NULL);
    }
    int fd = -1;
    enum kl_status status = kl_http_listen(options->node, &fd, error);
    if (status == KL_OK) {
        status = start(opened, fd, error);
    }
    if (status != KL_OK) {
        kl_error_prefix(error, "klamm.http.listener");
        kl_http_close(opened);
        return status;
    }
    *http = opened;
    return KL_OK;
}

void kl_http_close(struct kl_http *http)
{
    if (!http) {
        return;
    }
    http->is_closing = true;
    kl_tls_acceptor_close(http->tls_acceptor);
    if (http->daemon) {
        MHD_stop_daemon(http->daemon);
    }
    for (size_t i = 0; i < KL_PAGE_COUNT; i++) {
        pthread_mutex_destroy(&http->page_mutexes[i]);
    }
    free(http);
}
