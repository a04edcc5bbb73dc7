/* Tries each source of AWS credentials in turn. A source that is configured and fails ends the
 * search, so that the broker never runs under another identity than the one that was meant. */
#include "aws/credentials.h"

#include "aws/profile.h"
#include "aws/temporary_credentials.h"
#include "http/handle.h"

static enum kl_status use_keys(const char *where, const char *id, const char *secret,
                               const char *token, struct kl_aws_credentials *credentials,
                               struct kl_error *error)
{
    if (!id && !secret) {
        return KL_NOT_FOUND;
    }
    if (!id || !secret) {
        return kl_fail(error, KL_DENIED, "%s: there is %s", where,
                       id ? "an access key without its secret" : "a secret without its access key");
    }
    *credentials = (struct kl_aws_credentials){
        .access_key_id = id,
        .secret_access_key = secret,
        .session_token = token,
    };
    return KL_OK;
}

/* A key in the plug-in's credentials file may have the prefix that it has in the broker's file. */
static const char *plug_in_key(struct kl_properties file, const char *key, struct kl_arena *arena)
{
    const char *prefixed =
        kl_aws_profile_get(file, kl_arena_format(arena, "rsm.config.storage.%s", key).data);
    return prefixed ? prefixed : kl_aws_profile_get(file, key);
}

static enum kl_status from_properties(const char *path, struct kl_arena *arena,
                                      struct kl_aws_credentials *credentials,
                                      struct kl_error *error)
{
    struct kl_properties file;
    if (kl_properties_read(path, arena, &file, error) != KL_OK) {
        return KL_DENIED;
    }
    const enum kl_status status =
        use_keys(path, plug_in_key(file, "aws.access.key.id", arena),
                 plug_in_key(file, "aws.secret.access.key", arena),
                 plug_in_key(file, "aws.session.token", arena), credentials, error);
    return status == KL_NOT_FOUND ? kl_fail(error, KL_DENIED, "%s has no aws.access.key.id", path)
                                  : status;
}

/* A value that came from a Kubernetes secret often ends with a line break. */
static const char *trimmed_variable(const char *name, struct kl_arena *arena)
{
    const struct kl_str value = kl_str_trim(kl_str_from(getenv(name)));
    return value.size > 0 ? kl_arena_str(arena, value).data : NULL;
}

static enum kl_status profile_keys(struct kl_properties profile,
                                   struct kl_aws_credentials *credentials, struct kl_error *error)
{
    return use_keys("the AWS profile", kl_aws_profile_get(profile, "aws_access_key_id"),
                    kl_aws_profile_get(profile, "aws_secret_access_key"),
                    kl_aws_profile_get(profile, "aws_session_token"), credentials, error);
}

static enum kl_status from_environment(struct kl_arena *arena,
                                       struct kl_aws_credentials *credentials,
                                       struct kl_error *error)
{
    return use_keys("AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
                    trimmed_variable("AWS_ACCESS_KEY_ID", arena),
                    trimmed_variable("AWS_SECRET_ACCESS_KEY", arena),
                    trimmed_variable("AWS_SESSION_TOKEN", arena), credentials, error);
}

/* Finds the keys with which a profile's role is assumed. */
static enum kl_status find_caller(struct kl_properties profile, struct kl_arena *arena,
                                  struct kl_aws_credentials *caller, struct kl_error *error)
{
    const char *source_profile = kl_aws_profile_get(profile, "source_profile");
    const struct kl_str source = kl_str_from(kl_aws_profile_get(profile, "credential_source"));
    enum kl_status status = KL_NOT_FOUND;
    if (source_profile) {
        status = kl_aws_profile_read(source_profile, arena, &profile, error);
        status = status == KL_OK ? profile_keys(profile, caller, error) : KL_DENIED;
    } else if (kl_str_is(source, "Environment")) {
        status = from_environment(arena, caller, error);
    } else if (kl_str_is(source, "EcsContainer")) {
        status = kl_aws_container_credentials(arena, caller, error);
    } else if (kl_str_is(source, "Ec2InstanceMetadata")) {
        status = kl_aws_instance_credentials(arena, caller, error);
    }
    return status == KL_NOT_FOUND ? kl_fail(error, KL_DENIED,
                                            "the AWS profile has role_arn, but no source_profile "
                                            "or credential_source that gives an access key")
                                  : status;
}

