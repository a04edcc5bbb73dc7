/* Builds the metadata records and the metadata image of the topics "a" and "b". */
#include "topics.h"

#include "fuzz.h"
#include "klamm/base/vec.h"
#include "klamm/metadata/builder.h"
#include "klamm/metadata/features.h"
#include "klamm/metadata/records.h"
#include "message_generator.h"

static void add(struct kl_bytes_array *records, struct kl_arena *arena,
                const struct kl_schema *schema, const void *record)
{
    struct kl_buf out = { 0 };
    const bool fits = kl_metadata_record_encode(&out, schema, KL_METADATA_DEFAULT, record);
    KL_ASSERT(fits);
    *kl_bytes_push(arena, records) = kl_arena_bytes(arena, kl_buf_bytes(&out));
    kl_buf_fini(&out);
}

struct kl_bytes_array fuzz_topic_records(struct kl_arena *arena)
{
    static const int32_t broker = 1;
    struct kl_bytes_array records = { 0 };
    add(&records, arena, &kl_feature_level_record_schema,
        &(struct kl_feature_level_record){ KL_FEATURE_METADATA, KL_METADATA_DEFAULT });
    for (size_t i = 0; i < 2; i++) {
        const struct kl_topic_record topic = { { &"ab"[i], 1 }, FUZZ_TOPIC_ID(i) };
        add(&records, arena, &kl_topic_record_schema, &topic);
        struct kl_partition_record partition = kl_partition_record_defaults;
        partition.topic_id = topic.topic_id;
        partition.replicas = partition.isr = kl_i32_array_of(&broker, 1);
        partition.directories = kl_uuid_array(arena, 1);
        partition.leader = broker;
        partition.leader_epoch = partition.partition_epoch = 0;
        for (partition.partition_id = 0; partition.partition_id < 2; partition.partition_id++) {
            add(&records, arena, &kl_partition_record_schema, &partition);
        }
    }
    return records;
}

const struct kl_image *fuzz_topic_image(void)
{
    struct kl_arena arena = { 0 };
    struct kl_error error;
    struct kl_image_builder *builder = kl_image_builder_new(NULL);
    const struct kl_bytes_array records = fuzz_topic_records(&arena);
    KL_EACH(record, records) {
        FUZZ_MUST(kl_image_builder_apply(builder, *record, &error), error);
    }
    kl_image_builder_end_batch(builder, 1, 1, 0);
    const struct kl_image *image = kl_image_retain(kl_image_builder_image(builder));
    kl_image_builder_free(builder);
    kl_arena_fini(&arena);
    return image;
}
