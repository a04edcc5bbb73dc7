/* Tracks how long each registered broker has been fenced or shutting down. The times are not
 * stored, so they start again on a new controller, which can only delay a decision that depends on
 * them. Threads: the control loop. */
#pragma once

#include "klamm/base/vec.h"
#include "klamm/metadata/image.h"

struct kl_absence {
    int32_t broker_id;
    int64_t broker_epoch;
    int64_t since_ms;
};

/* A zeroed struct has no absences. */
struct kl_absences {
    KL_VEC(struct kl_absence) all;
};

void kl_absences_update(struct kl_absences *absences, const struct kl_image *image, int64_t now_ms);

/* Returns 0 for an active broker, and INT64_MAX for one that is not registered. */
int64_t kl_absence_ms(const struct kl_absences *absences, const struct kl_image *image,
                      int32_t broker_id, int64_t now_ms);

void kl_absences_fini(struct kl_absences *absences);
