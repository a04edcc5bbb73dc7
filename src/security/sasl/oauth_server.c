/* The server side of OAUTHBEARER: validates a client's JWT against the provider's key set, and
 * keeps the key set up to date. */
#include "sasl/oauth.h"

#include <pthread.h>

#include "klamm/base/clock.h"
#include "klamm/base/logging.h"
#include "klamm/config/system_properties.h"
#include "listener_setting.h"
#include "sasl/jwt.h"
#include "tls/keystore.h"

/* A token signed with an unknown key triggers a refresh of the key set, but no more often than
 * this. */
#define MIN_REFRESH_MS 10000

#define ALLOWED_URLS "org.apache.kafka.sasl.oauthbearer.allowed.urls"

struct verifier {
    struct kl_jwt_policy policy;
    struct kl_url_request source;
    int64_t refresh_ms;

    pthread_mutex_t mutex; /* Guards the fields below. Not held during a fetch. */
    struct kl_jwks *keys;
    int64_t fetched_at_ms;
    int64_t next_try_ms;
};

static void free_store(void *store)
{
    kl_keystore_fini(store);
}

enum kl_status kl_oauth_endpoint(struct kl_sasl_setup *setup, const char *url,
                                 struct kl_url_request *request, struct kl_error *error)
{
    if (!kl_system_property_allows(ALLOWED_URLS, url) &&
        !kl_system_property_lists(ALLOWED_URLS, "*")) {
        return kl_fail(error, KL_DENIED, "an endpoint's URL is not among " ALLOWED_URLS);
    }
    struct kl_keystore *store = KL_ARENA_NEW(setup->arena, struct kl_keystore);
    kl_arena_on_fini(setup->arena, free_store, store);
    enum kl_status status = kl_keystore_load_trust_file(
        kl_jaas_option(setup->login, "ssl.truststore.location"),
        kl_jaas_option(setup->login, "ssl.truststore.type"),
        kl_jaas_option(setup->login, "ssl.truststore.password"), store, error);
    if (status == KL_OK && !store->trusted && strncmp(url, "https:", 6) == 0) {
        status = kl_keystore_load_jvm_trust(store, error);
    }
    request->url = kl_arena_str(setup->arena, kl_str_from(url)).data;
    request->trusted = store->trusted;
    return status;
}

static enum kl_status fetch_keys(const struct verifier *verifier, struct kl_jwks **keys,
                                 struct kl_error *error)
{
    struct kl_buf body = { 0 };
    enum kl_status status = kl_url_fetch(&verifier->source, &body, error);
    if (status == KL_OK) {
        status = kl_jwks_parse(kl_buf_bytes(&body), keys, error);
    }
    if (status != KL_OK) {
        kl_error_prefix(error, "sasl.oauthbearer.jwks.endpoint.url");
    }
    kl_buf_fini(&body);
    return status;
}

/* Returns a new reference to the key set, after refreshing it if it is older than max_age_ms. The
 * old keys remain in use while another thread is fetching, and after a failed fetch. */
static struct kl_jwks *current_keys(struct verifier *verifier, int64_t max_age_ms)
{
    const int64_t now_ms = kl_monotonic_ms();
    pthread_mutex_lock(&verifier->mutex);
    if (now_ms - verifier->fetched_at_ms >= max_age_ms && now_ms >= verifier->next_try_ms) {
        verifier->next_try_ms = now_ms + KL_MIN(verifier->refresh_ms, MIN_REFRESH_MS);
        pthread_mutex_unlock(&verifier->mutex);

        struct kl_jwks *fresh = NULL;
        struct kl_error error;
        if (fetch_keys(verifier, &fresh, &error) != KL_OK) {
            KL_LOG_LIMITED(SECURITY, WARN,
                           "cannot refresh the signing keys, so the old keys stay in use: %s",
                           error.message);
        }
        pthread_mutex_lock(&verifier->mutex);
        if (fresh) {
            kl_jwks_release(verifier->keys);
            verifier->keys = fresh;
            verifier->fetched_at_ms = now_ms;
        }
    }
    struct kl_jwks *keys = verifier->keys;
    kl_jwks_retain(keys);
    pthread_mutex_unlock(&verifier->mutex);
    return keys;
}

static void free_verifier(void *arg)
{
    struct verifier *verifier = arg;
    kl_jwks_release(verifier->keys);
    pthread_mutex_destroy(&verifier->mutex);
}

static void release_config(void *config)
{
    kl_config_release(config);
}

static const struct kl_value *setting(const struct kl_config *config, enum kl_setting id,
                                      const char *listener)
{
    return kl_config_for_mechanism(config, id, listener, KL_OAUTH_MECHANISM);
}

static enum kl_status read_policy(const struct kl_config *config, const char *listener,
                                  struct kl_jwt_policy *policy, struct kl_error *error)
{
    *policy = (struct kl_jwt_policy){
        .issuer =
            kl_mechanism_text(config, KL_SET_OAUTH_EXPECTED_ISSUER, listener, KL_OAUTH_MECHANISM),
        .audiences = setting(config, KL_SET_OAUTH_EXPECTED_AUDIENCE, listener)->list,
        .subject_claim = setting(config, KL_SET_OAUTH_SUB_CLAIM_NAME, listener)->text,
        .clock_skew_ms = setting(config, KL_SET_OAUTH_CLOCK_SKEW_SECONDS, listener)->number * 1000,
    };
    if (!policy->issuer &&
        !setting(config, KL_SET_OAUTH_ALLOW_UNVERIFIED_ISSUER, listener)->number) {
        return kl_fail(error, KL_INVALID,
                       "set sasl.oauthbearer.expected.issuer, or "
                       "sasl.oauthbearer.allow.unverified.issuer=true");
    }
    if (policy->audiences.count == 0 &&
        !setting(config, KL_SET_OAUTH_ALLOW_UNVERIFIED_AUDIENCE, listener)->number) {
        return kl_fail(error, KL_INVALID,
                       "set sasl.oauthbearer.expected.audience, or "
                       "sasl.oauthbearer.allow.unverified.audience=true");
    }
    return KL_OK;
}

