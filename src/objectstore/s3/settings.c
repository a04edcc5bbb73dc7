/* Works out a bucket's region, endpoint and style of addressing. */
#include "s3/settings.h"

#include "aws/profile.h"
#include "http/handle.h"
#include "location.h"

#define DEFAULT_REGION "us-east-1"
#define HOST_LABEL_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789-"
#define REGION_CHARACTERS HOST_LABEL_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZ_"

static bool consists_of(const char *text, const char *characters)
{
    return text[strspn(text, characters)] == '\0';
}

static const char *copy(struct kl_arena *arena, const char *text)
{
    return kl_arena_str(arena, kl_str_from(text)).data;
}

/* The first that is set of a setting, two variables and a key of the profile. */
static const char *first_of(const struct kl_config *config, enum kl_setting id,
                            const char *variable, const char *other_variable,
                            struct kl_properties profile, const char *key)
{
    const char *text = kl_store_setting(config, id);
    text = text ? text : kl_nonempty_variable(variable);
    text = text ? text : kl_nonempty_variable(other_variable);
    return text ? text : kl_aws_profile_get(profile, key);
}

static const char *url_part(CURLU *url, CURLUPart part, struct kl_arena *arena)
{
    char *text = NULL;
    curl_url_get(url, part, &text, 0);
    const char *kept = copy(arena, text);
    curl_free(text);
    return kept;
}

static bool uses_path_style(const struct kl_config *config, const char *bucket, const char *host,
                            bool is_custom_endpoint)
{
    if (kl_config_text(config, KL_SET_S3_PATH_STYLE)) {
        return kl_config_bool(config, KL_SET_S3_PATH_STYLE);
    }
    const bool is_address = *host == '[' || consists_of(host, "0123456789.");
    /* The plug-in uses virtual hosts wherever it can. Without its settings to honour, paths are the
     * better default for a service other than Amazon's, because they need no DNS records. */
    return is_address || !consists_of(bucket, HOST_LABEL_CHARACTERS) ||
           (is_custom_endpoint && kl_store_setting(config, KL_SET_TIERED_URL));
}

static enum kl_status locate_bucket(const struct kl_config *config, const char *custom_endpoint,
                                    struct kl_arena *arena, struct kl_s3_settings *settings,
                                    struct kl_error *error)
{
    settings->endpoint = custom_endpoint
                             ? copy(arena, custom_endpoint)
                             : kl_aws_default_endpoint("s3", settings->aws.region, arena);
    CURLU *url = curl_url();
    const bool is_url =
        curl_url_set(url, CURLUPART_URL, settings->endpoint, CURLU_DISALLOW_USER) == CURLUE_OK &&
        !url_part(url, CURLUPART_QUERY, arena);
    const char *scheme = url_part(url, CURLUPART_SCHEME, arena);
    const char *host = url_part(url, CURLUPART_HOST, arena);
    const char *port = url_part(url, CURLUPART_PORT, arena);
    struct kl_str path = kl_str_from(url_part(url, CURLUPART_PATH, arena));
    curl_url_cleanup(url);
    if (!is_url || (strcmp(scheme, "https") != 0 && strcmp(scheme, "http") != 0)) {
        return kl_fail(error, KL_INVALID,
                       "the S3 endpoint (%s or AWS_ENDPOINT_URL) must be https://host[:port] or "
                       "http://host[:port], with no user, password or query",
                       kl_setting_row(KL_SET_S3_ENDPOINT_URL)->name);
    }
    path.size -= kl_str_ends_with(path, KL_STR("/"));
    const char *rest = kl_arena_format(arena, "%s%s%s%.*s/", host, port ? ":" : "",
                                       port ? port : "", KL_STR_ARG(path))
                           .data;
    settings->bucket_url =
        uses_path_style(config, settings->bucket, host, custom_endpoint != NULL)
            ? kl_arena_format(arena, "%s://%s%s/", scheme, rest, settings->bucket).data
            : kl_arena_format(arena, "%s://%s.%s", scheme, settings->bucket, rest).data;
    return KL_OK;
}

enum kl_status kl_s3_settings_read(const struct kl_config *config, const char *bucket,
                                   struct kl_arena *arena, struct kl_s3_settings *settings,
                                   struct kl_error *error)
{
    struct kl_properties profile;
    const enum kl_status status = kl_aws_profile_read(NULL, arena, &profile, error);
    if (status != KL_OK) {
        return status;
    }
    const char *region =
        first_of(config, KL_SET_S3_REGION, "AWS_REGION", "AWS_DEFAULT_REGION", profile, "region");
    if (region && !consists_of(region, REGION_CHARACTERS)) {
        return kl_fail(error, KL_INVALID, "'%s' is not the name of an S3 region", region);
    }
    const char *storage_class = kl_config_text(config, KL_SET_S3_STORAGE_CLASS);
    *settings = (struct kl_s3_settings){
        .bucket = copy(arena, bucket),
        .aws = {
            .fixed = {
                .access_key_id = copy(arena, kl_store_setting(config, KL_SET_AWS_ACCESS_KEY_ID)),
                .secret_access_key =
                    copy(arena, kl_store_setting(config, KL_SET_AWS_SECRET_ACCESS_KEY)),
                .session_token = copy(arena, kl_store_setting(config, KL_SET_AWS_SESSION_TOKEN)),
            },
            .properties_file = copy(arena, kl_store_setting(config, KL_SET_AWS_CREDENTIALS_FILE)),
            .source =
                (enum kl_aws_source)kl_config_value(config, KL_SET_AWS_CREDENTIALS_PROVIDER)->number,
            .region = region ? copy(arena, region) : DEFAULT_REGION,
        },
        .storage_class = strcmp(storage_class, "STANDARD") == 0 ? NULL : copy(arena, storage_class),
        .part_bytes = (size_t)kl_config_int(config, KL_SET_S3_PART_SIZE),
        .retry_ms = kl_config_long(config, KL_SET_S3_CALL_TIMEOUT),
        .attempt_timeout_ms = kl_config_long(config, KL_SET_S3_ATTEMPT_TIMEOUT),
        .verifies_certificate = kl_config_bool(config, KL_SET_AWS_CERTIFICATE_CHECK),
    };
    const char *endpoint = first_of(config, KL_SET_S3_ENDPOINT_URL, "AWS_ENDPOINT_URL_S3",
                                    "AWS_ENDPOINT_URL", profile, "endpoint_url");
    return locate_bucket(config, endpoint, arena, settings, error);
}
