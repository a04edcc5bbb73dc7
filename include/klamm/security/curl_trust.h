/* Gives libcurl the certificates of a listener's trust store.
 * Threads: any that may block. */
#pragma once

#include <curl/curl.h>

#include "klamm/base/status.h"

struct kl_config;

/* Makes curl trust only the listener's trust store. Without one, it keeps the system's roots. */
KL_MUST_USE enum kl_status kl_curl_use_trust_store(CURL *curl, const struct kl_config *config,
                                                   const char *listener, struct kl_error *error);
