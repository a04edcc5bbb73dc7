/* Fakes of the functions that the coordinator runtime calls in other areas, linked instead of the
 * real ones. */
#include "fakes.h"
#include "klamm/replica/replica_manager.h"

struct kl_rcu_pointer *kl_cluster_images(const struct kl_cluster *cluster)
{
    (void)cluster;
    return fakes.images;
}

void kl_cluster_subscribe(struct kl_cluster *cluster, struct kl_cluster_subscriber *subscriber)
{
    (void)cluster;
    fakes.subscriber = subscriber;
}

void kl_cluster_unsubscribe(struct kl_cluster_subscriber *subscriber)
{
    (void)subscriber;
    fakes.subscriber = NULL;
}

void kl_cluster_create_topic(struct kl_cluster *cluster, const struct kl_topic_creation *creation)
{
    (void)cluster;
    ck_abort_msg("%s exists already", creation->name.data);
}

void kl_replica_manager_subscribe(struct kl_replica_manager *replicas, struct kl_str topic,
                                  void (*on_hosted)(void *arg, struct kl_partition *partition),
                                  void *arg)
{
    (void)replicas;
    ck_assert_text(topic, TOPIC);
    fakes.on_hosted = on_hosted;
    fakes.hosted_arg = arg;
}

struct kl_partition *kl_replica_manager_find(struct kl_replica_manager *replicas,
                                             struct kl_str topic, int32_t index,
                                             enum kl_wire_error *error)
{
    (void)replicas;
    (void)error;
    return kl_str_is(topic, TOPIC) && index == 0 && fixture.partition.role != KL_ROLE_REMOVED
               ? HANDLE
               : NULL;
}

void kl_partition_retain(struct kl_partition *partition)
{
    (void)partition;
    fakes.references++;
}

void kl_partition_release(struct kl_partition *partition)
{
    (void)partition;
    fakes.references--;
}

struct kl_uuid kl_partition_topic_id(const struct kl_partition *partition)
{
    (void)partition;
    return TOPIC_ID;
}

int32_t kl_partition_index(const struct kl_partition *partition)
{
    (void)partition;
    return 0;
}

struct kl_partition_state kl_partition_state(struct kl_partition *partition)
{
    (void)partition;
    return fixture.partition;
}

int64_t kl_partition_confirm_leadership(struct kl_partition *partition, int64_t wanted_ns)
{
    (void)partition;
    (void)wanted_ns;
    return fixture.confirmed_ns;
}

struct kl_partition_watch *
kl_partition_watch_open(struct kl_partition *partition, unsigned interest,
                        void (*on_event)(void *arg, const struct kl_partition_event *event),
                        void *arg)
{
    (void)partition;
    ck_assert(interest & KL_CHANGE_COMMITTED);
    fakes.on_event = on_event;
    fakes.event_arg = arg;
    return HANDLE;
}

void kl_partition_watch_close(struct kl_partition_watch *watch)
{
    (void)watch;
    fakes.on_event = NULL;
}

void kl_partition_write(struct kl_partition *partition, const struct kl_partition_write *write,
                        void (*on_done)(void *arg, const struct kl_write_result *result), void *arg)
{
    (void)partition;
    ck_assert_int_eq(write->leader_epoch, fixture.partition.leader_epoch);
    struct kl_write_result result = { KL_WIRE_OFFSET_OUT_OF_RANGE, -1, -1 };
    if (write->expected_offset == fakes.offsets[fixture.batch_count]) {
        fakes_append(write->batch);
        result = (struct kl_write_result){ KL_WIRE_NONE, write->expected_offset,
                                           fakes.offsets[fixture.batch_count] };
    }
    KL_VEC_PUSH(&fakes.writes, (struct write){ on_done, arg, result });
}

struct read {
    void (*on_read)(void *arg, const struct kl_partition_batches *result);
    void *arg;
    struct kl_partition_batches result;
};

static void deliver(void *arg)
{
    struct read *read = arg;
    read->on_read(read->arg, &read->result);
    kl_bytes_free(read->result.batches);
    free(read);
}

/* Returns at most one batch per read. */
void kl_partition_read(struct kl_partition *partition, int64_t offset, int64_t end_offset,
                       size_t max_bytes,
                       void (*on_read)(void *arg, const struct kl_partition_batches *result),
                       void *arg)
{
    (void)partition;
    (void)max_bytes;
    ck_assert_int_lt(offset, KL_MIN(end_offset, fixture.partition.log_end_offset));
    size_t index = 0;
    while (fakes.offsets[index + 1] <= offset) {
        index++;
    }
    struct read *read = KL_NEW(struct read);
    *read = (struct read){ .on_read = on_read, .arg = arg };
    read->result.batches = kl_bytes_dup(kl_buf_bytes(&fakes.batches[index]));
    read->result.next_offset = fakes.offsets[index + 1];
    fixture.records_read += fakes.offsets[index + 1] - fakes.offsets[index];
    kl_loop_call(fakes.loop, deliver, read);
}

struct kl_log *kl_partition_log(struct kl_partition *partition, struct kl_partition_access access,
                                enum kl_wire_error *error)
{
    (void)partition;
    (void)error;
    ck_assert_int_eq(access.leader_epoch, fixture.partition.leader_epoch);
    return HANDLE;
}

bool kl_log_find_producer(struct kl_log *log, int64_t producer_id, struct kl_producer_info *info)
{
    (void)log;
    (void)producer_id;
    (void)info;
    return false;
}

enum kl_wire_error kl_log_check_marker(struct kl_log *log, const struct kl_marker *marker,
                                       int8_t transaction_version)
{
    (void)log;
    (void)marker;
    (void)transaction_version;
    return fixture.marker_refusal;
}

enum kl_wire_error kl_log_begin_verification(struct kl_log *log,
                                             const struct kl_verification *verification,
                                             uint64_t *guard)
{
    (void)log;
    (void)verification;
    *guard = 0;
    return KL_WIRE_NONE;
}
