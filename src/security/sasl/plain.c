/* The PLAIN mechanism (RFC 4616). Users come from the JAAS options user_<name>="<password>". */
#include "klamm/base/crypto.h"
#include "klamm/base/map.h"
#include "sasl/cyrus.h"

#define USER_PREFIX "user_"

static void free_users(void *users)
{
    kl_map_fini(users);
}

static enum kl_status prepare_server(struct kl_sasl_setup *setup, const struct kl_config *config,
                                     const char *listener, struct kl_error *error)
{
    (void)config;
    (void)listener;
    if (!setup->login) {
        return kl_fail(error, KL_INVALID, "sasl.jaas.config, or a JAAS file, must list users in %s",
                       setup->mechanism->login_class);
    }
    struct kl_map *users = setup->shared = KL_ARENA_NEW(setup->arena, struct kl_map);
    kl_arena_on_fini(setup->arena, free_users, users);
    for (struct kl_jaas_option *option = setup->login->options; option; option = option->next) {
        if (kl_str_starts_with(kl_str_from(option->name), KL_STR(USER_PREFIX))) {
            const struct kl_bytes name =
                kl_str_bytes(kl_str_from(option->name + strlen(USER_PREFIX)));
            if (!kl_map_get(users, name)) {
                kl_map_put(users, name, option);
            }
        }
    }
    return kl_cyrus_require_plugin(setup, error);
}

/* The state of a server's exchange that the cyrus-sasl callback needs. */
struct attempt {
    struct kl_sasl *sasl;
    const char *name;
    bool is_authenticated;
    sasl_callback_t callbacks[2];
};

static int check_password(sasl_conn_t *connection, void *arg, const char *name,
                          const char *password, unsigned password_size, struct propctx *properties)
{
    (void)connection;
    (void)properties;
    struct attempt *attempt = arg;
    const struct kl_jaas_option *user =
        kl_map_get(attempt->sasl->setup->shared, kl_str_bytes(kl_str_from(name)));
    /* Compare for an unknown user too, so that the timing does not reveal which users exist. */
    const bool matches =
        kl_secret_matches(kl_str_bytes(kl_str_from(user ? user->value : "")),
                          (struct kl_bytes){ (const uint8_t *)password, password_size });
    attempt->name = kl_arena_str(&attempt->sasl->arena, kl_str_from(name)).data;
    attempt->is_authenticated = user && matches && password_size > 0;
    return attempt->is_authenticated ? SASL_OK : SASL_BADAUTH;
}

static enum kl_status step_server(struct kl_sasl *sasl, struct kl_bytes token, struct kl_buf *reply,
                                  struct kl_error *error)
{
    struct attempt *attempt = KL_ARENA_NEW(&sasl->arena, struct attempt);
    attempt->sasl = sasl;
    attempt->callbacks[0] = (sasl_callback_t){ SASL_CB_SERVER_USERDB_CHECKPASS,
                                               KL_CYRUS_CALLBACK(check_password), attempt };
    enum kl_status status = kl_cyrus_open(sasl, "kafka", attempt->callbacks, error);
    if (status == KL_OK) {
        status = kl_cyrus_step(sasl, token, reply, error);
    }
    if (!attempt->name) {
        return kl_fail(error, KL_DENIED, "the PLAIN message is malformed");
    }
    if (!attempt->is_authenticated) {
        return kl_fail(error, KL_DENIED, "user %s is unknown or gave the wrong password",
                       attempt->name);
    }
    if (status != KL_OK) {
        return kl_fail(error, KL_DENIED, "user %s asked to act as another", attempt->name);
    }
    sasl->user = attempt->name;
    return KL_OK;
}

static enum kl_status prepare_client(struct kl_sasl_setup *setup, const struct kl_config *config,
                                     const char *listener, struct kl_error *error)
{
    const enum kl_status status = kl_sasl_require_password(setup, config, listener, error);
    return status == KL_OK ? kl_cyrus_require_plugin(setup, error) : status;
}

static int on_get_name(void *arg, int id, const char **name, unsigned *size)
{
    const struct kl_sasl *sasl = arg;
    *name = id == SASL_CB_AUTHNAME ? kl_jaas_option(sasl->setup->login, "username") : "";
    if (size) {
        *size = (unsigned)strlen(*name);
    }
    return SASL_OK;
}

static int on_get_password(sasl_conn_t *connection, void *arg, int id, sasl_secret_t **secret)
{
    (void)connection;
    (void)id;
    struct kl_sasl *sasl = arg;
    const char *password = kl_jaas_option(sasl->setup->login, "password");
    *secret = kl_arena_alloc(&sasl->arena, sizeof(**secret) + strlen(password));
    (*secret)->len = strlen(password);
    memcpy((*secret)->data, password, (*secret)->len + 1);
    return SASL_OK;
}

static enum kl_status step_client(struct kl_sasl *sasl, struct kl_bytes token, struct kl_buf *reply,
                                  struct kl_error *error)
{
    sasl_callback_t *callbacks = KL_ARENA_ARRAY(&sasl->arena, sasl_callback_t, 4);
    callbacks[0] = (sasl_callback_t){ SASL_CB_AUTHNAME, KL_CYRUS_CALLBACK(on_get_name), sasl };
    callbacks[1] = (sasl_callback_t){ SASL_CB_USER, KL_CYRUS_CALLBACK(on_get_name), sasl };
    callbacks[2] = (sasl_callback_t){ SASL_CB_PASS, KL_CYRUS_CALLBACK(on_get_password), sasl };
    const enum kl_status status = kl_cyrus_open(sasl, "kafka", callbacks, error);
    return status == KL_OK ? kl_cyrus_step(sasl, token, reply, error) : status;
}

const struct kl_sasl_mechanism kl_sasl_plain = {
    .name = "PLAIN",
    .login_class = "org.apache.kafka.common.security.plain.PlainLoginModule",
    .client_error = "Authentication failed: Invalid username or password",
    .server = { .prepare = prepare_server, .step = step_server },
    .client = { .prepare = prepare_client, .step = step_client },
};
