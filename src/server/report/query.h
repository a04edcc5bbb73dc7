/* What a viewer of the status page has searched for and opened, and the bounds on the answer.
 * Threads: immutable. */
#pragma once

#include "klamm/base/slice.h"

/* The most topics that one broker reports on. */
#define KL_REPORT_MAX_TOPICS 2000

/* The most rows in a list of topics, and the most groups that one broker reports on. */
#define KL_REPORT_MAX_ROWS 200

/* The most partitions, offsets or members that are listed for one topic or group. */
#define KL_REPORT_MAX_DETAILS 500

struct kl_status_query {
    struct kl_str topic_search;
    struct kl_str group_search;
    struct kl_str topic; /* Null if none is open. */
    struct kl_str group;
};

/* Whether name contains search, ignoring the case of ASCII letters. */
bool kl_name_matches(struct kl_str name, struct kl_str search);
