/* Runs libcurl transfers on an event loop, and keeps their connections for later ones.
 * Threads: the loop's own. */
#pragma once

#include <curl/curl.h>

#include "klamm/base/loop.h"

struct kl_http_multi;

/* on_done gets the arg of a transfer that has ended and been removed. Threads: any. */
struct kl_http_multi *kl_http_multi_new(struct kl_loop *loop, size_t kept_connections,
                                        void (*on_done)(void *arg, CURLcode code));

/* No transfer may be running. */
void kl_http_multi_free(struct kl_http_multi *multi);

/* The caller still owns curl. */
void kl_http_multi_add(struct kl_http_multi *multi, CURL *curl, void *arg);

/* Ends a running transfer without calling on_done. */
void kl_http_multi_remove(struct kl_http_multi *multi, CURL *curl);
