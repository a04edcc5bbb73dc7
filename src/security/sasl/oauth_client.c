/* The client side of OAUTHBEARER: logs in with this node's own token, which comes from a file or
 * from a client credentials grant (RFC 6749, section 4.4). */
#include "klamm/base/crypto.h"
#include "listener_setting.h"
#include "sasl/oauth.h"
#include "sasl/oauth_token.h"

static void release_source(void *source)
{
    kl_token_source_release(source);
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
                                    const char *listener, struct kl_url_request *request,
                                    struct kl_error *error)
{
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
    request->authorization =
        kl_arena_format(setup->arena, "Basic %.*s", KL_STR_ARG(kl_buf_str(&text))).data;

    text.size = 0;
    kl_buf_printf(&text, "grant_type=client_credentials%s", scope ? "&scope=" : "");
    kl_url_escape(&text, scope ? scope : "");
    request->form = kl_arena_str(setup->arena, kl_buf_str(&text)).data;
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
    struct kl_url_request request = { 0 };
    enum kl_status status = kl_oauth_endpoint(setup, url, &request, error);
    if (status == KL_OK && !kl_str_starts_with(kl_str_from(url), KL_STR("file:"))) {
        status = prepare_grant(setup, config, listener, &request, error);
    }
    if (status == KL_OK) {
        setup->shared = kl_token_source_acquire(&request);
        kl_arena_on_fini(setup->arena, release_source, setup->shared);
    }
    return status;
}

enum kl_status kl_oauth_step_client(struct kl_sasl *sasl, struct kl_bytes token,
                                    struct kl_buf *reply, struct kl_error *error)
{
    if (sasl->step > 0 && token.size == 0) {
        return KL_OK;
    }
    struct kl_token_source *source = sasl->setup->shared;
    if (sasl->step > 0) {
        kl_token_source_renew_soon(source);
        return kl_fail(error, KL_DENIED, "our token was refused: %.*s",
                       KL_STR_ARG(kl_bytes_str(token)));
    }
    struct kl_buf own = { 0 };
    const enum kl_status status = kl_token_source_get(source, &own, error);
    if (status == KL_OK) {
        kl_buf_printf(reply, "n,,\001auth=Bearer %.*s\001\001", KL_STR_ARG(kl_buf_str(&own)));
    }
    kl_buf_fini_secret(&own);
    return status == KL_OK ? KL_AGAIN : status;
}
