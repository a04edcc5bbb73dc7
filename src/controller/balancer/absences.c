/* Notes when each broker was first seen fenced or shutting down. */
#include "balancer/absences.h"

/* A broker that has registered again is starting, so its absence begins anew. */
static int64_t since_ms(const struct kl_absences *absences, const struct kl_node_image *broker,
                        int64_t now_ms)
{
    KL_EACH(absence, absences->all) {
        if (absence->broker_id == broker->id && absence->broker_epoch == broker->epoch) {
            return absence->since_ms;
        }
    }
    return now_ms;
}

void kl_absences_update(struct kl_absences *absences, const struct kl_image *image, int64_t now_ms)
{
    struct kl_absences next = { 0 };
    KL_TREE_EACH(struct kl_node_image, broker, &image->brokers) {
        if (!kl_broker_is_active(broker)) {
            KL_VEC_PUSH(&next.all, (struct kl_absence){ broker->id, broker->epoch,
                                                        since_ms(absences, broker, now_ms) });
        }
    }
    kl_absences_fini(absences);
    *absences = next;
}

int64_t kl_absence_ms(const struct kl_absences *absences, const struct kl_image *image,
                      int32_t broker_id, int64_t now_ms)
{
    const struct kl_node_image *broker = kl_image_broker(image, broker_id);
    if (!broker) {
        return INT64_MAX;
    }
    return kl_broker_is_active(broker) ? 0 : now_ms - since_ms(absences, broker, now_ms);
}

void kl_absences_fini(struct kl_absences *absences)
{
    KL_VEC_FINI(&absences->all);
}
