/* Computes the defaults that depend on other settings, for a row's derived_default. Where one of
 * our defaults differs from Kafka's, a file that works in Kafka may set only one of two settings
 * that have to fit together; these functions adjust the default of the other. They run in the
 * order of the table, so each sees the derived defaults of earlier rows.
 * Threads: any. */
#pragma once

#include <stdint.h>

struct kl_config;

int64_t kl_derive_request_max_bytes(const struct kl_config *config);
int64_t kl_derive_replication_factor(const struct kl_config *config);
int64_t kl_derive_heartbeat_interval_ms(const struct kl_config *config);
int64_t kl_derive_session_timeout_ms(const struct kl_config *config);
int64_t kl_derive_internal_replication_factor(const struct kl_config *config);
int64_t kl_derive_remote_metadata_replication_factor(const struct kl_config *config);
int64_t kl_derive_cleaner_threads(const struct kl_config *config);
int64_t kl_derive_recovery_threads(const struct kl_config *config);
