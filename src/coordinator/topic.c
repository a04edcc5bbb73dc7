/* Creates a coordinator's internal topic, and maps keys to its partitions. */
#include "klamm/cluster/calls.h"
#include "klamm/config/config.h"
#include "klamm/metadata/image.h"
#include "shard_internal.h"

/* How long a client waits for the topic to be created; well below clients' request timeouts. */
#define CREATION_WAIT_TIMEOUT_MS 3000

#define REPLACEMENT_CHARACTER 0xFFFDU

/* Decodes and removes one code point from *rest, which must not be empty. Malformed input is
 * handled as in Java, so that hashes match: the longest valid prefix of a sequence, or an encoded
 * surrogate, becomes one replacement character. */
static uint32_t take_code_point(struct kl_bytes *rest)
{
    const uint8_t lead = rest->data[0];
    size_t length = 1;
    if (lead >= 0xC2 && lead <= 0xF4) {
        length = 2 + (size_t)(lead >= 0xE0) + (size_t)(lead >= 0xF0);
    }
    uint8_t low = lead == 0xE0 ? 0xA0 : 0x80;
    low = lead == 0xF0 ? 0x90 : low;
    uint8_t high = lead == 0xF4 ? 0x8F : 0xBF;
    uint32_t point = lead < 0x80 ? lead : lead & (0x7FU >> length);
    size_t taken = 1;
    while (taken < length && taken < rest->size && rest->data[taken] >= low &&
           rest->data[taken] <= high) {
        point = point << 6U | (rest->data[taken++] & 0x3FU);
        low = 0x80;
        high = 0xBF;
    }
    rest->data += taken;
    rest->size -= taken;
    const bool is_valid =
        lead < 0x80 || (length > 1 && taken == length && (point < 0xD800 || point > 0xDFFF));
    return is_valid ? point : REPLACEMENT_CHARACTER;
}

int32_t kl_coordinator_hash(struct kl_str key, int32_t partition_count)
{
    uint32_t hash = 0;
    for (struct kl_bytes rest = kl_str_bytes(key); rest.size > 0;) {
        uint32_t unit = take_code_point(&rest);
        if (unit >= 0x10000) {
            hash = (31 * hash) + 0xD800 + ((unit - 0x10000) >> 10U);
            unit = 0xDC00 + (unit & 0x3FFU);
        }
        hash = (31 * hash) + unit;
    }
    /* Take the absolute value as Kafka does, which maps INT32_MIN to 0. */
    const uint32_t magnitude = (hash > INT32_MAX ? 0U - hash : hash) & INT32_MAX;
    return (int32_t)(magnitude % (uint32_t)partition_count);
}

const struct kl_topic_image *kl_coordinator_topic(const struct kl_coordinator *coordinator,
                                                  const struct kl_image *image)
{
    const struct kl_topic_image *topic =
        kl_image_topic(image, kl_str_from(coordinator->kind->topic));
    return topic && topic->partitions.count > 0 ? topic : NULL;
}

int32_t kl_coordinator_partition(const struct kl_coordinator *coordinator, struct kl_str key)
{
    const struct kl_topic_image *topic =
        kl_coordinator_topic(coordinator, kl_rcu_read(coordinator->images));
    return topic ? kl_coordinator_hash(key, (int32_t)topic->partitions.count) : -1;
}

/* Lives until the controller responds, which may be after the caller's wait has timed out. */
struct creation {
    struct kl_timer wait_timer;
    void (*on_done)(void *arg);
    void *arg;
};

static void on_wait_timeout(struct kl_timer *timer)
{
    const struct creation *creation = KL_CONTAINER_OF(timer, struct creation, wait_timer);
    creation->on_done(creation->arg);
}

static void on_created(void *arg, int16_t error)
{
    (void)error; /* The cluster module logs a failure, and the caller checks the metadata image. */
    struct creation *creation = arg;
    if (kl_timer_is_active(&creation->wait_timer)) {
        kl_timer_stop(&creation->wait_timer);
        creation->on_done(creation->arg);
    }
    free(creation);
}

/* Returns the configured replication factor. If none is configured, the default is raised to the
 * number of registered brokers, up to KL_SAFE_REPLICATION_FACTOR: the default is low when the
 * quorum has one voter, but such a cluster may still have several brokers. */
static int16_t replication_factor(const struct kl_coordinator *coordinator,
                                  const struct kl_config *config)
{
    const enum kl_setting id = coordinator->kind->replication_factor;
    const struct kl_image *image = kl_rcu_read(coordinator->images);
    const int32_t by_brokers = (int32_t)KL_MIN(image->brokers.count, KL_SAFE_REPLICATION_FACTOR);
    const int32_t factor = kl_config_int(config, id);
    return (int16_t)(kl_config_is_set(config, id) ? factor : KL_MAX(factor, by_brokers));
}

void kl_coordinator_create_topic(struct kl_coordinator *coordinator, void (*on_done)(void *arg),
                                 void *arg)
{
    struct creation *creation = KL_NEW(struct creation);
    creation->on_done = on_done;
    creation->arg = arg;
    kl_timer_init(&creation->wait_timer, kl_loop_current(), on_wait_timeout);
    kl_timer_start(&creation->wait_timer, CREATION_WAIT_TIMEOUT_MS);

    const struct kl_config *config = kl_rcu_read(coordinator->host.configs);
    struct kl_arena arena = { 0 };
    struct kl_topic_creation request = {
        .name = kl_str_from(coordinator->kind->topic),
        .replication_factor = replication_factor(coordinator, config),
        .on_done = on_created,
        .arg = creation,
    };
    coordinator->kind->describe_topic(config, &arena, &request);
    kl_cluster_create_topic(coordinator->host.cluster, &request);
    kl_arena_fini(&arena);
}
