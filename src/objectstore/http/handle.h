/* Creates libcurl handles with the options that all of the store's requests share.
 * Threads: any. */
#pragma once

#include <curl/curl.h>

#include "klamm/base/buf.h"

/* Must precede any other use of libcurl. */
void kl_http_init(void);

/* The handle follows no redirect, and honours https_proxy, no_proxy and AWS_CA_BUNDLE. */
CURL *kl_http_handle_new(const char *url);

/* Appends text with percent-encoding, as SigV4 requires. The second keeps slashes. */
void kl_http_escape(struct kl_buf *out, struct kl_str text);
void kl_http_escape_path(struct kl_buf *out, struct kl_str path);

void kl_http_add_header(struct curl_slist **headers, const char *format, ...) KL_PRINTF(2, 3);

/* The value of an environment variable, or NULL if it is unset or empty. */
const char *kl_nonempty_variable(const char *name);
