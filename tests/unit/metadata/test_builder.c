/* Tests replaying metadata records into images, and writing images as snapshots. */
#include "klamm/metadata/builder.h"
#include "klamm/metadata/features.h"
#include "klamm/metadata/records.h"
#include "unit.h"

#define ID(n) ((struct kl_uuid){ { 7, [15] = (n) } })
#define IDS(...)                                      \
    kl_i32_array_of((const int32_t[]){ __VA_ARGS__ }, \
                    sizeof((int32_t[]){ __VA_ARGS__ }) / sizeof(int32_t))
#define TRY(type, ...) \
    try_record(&kl_##type##_record_schema, &(struct kl_##type##_record){ __VA_ARGS__ })
#define APPLY(type, ...) ck_assert_ok(TRY(type, __VA_ARGS__))

static struct kl_image_builder *builder;
static int16_t metadata_version;
static int64_t last_offset;
static struct kl_error error;

/* Every record that was accepted, for tests that corrupt them. */
static KL_VEC(struct kl_buf) accepted;

static enum kl_status try_record(const struct kl_schema *schema, const void *record)
{
    struct kl_buf encoded = { 0 };
    ck_assert(kl_metadata_record_encode(&encoded, schema, metadata_version, record));
    const enum kl_status status = kl_image_builder_apply(builder, kl_buf_bytes(&encoded), &error);
    if (status == KL_OK) {
        last_offset++;
        KL_VEC_PUSH(&accepted, encoded);
    } else {
        kl_buf_fini(&encoded);
    }
    return status;
}

static const struct kl_image *image(void)
{
    kl_image_builder_end_batch(builder, last_offset, 1, 0);
    return kl_image_builder_image(builder);
}

static void add_topic(const char *name, struct kl_uuid id, int32_t partition_count)
{
    APPLY(topic, kl_str_from(name), id);
    for (int32_t i = 0; i < partition_count; i++) {
        APPLY(partition, .partition_id = i, .topic_id = id, .replicas = IDS(1, 2, 3),
              .isr = IDS(1, 2, 3), .leader = 1);
    }
}

static struct kl_partition_change_record change_of(struct kl_uuid topic_id, int32_t index)
{
    struct kl_partition_change_record change = kl_partition_change_record_defaults;
    change.topic_id = topic_id;
    change.partition_id = index;
    return change;
}

static enum kl_status try_change(const struct kl_partition_change_record *change)
{
    return try_record(&kl_partition_change_record_schema, change);
}

static const struct kl_partition_image *partition(const char *topic, int32_t index)
{
    return kl_topic_image_partition(kl_image_topic(image(), kl_str_from(topic)), index);
}

static void set_up(void)
{
    builder = kl_image_builder_new(NULL);
    metadata_version = KL_METADATA_DEFAULT;
    last_offset = -1;
    APPLY(feature_level, KL_FEATURE_METADATA, metadata_version);
}

static void tear_down(void)
{
    kl_image_builder_free(builder);
    KL_EACH(record, accepted) {
        kl_buf_fini(record);
    }
    KL_VEC_FINI(&accepted);
}

START_TEST(a_change_raises_the_leader_epoch_only_if_it_names_a_leader)
{
    add_topic("t", ID(1), 1);
    struct kl_partition_change_record change = change_of(ID(1), 0);
    change.isr = IDS(1, 2);
    ck_assert_ok(try_change(&change));
    ck_assert_int_eq(partition("t", 0)->leader_epoch, 0);
    ck_assert_int_eq(partition("t", 0)->partition_epoch, 1);

    change = change_of(ID(1), 0);
    change.leader = 1;
    ck_assert_ok(try_change(&change));
    ck_assert_int_eq(partition("t", 0)->leader_epoch, 1);
    ck_assert_int_eq(partition("t", 0)->partition_epoch, 2);
    ck_assert(kl_broker_ids_equal(partition("t", 0)->isr, kl_broker_ids_of(IDS(1, 2))));
}
END_TEST

START_TEST(removing_a_topic_takes_its_configs_and_its_counts_along)
{
    add_topic("t", ID(1), 3);
    add_topic("u", ID(2), 2);
    APPLY(config, KL_IMAGE_TOPIC_CONFIG, KL_STR("t"), KL_STR("retention.ms"), KL_STR("5"));
    struct kl_partition_change_record change = change_of(ID(1), 1);
    change.leader = KL_NO_LEADER;
    change.removing_replicas = IDS(3);
    ck_assert_ok(try_change(&change));
    const struct kl_image *before = kl_image_retain(image());
    ck_assert_mem_eq(&before->partition_counts, (&(struct kl_partition_counts){ 5, 1, 1, 1 }),
                     sizeof(struct kl_partition_counts));

    APPLY(remove_topic, ID(1));
    ck_assert_mem_eq(&image()->partition_counts, &(struct kl_partition_counts){ 2 },
                     sizeof(struct kl_partition_counts));
    ck_assert_ptr_null(kl_image_topic(image(), KL_STR("t")));
    ck_assert_ptr_null(kl_image_topic_by_id(image(), ID(1)));
    ck_assert_uint_eq(image()->configs.count, 0);
    ck_assert_text(kl_config_image_get(kl_image_config(before, KL_IMAGE_TOPIC_CONFIG, KL_STR("t")),
                                       KL_STR("retention.ms")),
                   "5");
    kl_image_release(before);
}
END_TEST

static void note_partition(void *arg, const void *before, const void *after)
{
    const struct kl_partition_image *either = before ? before : after;
    kl_buf_printf(arg, "%d ", either->index);
}

static void note_topic(void *arg, const void *before, const void *after)
{
    const struct kl_topic_image *old = before;
    const struct kl_topic_image *new = after;
    if (old && new) {
        kl_buf_printf(arg, "%s:", new->name.data);
        kl_tree_diff(&old->partitions, &new->partitions, note_partition, arg);
    } else {
        kl_buf_printf(arg, "%s%s ", old ? "-" : "+", (old ? old : new)->name.data);
    }
}

START_TEST(successive_images_differ_only_in_what_changed)
{
    add_topic("again", ID(9), 1);
    add_topic("large", ID(2), 500);
    add_topic("quiet", ID(3), 2);
    const struct kl_image *before = kl_image_retain(image());

    APPLY(remove_topic, ID(9));
    add_topic("again", ID(1), 1);
    struct kl_partition_change_record change = change_of(ID(2), 321);
    change.leader = 2;
    ck_assert_ok(try_change(&change));

    struct kl_buf changes = { 0 };
    kl_tree_diff(&before->topics_by_id, &image()->topics_by_id, note_topic, &changes);
    ck_assert_text(kl_buf_str(&changes), "+again large:321 -again ");
    ck_assert(kl_tree_same(&before->features, &image()->features));
    ck_assert(kl_image_topic(before, KL_STR("quiet")) == kl_image_topic(image(), KL_STR("quiet")));
    kl_buf_fini(&changes);
    kl_image_release(before);
}
END_TEST

START_TEST(a_transaction_becomes_visible_atomically)
{
    const int64_t start = image()->offset;
    APPLY(begin_transaction, KL_STR_NULL);
    add_topic("kept", ID(1), 1);
    ck_assert_uint_eq(image()->topics.count, 0);
    ck_assert_int_eq(image()->offset, start);
    ck_assert(kl_image_builder_in_transaction(builder));
    ck_assert_int_eq(TRY(begin_transaction, KL_STR_NULL), KL_INVALID);
    APPLY(end_transaction, 0);
    ck_assert_uint_eq(image()->topics.count, 1);

    add_topic("earlier", ID(2), 1);
    APPLY(begin_transaction, KL_STR_NULL);
    add_topic("dropped", ID(3), 1);
    APPLY(remove_topic, ID(1));
    APPLY(abort_transaction, KL_STR("a new controller"));
    ck_assert_ptr_nonnull(kl_image_topic(image(), KL_STR("kept")));
    ck_assert_ptr_nonnull(kl_image_topic(image(), KL_STR("earlier")));
    ck_assert_uint_eq(image()->partition_counts.total, 2);
    ck_assert_int_eq(image()->offset, last_offset);
    ck_assert_int_eq(TRY(end_transaction, 0), KL_INVALID);
}
END_TEST

START_TEST(a_record_that_does_not_fit_is_refused_and_changes_nothing)
{
    add_topic("t", ID(1), 1);
    APPLY(register_broker, .broker_id = 1, .broker_epoch = 5);
    APPLY(producer_ids, .next_producer_id = 2000);
    const struct kl_image *before = kl_image_retain(image());

    ck_assert_int_eq(TRY(topic, KL_STR("t"), ID(2)), KL_INVALID);
    ck_assert_int_eq(TRY(topic, KL_STR("u"), ID(1)), KL_INVALID);
    ck_assert_int_eq(TRY(topic, KL_STR("../u"), ID(2)), KL_INVALID);
    ck_assert_int_eq(TRY(remove_topic, ID(2)), KL_INVALID);
    ck_assert_int_eq(TRY(partition, .topic_id = ID(2), .replicas = IDS(0)), KL_INVALID);
    ck_assert_int_eq(TRY(partition, .topic_id = ID(1)), KL_INVALID);
    ck_assert_int_eq(TRY(partition, .topic_id = ID(1), .replicas = IDS(1), .leader = 2),
                     KL_INVALID);
    ck_assert_str_eq(error.message,
                     "PartitionRecord: t-0 would have a leader that is not a replica");
    const struct kl_partition_change_record change = change_of(ID(1), 1);
    ck_assert_int_eq(try_change(&change), KL_INVALID);
    ck_assert_int_eq(TRY(fence_broker, 1, 4), KL_INVALID);
    ck_assert_int_eq(TRY(unregister_broker, 2, 5), KL_INVALID);
    ck_assert_int_eq(TRY(producer_ids, .next_producer_id = 1000), KL_INVALID);
    ck_assert_int_eq(TRY(feature_level, KL_FEATURE_METADATA, KL_METADATA_MAX + 1), KL_UNSUPPORTED);
    ck_assert_int_eq(kl_image_builder_apply(builder, kl_str_bytes(KL_STR("\1\177\0\0")), &error),
                     KL_UNSUPPORTED);
    ck_assert_str_eq(error.message, "metadata record type 127, version 0, is unknown");

    ck_assert(kl_tree_same(&before->topics, &image()->topics));
    ck_assert(kl_tree_same(&before->brokers, &image()->brokers));
    ck_assert_int_eq(image()->next_producer_id, 2000);
    ck_assert_int_eq(image()->metadata_version, KL_METADATA_DEFAULT);
    kl_image_release(before);
}
END_TEST

START_TEST(records_are_written_at_the_version_that_the_cluster_has_reached)
{
    static const struct {
        int16_t metadata_version;
        uint8_t broker, partition;
    } expected[] = { { 7, 1, 0 }, { 16, 2, 0 }, { 17, 3, 1 }, { 22, 3, 1 }, { 23, 3, 2 } };
    for (size_t i = 0; i < KL_COUNT_OF(expected); i++) {
        metadata_version = expected[i].metadata_version;
        APPLY(register_broker, .broker_id = 1);
        ck_assert_mem_eq(accepted.items[accepted.count - 1].data,
                         ((uint8_t[]){ 1, 0, expected[i].broker }), 3);
        add_topic("t", ID(1), 1);
        ck_assert_mem_eq(accepted.items[accepted.count - 1].data,
                         ((uint8_t[]){ 1, 3, expected[i].partition }), 3);
        ck_assert_uint_eq(partition("t", 0)->directories.count, 3);
        APPLY(remove_topic, ID(1));
    }
}
END_TEST

static void add_one_of_everything(void)
{
    struct kl_register_broker_record_endpoint endpoint = { KL_STR("A"), KL_STR("host"), 9092, 1 };
    struct kl_register_broker_record_feature feature = { KL_FEATURE_METADATA, 7, 29 };
    struct kl_uuid directories[] = { ID(200), ID(201) };
    APPLY(feature_level, KL_FEATURE_ELR, 1);
    APPLY(register_broker, .broker_id = 1, .broker_epoch = 5, .rack = KL_STR("east"),
          .fenced = true, .end_points = { &endpoint, 1 }, .features = { &feature, 1 },
          .log_dirs = { directories, 2 });
    APPLY(unfence_broker, 1, 5);
    APPLY(broker_registration_change, 1, 5, .in_controlled_shutdown = KL_FLAG_SET,
          .log_dirs = { directories, 1 });
    APPLY(register_controller, .controller_id = 9, .incarnation_id = ID(9));
    add_topic("t", ID(1), 2);
    struct kl_partition_change_record change = change_of(ID(1), 1);
    change.isr = IDS(1);
    change.eligible_leader_replicas = IDS(2, 3);
    ck_assert_ok(try_change(&change));
    APPLY(config, KL_IMAGE_BROKER_CONFIG, KL_STR(""), KL_STR("a"), KL_STR(""));
    APPLY(config, KL_IMAGE_BROKER_CONFIG, KL_STR("1"), KL_STR("a"), KL_STR("b"));
    struct kl_client_quota_record_entity entity[] = { { KL_STR("client-id"), KL_STR_NULL },
                                                      { KL_STR("user"), KL_STR("") } };
    APPLY(client_quota, { entity, 2 }, KL_STR("producer_byte_rate"), 1.5);
    APPLY(producer_ids, 1, 5, 3000);
    APPLY(access_control_entry, ID(4), 2, KL_STR("t"), 3, KL_STR("User:a"), KL_STR("*"), 4, 3);
    APPLY(user_scram_credential, KL_STR("a"), 2, kl_str_bytes(KL_STR("salt")), KL_BYTES_EMPTY,
          kl_str_bytes(KL_STR("key")), 4096);
    APPLY(delegation_token, .owner = KL_STR("User:a"), .token_id = KL_STR("token"));
    APPLY(noop, 0);
}

static enum kl_status apply_to(void *arg, struct kl_bytes record)
{
    return kl_image_builder_apply(arg, record, NULL);
}

START_TEST(a_snapshot_holds_everything)
{
    add_one_of_everything();
    struct kl_image_builder *reader = kl_image_builder_new(NULL);
    ck_assert_ok(kl_image_write(image(), apply_to, reader));
    kl_image_builder_free(builder);
    builder = reader;
    const struct kl_image *loaded = kl_image_retain(image());

    ck_assert_int_eq(loaded->metadata_version, KL_METADATA_DEFAULT);
    ck_assert_int_eq(kl_image_feature_level(loaded, KL_FEATURE_ELR), 1);
    const struct kl_node_image *broker = kl_image_broker(loaded, 1);
    ck_assert(!broker->fenced && broker->in_controlled_shutdown && broker->epoch == 5);
    ck_assert_str_eq(broker->rack.data, "east");
    ck_assert_str_eq(kl_node_image_endpoint(broker, KL_STR("A"))->host.data, "host");
    ck_assert_int_eq(kl_node_image_feature(broker, KL_FEATURE_METADATA).max_level, 29);
    ck_assert(kl_broker_has_online_directory(broker, ID(200)) &&
              !kl_broker_has_online_directory(broker, ID(201)));
    ck_assert(kl_uuid_equal(kl_image_controller(loaded, 9)->incarnation_id, ID(9)));
    ck_assert(kl_broker_ids_equal(partition("t", 1)->elr, kl_broker_ids_of(IDS(2, 3))));
    ck_assert_int_eq(partition("t", 1)->partition_epoch, 1);
    ck_assert_ptr_nonnull(
        kl_config_image_get(kl_image_broker_config(loaded, -1), KL_STR("a")).data);
    ck_assert_text(kl_config_image_get(kl_image_broker_config(loaded, 1), KL_STR("a")), "b");

    struct kl_quota_entity entity = { .parts = { { true, KL_STR("") }, { true, KL_STR_NULL } } };
    double rate = 0;
    ck_assert(
        kl_quota_image_get(kl_image_quota(loaded, &entity), KL_STR("producer_byte_rate"), &rate));
    ck_assert_double_eq(rate, 1.5);
    entity.parts[KL_QUOTA_USER].name = KL_STR_NULL;
    ck_assert_ptr_null(kl_image_quota(loaded, &entity));

    ck_assert_int_eq(loaded->next_producer_id, 3000);
    ck_assert_text(kl_image_acl(loaded, ID(4))->principal, "User:a");
    ck_assert_text(kl_bytes_str(kl_image_scram(loaded, KL_STR("a"), 2)->server_key), "key");
    ck_assert_uint_eq(loaded->delegation_tokens.count, 1);
    kl_image_release(loaded);
}
END_TEST

START_TEST(everything_can_be_removed_again)
{
    add_one_of_everything();
    APPLY(clear_elr, KL_STR(""));
    ck_assert_uint_eq(partition("t", 1)->elr.count, 0);
    ck_assert_int_eq(partition("t", 1)->partition_epoch, 2);
    ck_assert_int_eq(partition("t", 0)->partition_epoch, 0);

    struct kl_client_quota_record_entity entity[] = { { KL_STR("user"), KL_STR("") },
                                                      { KL_STR("client-id"), KL_STR_NULL } };
    APPLY(client_quota, { entity, 2 }, KL_STR("producer_byte_rate"), .remove = true);
    APPLY(config, KL_IMAGE_BROKER_CONFIG, KL_STR(""), KL_STR("a"), KL_STR_NULL);
    APPLY(config, KL_IMAGE_BROKER_CONFIG, KL_STR("1"), KL_STR("a"), KL_STR_NULL);
    APPLY(feature_level, KL_FEATURE_ELR, 0);
    APPLY(unregister_broker, 1, 5);
    APPLY(unregister_controller, 9);
    APPLY(remove_access_control_entry, ID(4));
    APPLY(remove_user_scram_credential, KL_STR("a"), 2);
    APPLY(remove_delegation_token, KL_STR("token"));
    const struct kl_image *rest = image();
    ck_assert_uint_eq(rest->features.count, 1);
    ck_assert_uint_eq(rest->quotas.count + rest->configs.count + rest->brokers.count +
                          rest->controllers.count + rest->acls.count + rest->acls_by_id.count +
                          rest->scram_credentials.count + rest->delegation_tokens.count,
                      0);
}
END_TEST

START_TEST(damaged_records_never_make_an_image_that_cannot_be_reloaded)
{
    add_one_of_everything();
    struct kl_rng rng = unit_rng();
    size_t refused = 0;
    for (int round = 0; round < 20000; round++) {
        const struct kl_buf *record = &accepted.items[kl_rng_below(&rng, accepted.count)];
        const size_t size = record->size - (kl_rng_below(&rng, 10) == 0);
        uint8_t *damaged = kl_memdup(record->data, size);
        damaged[kl_rng_below(&rng, size)] = (uint8_t)(kl_rng_next(&rng) >> kl_rng_below(&rng, 64));
        refused +=
            kl_image_builder_apply(builder, (struct kl_bytes){ damaged, size }, NULL) != KL_OK;
        free(damaged);
    }
    ck_assert(refused > 1000 && refused < 19000);

    const struct kl_image *result = kl_image_builder_draft(builder);
    struct kl_image_builder *reader = kl_image_builder_new(NULL);
    ck_assert_ok(kl_image_write(result, apply_to, reader));
    kl_image_builder_free(reader);
    kl_image_release(result);
}
END_TEST

UNIT_CASE(builder, tc)
{
    tcase_add_checked_fixture(tc, set_up, tear_down);
    tcase_add_test(tc, a_change_raises_the_leader_epoch_only_if_it_names_a_leader);
    tcase_add_test(tc, removing_a_topic_takes_its_configs_and_its_counts_along);
    tcase_add_test(tc, successive_images_differ_only_in_what_changed);
    tcase_add_test(tc, a_transaction_becomes_visible_atomically);
    tcase_add_test(tc, a_record_that_does_not_fit_is_refused_and_changes_nothing);
    tcase_add_test(tc, records_are_written_at_the_version_that_the_cluster_has_reached);
    tcase_add_test(tc, a_snapshot_holds_everything);
    tcase_add_test(tc, everything_can_be_removed_again);
    tcase_add_test(tc, damaged_records_never_make_an_image_that_cannot_be_reloaded);
}
