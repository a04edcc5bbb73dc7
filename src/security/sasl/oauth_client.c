/* The client side of OAUTHBEARER: gets this node's own token from a file, or with a client
 * credentials grant (RFC 6749, section 4.4). */
#include <jansson.h>
#include <pthread.h>

#include "crypto.h"
#include "klamm/base/clock.h"
#include "listener_setting.h"
#include "sasl/oauth.h"

struct login {
    struct kl_url_request source;

    /* Guards the fields below. Held during a fetch, so that concurrent logins share one token. */
    pthread_mutex_t mutex;
    char *token;
    int64_t renew_at_ms;
};

static void free_login(void *arg)
{
    struct login *login = arg;
    free(login->token);
    pthread_mutex_destroy(&login->mutex);
}

/* The value of a setting, or if it is unset, of the equivalent JAAS option. */
static const char *setting_or_option(const struct kl_sasl_setup *setup,
                                     const struct kl_config *config, const char *listener,
                                     enum kl_setting id, const char *option)
{
    const char *text = kl_mechanism_text(config, id, listener, KL_OAUTH_MECHANISM);
    return text ? text : kl_jaas_option(setup->login, option);
}

static enum kl_status prepare_grant(struct kl_sasl_setup *setup, const struct kl_config *config,
                                    const char *listener, struct kl_error *error)
{
    struct login *login = setup->shared;
    const char *id = setting_or_option(setup, config, listener, KL_SET_OAUTH_CLIENT_ID, "clientId");
    const char *secret =
        setting_or_option(setup, config, listener, KL_SET_OAUTH_CLIENT_SECRET, "clientSecret");
    const char *scope = setting_or_option(setup, config, listener, KL_SET_OAUTH_SCOPE, "scope");
    if (!id || !secret) {
        return kl_fail(error, KL_INVALID,
                       "the token endpoint needs a client id and secret: set "
                       "sasl.oauthbearer.client.credentials.client.id and .secret");
    }
    struct kl_buf text = { 0 };
    kl_base64_encode(&text, kl_str_bytes(kl_arena_format(setup->arena, "%s:%s", id, secret)));
    login->source.authorization =
        kl_arena_format(setup->arena, "Basic %.*s", KL_STR_ARG(kl_buf_str(&text))).data;

    text.size = 0;
    kl_buf_printf(&text, "grant_type=client_credentials%s", scope ? "&scope=" : "");
    kl_url_escape(&text, scope ? scope : "");
    login->source.form = kl_arena_str(setup->arena, kl_buf_str(&text)).data;
    kl_buf_fini_secret(&text);
    return KL_OK;
}

enum kl_status kl_oauth_prepare_client(struct kl_sasl_setup *setup, const struct kl_config *config,
                                       const char *listener, struct kl_error *error)
{
    const char *url =
        kl_mechanism_text(config, KL_SET_OAUTH_TOKEN_URL, listener, KL_OAUTH_MECHANISM);
    if (!url) {
        return kl_fail(error, KL_INVALID,
                       "sasl.oauthbearer.token.endpoint.url is needed to reach other nodes");
    }
    struct login *login = setup->shared = KL_ARENA_NEW(setup->arena, struct login);
    pthread_mutex_init(&login->mutex, NULL);
    kl_arena_on_fini(setup->arena, free_login, login);

    const enum kl_status status = kl_oauth_endpoint(setup, url, &login->source, error);
    if (status != KL_OK || kl_str_starts_with(kl_str_from(url), KL_STR("file:"))) {
        return status;
    }
    return prepare_grant(setup, config, listener, error);
}

/* Caches the token for half of its expires_in. A token without expires_in is used only once. */
static void cache_access_token(struct login *login, struct kl_bytes response)
{
    json_t *grant = json_loadb((const char *)response.data, response.size, 0, NULL);
    const json_int_t seconds = json_integer_value(json_object_get(grant, "expires_in"));
    login->token = kl_strdup(json_string_value(json_object_get(grant, "access_token")));
    login->renew_at_ms = kl_monotonic_ms() + KL_MIN(KL_MAX(seconds, 0), INT32_MAX) * 1000 / 2;
    json_decref(grant);
}

static enum kl_status renew(struct login *login, struct kl_error *error)
{
    struct kl_buf response = { 0 };
    const enum kl_status status = kl_url_fetch(&login->source, &response, error);
    free(login->token);
    login->token = NULL;
    if (status == KL_OK && login->source.form) {
        cache_access_token(login, kl_buf_bytes(&response));
    } else if (status == KL_OK) {
        login->token = (char *)kl_str_dup(kl_str_trim(kl_buf_str(&response))).data;
    }
    kl_buf_fini_secret(&response);
    if (status == KL_OK && !login->token) {
        return kl_fail(error, KL_DENIED, "the token endpoint's answer has no access_token");
    }
    return status;
}

enum kl_status kl_oauth_step_client(struct kl_sasl *sasl, struct kl_bytes token,
                                    struct kl_buf *reply, struct kl_error *error)
{
    if (sasl->step > 0 && token.size == 0) {
        return KL_OK;
    }
    struct login *login = sasl->setup->shared;
    enum kl_status status = KL_OK;
    pthread_mutex_lock(&login->mutex);
    if (sasl->step > 0) {
        login->renew_at_ms = 0;
        status = kl_fail(error, KL_DENIED, "our token was refused: %.*s",
                         KL_STR_ARG(kl_bytes_str(token)));
    } else if (!login->token || kl_monotonic_ms() >= login->renew_at_ms) {
        status = renew(login, error);
    }
    if (status == KL_OK) {
        kl_buf_printf(reply, "n,,\001auth=Bearer %s\001\001", login->token);
    }
    pthread_mutex_unlock(&login->mutex);
    return status == KL_OK ? KL_AGAIN : status;
}
