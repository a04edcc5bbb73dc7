/* Registers the broker with the controller and sends its heartbeats, which also ask for
 * unfencing and for controlled shutdown (KIP-631).
 * Threads: the control loop; any for new and free. */
#pragma once

#include "controller/channel.h"
#include "controller/discovery.h"
#include "metadata/metadata_publisher.h"

struct kl_broker_lifecycle;

struct kl_broker_lifecycle_options {
    const struct kl_locator *locator;
    struct kl_discovery *discovery;
    const struct kl_metadata_publisher *publisher;
    struct kl_channel *channel;
    /* The controller has given the broker a new epoch. */
    void (*on_registered)(void *arg, int64_t broker_epoch);
    /* A heartbeat has succeeded. report_id is its response's klamm_load_report_id. */
    void (*on_heartbeat)(void *arg, int64_t report_id);
    void *arg;
};

struct kl_broker_lifecycle *
kl_broker_lifecycle_new(struct kl_cluster_context *context,
                        const struct kl_broker_lifecycle_options *options);
/* Starts registering. Call when the published image is current; later calls do nothing. */
void kl_broker_lifecycle_begin(struct kl_broker_lifecycle *lifecycle);
/* Call after each image is published. */
void kl_broker_lifecycle_on_image(struct kl_broker_lifecycle *lifecycle);
void kl_broker_lifecycle_stop(struct kl_broker_lifecycle *lifecycle);
void kl_broker_lifecycle_free(struct kl_broker_lifecycle *lifecycle);

/* Each of these implements the kl_cluster function of the same name, on the same threads. */
void kl_broker_lifecycle_unfence(struct kl_broker_lifecycle *lifecycle);
bool kl_broker_lifecycle_shut_down(struct kl_broker_lifecycle *lifecycle, int64_t timeout_ms);
void kl_broker_lifecycle_report_failed_dir(struct kl_broker_lifecycle *lifecycle,
                                           struct kl_uuid directory_id);
int64_t kl_broker_lifecycle_broker_epoch(const struct kl_broker_lifecycle *lifecycle);
int64_t kl_broker_lifecycle_silence_ms(const struct kl_broker_lifecycle *lifecycle);
bool kl_broker_lifecycle_may_be_fenced(const struct kl_broker_lifecycle *lifecycle);
