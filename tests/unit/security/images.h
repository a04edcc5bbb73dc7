/* A metadata image that a test builds up record by record. */
#pragma once

#include "klamm/metadata/builder.h"
#include "klamm/metadata/records.h"
#include "klamm/protocol/messages/metadata_records.h"

/* A checked fixture. The image starts with a metadata.version and nothing else. */
void image_setup(void);
void image_teardown(void);

void image_apply(const struct kl_schema *schema, const void *record);

/* Borrowed until the next record. */
const struct kl_image *image_now(void);