static enum kl_status prepare_server(struct kl_sasl_setup *setup, const struct kl_config *config,
                                     const char *listener, struct kl_error *error)
{
    const char *url =
        kl_mechanism_text(config, KL_SET_OAUTH_JWKS_URL, listener, KL_OAUTH_MECHANISM);
    if (!url) {
        return kl_fail(error, KL_INVALID,
                       "sasl.oauthbearer.jwks.endpoint.url is needed, since "
                       "unsigned tokens are never accepted");
    }
    struct verifier *verifier = setup->shared = KL_ARENA_NEW(setup->arena, struct verifier);
    pthread_mutex_init(&verifier->mutex, NULL);
    kl_arena_on_fini(setup->arena, free_verifier, verifier);
    verifier->refresh_ms = setting(config, KL_SET_OAUTH_JWKS_REFRESH_MS, listener)->number;
    verifier->fetched_at_ms = kl_monotonic_ms();

    /* Retain the config, because the policy points into its values. */
    kl_arena_on_fini(setup->arena, release_config, kl_config_retain((struct kl_config *)config));
    enum kl_status status = read_policy(config, listener, &verifier->policy, error);
    if (status == KL_OK) {
        status = kl_oauth_endpoint(setup, url, &verifier->source, error);
    }
    return status == KL_OK ? fetch_keys(verifier, &verifier->keys, error) : status;
}

/* After its GS2 header, the client's message has key=value pairs. Each pair is preceded by the byte
 * 0x01, and two more 0x01 bytes end the message. */
static struct kl_str find_bearer_token(struct kl_str pairs)
{
    const struct kl_str prefix = KL_STR("auth=Bearer ");
    for (struct kl_str pair; kl_str_split(&pairs, '\x01', &pair);) {
        if (pair.size > prefix.size &&
            kl_str_is_nocase((struct kl_str){ pair.data, prefix.size }, prefix.data)) {
            return kl_str_trim((struct kl_str){ pair.data + prefix.size, pair.size - prefix.size });
        }
    }
    return KL_STR_NULL;
}

/* Verifies the token in a scratch arena, and keeps only the subject. A parsed token can take a
 * hundred times its encoded size, and a rejected client may keep its connection open for a
 * while. */
static enum kl_status verify(struct kl_sasl *sasl, struct kl_str token, int64_t max_key_age_ms,
                             struct kl_jwt_identity *identity, struct kl_error *error)
{
    struct verifier *verifier = sasl->setup->shared;
    struct kl_jwks *keys = current_keys(verifier, max_key_age_ms);
    struct kl_arena scratch = { 0 };
    const enum kl_status status =
        kl_jwt_verify(token, keys, &verifier->policy, kl_wall_ms(), &scratch, identity, error);
    if (status == KL_OK) {
        identity->subject = kl_arena_str(&sasl->arena, kl_str_from(identity->subject)).data;
    }
    kl_arena_fini(&scratch);
    kl_jwks_release(keys);
    return status;
}

static enum kl_status step_server(struct kl_sasl *sasl, struct kl_bytes token, struct kl_buf *reply,
                                  struct kl_error *error)
{
    if (sasl->step > 0) {
        const struct kl_error *refusal_reason = sasl->state;
        return kl_fail(error, KL_DENIED, "%s", refusal_reason->message);
    }
    struct kl_str message = kl_bytes_str(token);
    struct kl_str authorization_id;
    const struct kl_str bearer_token = kl_gs2_take_header(&message, &sasl->arena, &authorization_id)
                                           ? find_bearer_token(message)
                                           : KL_STR_NULL;
    if (!bearer_token.data) {
        return kl_fail(error, KL_DENIED, "the OAUTHBEARER message is malformed");
    }
    const struct verifier *verifier = sasl->setup->shared;
    struct kl_error *refusal_reason = sasl->state = KL_ARENA_NEW(&sasl->arena, struct kl_error);
    struct kl_jwt_identity identity;
    enum kl_status status =
        verify(sasl, bearer_token, verifier->refresh_ms, &identity, refusal_reason);
    if (status == KL_NOT_FOUND) {
        status = verify(sasl, bearer_token, 0, &identity, refusal_reason);
    }
    if (status != KL_OK) {
        /* RFC 7628 requires the server to send this error, and to fail the exchange only after the
         * client has acknowledged it. */
        kl_buf_printf(reply, "{\"status\":\"invalid_token\"}");
        return KL_AGAIN;
    }
    if (authorization_id.data && !kl_str_is(authorization_id, identity.subject)) {
        return kl_fail(error, KL_DENIED, "user %s asked to act as another", identity.subject);
    }
    sasl->user = identity.subject;
    sasl->expiry_ms = identity.expiry_ms;
    return KL_OK;
}

const struct kl_sasl_mechanism kl_sasl_oauthbearer = {
    .name = KL_OAUTH_MECHANISM,
    .login_class = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule",
    .client_error = "Authentication failed: the token was refused (invalid_token)",
    .server = { .prepare = prepare_server, .step = step_server, .blocks = true },
    .client = { .prepare = kl_oauth_prepare_client, .step = kl_oauth_step_client, .blocks = true },
};