static enum kl_status from_profile(const char *region, struct kl_arena *arena,
                                   struct kl_aws_credentials *credentials, struct kl_error *error)
{
    struct kl_properties profile;
    if (kl_aws_profile_read(NULL, arena, &profile, error) != KL_OK) {
        return KL_DENIED;
    }
    const char *chosen = kl_nonempty_variable("AWS_PROFILE");
    if (chosen && profile.count == 0) {
        return kl_fail(error, KL_DENIED, "AWS_PROFILE: there is no profile named %s", chosen);
    }
    struct kl_aws_role role = {
        .arn = kl_aws_profile_get(profile, "role_arn"),
        .session_name = kl_aws_profile_get(profile, "role_session_name"),
        .external_id = kl_aws_profile_get(profile, "external_id"),
        .token_file = kl_aws_profile_get(profile, "web_identity_token_file"),
    };
    if (role.arn) {
        const enum kl_status status =
            role.token_file ? KL_OK : find_caller(profile, arena, &role.caller, error);
        return status != KL_OK ? status
                               : kl_aws_assume_role(&role, region, arena, credentials, error);
    }
    const enum kl_status status = profile_keys(profile, credentials, error);
    static const char *const unsupported[] = { "credential_process", "sso_session",
                                               "sso_start_url" };
    for (size_t i = 0; status == KL_NOT_FOUND && i < KL_COUNT_OF(unsupported); i++) {
        if (kl_aws_profile_get(profile, unsupported[i])) {
            return kl_fail(error, KL_DENIED,
                           "the AWS profile uses %s, which Klamm does not support", unsupported[i]);
        }
    }
    return status;
}

static enum kl_status from_web_identity(const char *region, struct kl_arena *arena,
                                        struct kl_aws_credentials *credentials,
                                        struct kl_error *error)
{
    const struct kl_aws_role role = {
        .arn = kl_nonempty_variable("AWS_ROLE_ARN"),
        .session_name = kl_nonempty_variable("AWS_ROLE_SESSION_NAME"),
        .token_file = kl_nonempty_variable("AWS_WEB_IDENTITY_TOKEN_FILE"),
    };
    if (!role.token_file) {
        return KL_NOT_FOUND;
    }
    return role.arn ? kl_aws_assume_role(&role, region, arena, credentials, error)
                    : kl_fail(error, KL_DENIED, "AWS_WEB_IDENTITY_TOKEN_FILE needs AWS_ROLE_ARN");
}

static enum kl_status from_source(enum kl_aws_source source, const char *region,
                                  struct kl_arena *arena, struct kl_aws_credentials *credentials,
                                  struct kl_error *error)
{
    switch (source) {
    case KL_AWS_ENVIRONMENT:
        return from_environment(arena, credentials, error);
    case KL_AWS_WEB_IDENTITY:
        return from_web_identity(region, arena, credentials, error);
    case KL_AWS_PROFILE:
        return from_profile(region, arena, credentials, error);
    case KL_AWS_CONTAINER:
        return kl_aws_container_credentials(arena, credentials, error);
    default:
        return kl_aws_instance_credentials(arena, credentials, error);
    }
}

static bool has_line_break(const char *text)
{
    return text && strpbrk(text, "\r\n");
}

enum kl_status kl_aws_credentials_find(const struct kl_aws_options *options, struct kl_arena *arena,
                                       struct kl_aws_credentials *credentials,
                                       struct kl_error *error)
{
    const struct kl_aws_credentials *fixed = &options->fixed;
    enum kl_status status =
        use_keys("rsm.config.storage.aws", fixed->access_key_id, fixed->secret_access_key,
                 fixed->session_token, credentials, error);
    if (status == KL_NOT_FOUND && options->properties_file) {
        status = from_properties(options->properties_file, arena, credentials, error);
    }
    for (enum kl_aws_source source = KL_AWS_ENVIRONMENT;
         status == KL_NOT_FOUND && source < KL_AWS_SOURCE_COUNT; source++) {
        if (options->source == KL_AWS_ANY_SOURCE || options->source == source) {
            status = from_source(source, options->region, arena, credentials, error);
        }
    }
    if (status == KL_NOT_FOUND) {
        return kl_fail(error, KL_DENIED,
                       "no AWS credentials were found; set AWS_ACCESS_KEY_ID and "
                       "AWS_SECRET_ACCESS_KEY, or give the broker a profile or a role");
    }
    if (status == KL_OK && (has_line_break(credentials->access_key_id) ||
                            has_line_break(credentials->session_token))) {
        return kl_fail(error, KL_DENIED, "the AWS access key or session token has a line break");
    }
    return status;
}

void kl_aws_sign(CURL *curl, struct curl_slist **headers,
                 const struct kl_aws_credentials *credentials, const char *region,
                 const char *service)
{
    char *scope = kl_format("aws:amz:%s:%s", region, service);
    curl_easy_setopt(curl, CURLOPT_AWS_SIGV4, scope);
    free(scope);
    curl_easy_setopt(curl, CURLOPT_USERNAME, credentials->access_key_id);
    curl_easy_setopt(curl, CURLOPT_PASSWORD, credentials->secret_access_key);
    if (credentials->session_token) {
        kl_http_add_header(headers, "x-amz-security-token: %s", credentials->session_token);
    }
}

const char *kl_aws_default_endpoint(const char *service, const char *region, struct kl_arena *arena)
{
    const bool is_china = kl_str_starts_with(kl_str_from(region), KL_STR("cn-"));
    return kl_arena_format(arena, "https://%s.%s.amazonaws.com%s", service, region,
                           is_china ? ".cn" : "")
        .data;
}
