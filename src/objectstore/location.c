/* Reads the store's location from klamm.tiered.url, or from the settings of Aiven's plug-in, and
 * refuses other plug-ins and back ends by name. */
#include "location.h"

#include <curl/curl.h>

#include "klamm/objectstore/objectstore.h"

#define PLUG_IN "io.aiven.kafka.tieredstorage.RemoteStorageManager"
#define S3_BACKEND "io.aiven.kafka.tieredstorage.storage.s3.S3Storage"
#define FILE_BACKEND "io.aiven.kafka.tieredstorage.storage.filesystem.FileSystemStorage"

#define BUCKET_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_"

const char *kl_store_setting(const struct kl_config *config, enum kl_setting id)
{
    const char *text = kl_config_text(config, id);
    return text && *text ? text : NULL;
}

bool kl_objectstore_is_configured(const struct kl_config *config)
{
    return kl_config_has_object_store(config);
}

static const char *name_of(enum kl_setting id)
{
    return kl_setting_row(id)->name;
}

/* The messages do not quote the text, because a wrong one may hold a password. */
static enum kl_status check_bucket(const char *bucket, enum kl_setting id, struct kl_error *error)
{
    if (!*bucket || bucket[strspn(bucket, BUCKET_CHARACTERS)] != '\0') {
        return kl_fail(error, KL_INVALID,
                       "%s: a bucket's name has only letters, digits, dots, hyphens and "
                       "underscores; the endpoint and the credentials have settings of their own",
                       name_of(id));
    }
    return KL_OK;
}

static enum kl_status parse_s3_url(struct kl_str rest, struct kl_arena *arena,
                                   struct kl_store_location *location, struct kl_error *error)
{
    struct kl_str bucket;
    kl_str_split(&rest, '/', &bucket);
    location->bucket = kl_arena_str(arena, bucket).data;
    struct kl_buf prefix = { 0 };
    bool is_plain = true;
    for (struct kl_str folder; kl_str_split(&rest, '/', &folder);) {
        is_plain &= !kl_str_is(folder, ".") && !kl_str_is(folder, "..") &&
                    !memchr(folder.data, '?', folder.size);
        if (folder.size > 0) {
            kl_buf_printf(&prefix, "%.*s/", KL_STR_ARG(folder));
        }
    }
    location->key_prefix = kl_arena_str(arena, kl_buf_str(&prefix)).data;
    kl_buf_fini(&prefix);
    if (!is_plain) {
        return kl_fail(error, KL_INVALID,
                       "klamm.tiered.url: the prefix may have no query, and no folder named . or "
                       "..; set the region and the endpoint with AWS_REGION and AWS_ENDPOINT_URL");
    }
    return check_bucket(location->bucket, KL_SET_TIERED_URL, error);
}

static enum kl_status parse_url(const struct kl_config *config, struct kl_arena *arena,
                                struct kl_store_location *location, struct kl_error *error)
{
    static const enum kl_setting replaced[] = {
        KL_SET_RSM_BACKEND_CLASS,
        KL_SET_RSM_KEY_PREFIX,
        KL_SET_RSM_ROOT,
        KL_SET_S3_BUCKET_NAME,
    };
    for (size_t i = 0; i < KL_COUNT_OF(replaced); i++) {
        if (kl_store_setting(config, replaced[i])) {
            return kl_fail(error, KL_INVALID,
                           "klamm.tiered.url and %s both say where the store is; remove one",
                           name_of(replaced[i]));
        }
    }
    if (kl_config_is_set(config, KL_SET_REMOTE_LOG_STORAGE_SYSTEM_ENABLE) &&
        !kl_config_bool(config, KL_SET_REMOTE_LOG_STORAGE_SYSTEM_ENABLE)) {
        return kl_fail(error, KL_INVALID,
                       "klamm.tiered.url turns tiered storage on, and "
                       "remote.log.storage.system.enable=false turns it off; remove one");
    }

    const char *url = kl_config_text(config, KL_SET_TIERED_URL);
    if (strncasecmp(url, "s3://", strlen("s3://")) == 0) {
        return parse_s3_url(kl_str_from(url + strlen("s3://")), arena, location, error);
    }
    if (strncasecmp(url, "file:///", strlen("file:///")) == 0) {
        char *path = curl_easy_unescape(NULL, url + strlen("file://"), 0, NULL);
        location->root = kl_arena_str(arena, kl_str_from(path)).data;
        curl_free(path);
        return KL_OK;
    }
    return kl_fail(error, KL_INVALID,
                   "klamm.tiered.url: must be s3://bucket/prefix or file:///absolute/path");
}

static enum kl_status require(const struct kl_config *config, enum kl_setting id,
                              struct kl_arena *arena, const char **text, struct kl_error *error)
{
    *text = kl_arena_str(arena, kl_str_from(kl_store_setting(config, id))).data;
    return *text ? KL_OK
                 : kl_fail(error, KL_INVALID,
                           "remote.log.storage.system.enable=true needs klamm.tiered.url or %s",
                           name_of(id));
}

static enum kl_status read_plug_in_settings(const struct kl_config *config, struct kl_arena *arena,
                                            struct kl_store_location *location,
                                            struct kl_error *error)
{
    const char *backend;
    enum kl_status status = require(config, KL_SET_RSM_BACKEND_CLASS, arena, &backend, error);
    if (status != KL_OK) {
        return status;
    }
    location->key_prefix =
        kl_arena_str(arena, kl_str_from(kl_config_text(config, KL_SET_RSM_KEY_PREFIX))).data;
    if (strcmp(backend, FILE_BACKEND) == 0) {
        return require(config, KL_SET_RSM_ROOT, arena, &location->root, error);
    }
    if (strcmp(backend, S3_BACKEND) != 0) {
        return kl_fail(error, KL_UNSUPPORTED,
                       "%s: Klamm does not support the back end %s, only " S3_BACKEND
                       " and " FILE_BACKEND,
                       name_of(KL_SET_RSM_BACKEND_CLASS), backend);
    }
    status = require(config, KL_SET_S3_BUCKET_NAME, arena, &location->bucket, error);
    return status != KL_OK ? status : check_bucket(location->bucket, KL_SET_S3_BUCKET_NAME, error);
}

enum kl_status kl_store_location_of(const struct kl_config *config, struct kl_arena *arena,
                                    struct kl_store_location *location, struct kl_error *error)
{
    *location = (struct kl_store_location){ .key_prefix = "" };
    const char *plug_in = kl_store_setting(config, KL_SET_REMOTE_LOG_STORAGE_MANAGER_CLASS_NAME);
    if (plug_in && strcmp(plug_in, PLUG_IN) != 0) {
        return kl_fail(
            error, KL_UNSUPPORTED,
            "%s: Klamm cannot read the objects of the plug-in %s, only those of " PLUG_IN,
            name_of(KL_SET_REMOTE_LOG_STORAGE_MANAGER_CLASS_NAME), plug_in);
    }
    const enum kl_setting prefix = KL_SET_REMOTE_LOG_STORAGE_MANAGER_IMPL_PREFIX;
    if (strcmp(kl_config_text(config, prefix), kl_setting_row(prefix)->default_value) != 0) {
        return kl_fail(error, KL_UNSUPPORTED,
                       "%s: remove it, and start the plug-in's settings with rsm.config.",
                       name_of(prefix));
    }
    return kl_store_setting(config, KL_SET_TIERED_URL)
               ? parse_url(config, arena, location, error)
               : read_plug_in_settings(config, arena, location, error);
}
