#include "images.h"

#include "klamm/metadata/features.h"
#include "unit.h"

static struct kl_image_builder *builder;
static int64_t next_offset;

void image_setup(void)
{
    builder = kl_image_builder_new(NULL);
    image_apply(&kl_feature_level_record_schema,
                &(struct kl_feature_level_record){ KL_FEATURE_METADATA, KL_METADATA_DEFAULT });
}

void image_teardown(void)
{
    kl_image_builder_free(builder);
}

void image_apply(const struct kl_schema *schema, const void *record)
{
    struct kl_buf encoded = { 0 };
    ck_assert(kl_metadata_record_encode(&encoded, schema, KL_METADATA_DEFAULT, record));
    ck_assert_ok(kl_image_builder_apply(builder, kl_buf_bytes(&encoded), NULL));
    kl_image_builder_end_batch(builder, next_offset++, 1, 0);
    kl_buf_fini(&encoded);
}

const struct kl_image *image_now(void)
{
    return kl_image_builder_image(builder);
}
