/* The pages of the HTTP endpoint, by path.
 * Threads: any but a loop or a worker. */
#pragma once

#include "http/endpoint.h"
#include "klamm/base/buf.h"

#define KL_PLAIN_TEXT "text/plain; charset=utf-8"

struct MHD_Connection;

struct kl_page_request {
    const struct kl_http_options *options;
    struct MHD_Connection *connection;
    bool is_trusted; /* The client has passed the checks of TLS and the token. */
};

struct kl_page {
    const char *path;
    const char *content_type;
    /* Returns the HTTP status. */
    unsigned (*write)(const struct kl_page_request *request, struct kl_buf *body);
    /* A health check is served to anybody. The cost of any other page grows with the cluster, so
     * only one request for it may run at a time. */
    bool is_health_check;
};

#define KL_PAGE_COUNT 6
extern const struct kl_page kl_pages[KL_PAGE_COUNT];

/* One of the status page's files, from src/server/status, which the build embeds. */
struct kl_asset {
    const char *path;
    const char *content_type;
    struct kl_bytes content;
};

/* Ends with an entry whose path is NULL. */
extern const struct kl_asset kl_assets[];
