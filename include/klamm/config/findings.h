/* Collects what the checks of a node's settings find, so that an operator sees every problem at
 * once. A blocker stops the start, and a warning does not.
 * Threads: owner only. */
#pragma once

#include <stdbool.h>

#include "klamm/base/status.h"
#include "klamm/base/vec.h"

struct kl_finding {
    enum kl_status status; /* KL_OK for a warning. */
    struct kl_error error;
};

/* A zeroed struct is empty. */
struct kl_findings {
    KL_VEC(struct kl_finding) list;
    size_t blocker_count;
};

void kl_findings_fini(struct kl_findings *findings);

bool kl_findings_has(const struct kl_findings *findings, const char *message);

/* These two ignore a message that is already in the list. */
void kl_findings_block(struct kl_findings *findings, enum kl_status status, const char *format, ...)
    KL_PRINTF(3, 4);
void kl_findings_warn(struct kl_findings *findings, const char *format, ...) KL_PRINTF(2, 3);

/* Adds error as a blocker unless status is KL_OK. Returns whether status is KL_OK. */
bool kl_findings_record(struct kl_findings *findings, enum kl_status status,
                        const struct kl_error *error);

/* Frees the findings. Returns the first blocker's status and message, or KL_OK. */
KL_MUST_USE enum kl_status kl_findings_finish(struct kl_findings *findings, struct kl_error *error);
