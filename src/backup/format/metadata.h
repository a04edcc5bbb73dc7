/* Writes a metadata image to an archive, and reads it back. Secrets are encrypted, or else only
 * named.
 * Threads: owner only. */
#pragma once

#include "format/archive.h"
#include "format/secrets.h"
#include "klamm/metadata/image.h"

/* Decodes a record of the metadata log into arena if it has this schema, and else returns NULL. */
void *kl_metadata_record_as(struct kl_bytes record, const struct kl_schema *schema,
                            struct kl_arena *arena);

/* The registrations of brokers and controllers are left out. */
KL_MUST_USE enum kl_status kl_backup_write_image(struct kl_archive_writer *writer,
                                                 const struct kl_image *image,
                                                 struct kl_backup_cipher *cipher,
                                                 struct kl_error *error);

/* Whether kl_backup_write_image would surely write the same for both. */
bool kl_backup_images_match(const struct kl_image *a, const struct kl_image *b);

struct kl_image_reading {
    struct kl_backup_cipher *cipher;
    /* Skip the encrypted secrets, which otherwise give KL_DENIED if there is no passphrase. */
    bool skips_secrets;
    /* Gets the description of each secret that is missing from the image. May be NULL. */
    void (*on_missing_secret)(void *arg, struct kl_str description);
    void *arg;
};

/* The caller releases *image. */
KL_MUST_USE enum kl_status kl_backup_read_image(struct kl_bytes archive,
                                                const struct kl_image_reading *reading,
                                                const struct kl_image **image,
                                                struct kl_error *error);
