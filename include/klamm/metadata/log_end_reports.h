/* Constants that brokers and the controller share for ReportLogEnds, Klamm's API for unclean
 * recovery.
 * Threads: any. */
#pragma once

#include "klamm/metadata/image.h"

/* Listed in the registration of a broker that sends ReportLogEnds. Never enabled as a feature. */
#define KL_FEATURE_LOG_END_REPORTS KL_STR("klamm.log.end.reports")

/* The most leader epochs that one partition's report lists. */
#define KL_MAX_REPORTED_EPOCHS 16

/* broker may be NULL. */
static inline bool kl_broker_reports_log_ends(const struct kl_node_image *broker)
{
    return broker && kl_node_image_feature(broker, KL_FEATURE_LOG_END_REPORTS).max_level > 0;
}
