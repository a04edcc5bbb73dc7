/* Checks the token that an HTTP client presents.
 * Threads: any. */
#pragma once

#include "klamm/base/slice.h"

/* Whether the value of an Authorization header carries token: as a bearer token (RFC 6750), or as
 * the password of any user (RFC 7617), which is what a browser can send. The comparison takes
 * constant time. authorization may be null. */
bool kl_http_token_matches(struct kl_str token, struct kl_str authorization);
