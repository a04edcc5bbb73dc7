/* Initializes cyrus-sasl, and runs the steps of PLAIN and GSSAPI exchanges through it. */
#include "sasl/cyrus.h"

#include <pthread.h>

#include "klamm/base/alloc.h"

static int start_result;
static pthread_once_t start_once = PTHREAD_ONCE_INIT;

static void *new_mutex(void)
{
    pthread_mutex_t *mutex = kl_alloc(sizeof(pthread_mutex_t));
    pthread_mutex_init(mutex, NULL);
    return mutex;
}

static int lock_mutex(void *mutex)
{
    return pthread_mutex_lock(mutex) == 0 ? SASL_OK : SASL_FAIL;
}

static int unlock_mutex(void *mutex)
{
    return pthread_mutex_unlock(mutex) == 0 ? SASL_OK : SASL_FAIL;
}

static void free_mutex(void *mutex)
{
    pthread_mutex_destroy(mutex);
    free(mutex);
}

/* When Klamm's password callback rejects a user, cyrus-sasl falls back to the system's user
 * database. Configuring a check method that does not exist disables that fallback. */
static int on_get_option(void *arg, const char *plugin, const char *name, const char **value,
                         unsigned *size)
{
    static const char none[] = "none";
    (void)arg;
    (void)plugin;
    if (strcmp(name, "pwcheck_method") != 0 && strcmp(name, "auxprop_plugin") != 0) {
        return SASL_FAIL;
    }
    *value = none;
    if (size) {
        *size = sizeof(none) - 1;
    }
    return SASL_OK;
}

static int on_verify_file(void *arg, const char *path, sasl_verify_type_t type)
{
    (void)arg;
    const bool is_wanted = strstr(path, "/libplain.") || strstr(path, "/libgssapiv2.");
    return type == SASL_VRFY_PLUGIN && is_wanted ? SASL_OK : SASL_CONTINUE;
}

/* Without this callback, cyrus-sasl logs to syslog. Klamm gets the relevant errors from
 * sasl_errdetail instead. */
static int drop_log_line(void *arg, int level, const char *line)
{
    (void)arg;
    (void)level;
    (void)line;
    return SASL_OK;
}

/* Rejects an overlong user name before cyrus-sasl's own check does. That check leaks a copy of the
 * name, so an unauthenticated client could repeat it until memory ran out. */
static int limit_name(sasl_conn_t *connection, void *arg, const char *name, unsigned size,
                      unsigned flags, const char *realm, char *out, unsigned room,
                      unsigned *out_size)
{
    (void)arg;
    (void)flags;
    (void)realm;
    if (size >= room) {
        sasl_seterror(connection, 0, "a user's name is too long");
        return SASL_BUFOVER;
    }
    memmove(out, name, size);
    out[size] = '\0';
    *out_size = size;
    return SASL_OK;
}

static void start_library(void)
{
    static const sasl_callback_t callbacks[] = {
        { SASL_CB_GETOPT, KL_CYRUS_CALLBACK(on_get_option), NULL },
        { SASL_CB_VERIFYFILE, KL_CYRUS_CALLBACK(on_verify_file), NULL },
        { SASL_CB_LOG, KL_CYRUS_CALLBACK(drop_log_line), NULL },
        { SASL_CB_CANON_USER, KL_CYRUS_CALLBACK(limit_name), NULL },
        { SASL_CB_LIST_END, NULL, NULL },
    };
    sasl_set_mutex(new_mutex, lock_mutex, unlock_mutex, free_mutex);
    start_result = sasl_server_init(callbacks, NULL);
    if (start_result == SASL_OK) {
        start_result = sasl_client_init(callbacks);
    }
}

enum kl_status kl_cyrus_require_plugin(const struct kl_sasl_setup *setup, struct kl_error *error)
{
    pthread_once(&start_once, start_library);
    if (start_result != SASL_OK) {
        return kl_fail(error, KL_IO, "cyrus-sasl cannot start: %s",
                       sasl_errstring(start_result, NULL, NULL));
    }
    for (const char **name = sasl_global_listmech(); name && *name; name++) {
        if (strcmp(*name, setup->mechanism->name) == 0) {
            return KL_OK;
        }
    }
    return kl_fail(error, KL_UNSUPPORTED, "cyrus-sasl lacks the plug-in; on Debian, install %s",
                   setup->mechanism == &kl_sasl_gssapi ? "libsasl2-modules-gssapi-mit"
                                                       : "libsasl2-modules");
}

static void dispose(void *connection)
{
    sasl_dispose((sasl_conn_t **)&connection);
}

enum kl_status kl_cyrus_open(struct kl_sasl *sasl, const char *service,
                             const sasl_callback_t *callbacks, struct kl_error *error)
{
    /* A server's host name is never used, but if none were given, cyrus-sasl would look one up. */
    sasl_conn_t *connection = NULL;
    const int result =
        sasl->setup->is_server
            ? sasl_server_new(service, "localhost", NULL, NULL, NULL, callbacks, 0, &connection)
            : sasl_client_new(service, sasl->host, NULL, NULL, callbacks, 0, &connection);
    if (result != SASL_OK) {
        return kl_fail(error, KL_IO, "cyrus-sasl: %s", sasl_errstring(result, NULL, NULL));
    }
    sasl->state = connection;
    kl_arena_on_fini(&sasl->arena, dispose, connection);

    /* Kafka uses SASL to authenticate, never to encrypt. */
    const sasl_security_properties_t no_security_layer = { 0 };
    sasl_setprop(connection, SASL_SEC_PROPS, &no_security_layer);
    return KL_OK;
}

enum kl_status kl_cyrus_step(struct kl_sasl *sasl, struct kl_bytes token, struct kl_buf *reply,
                             struct kl_error *error)
{
    sasl_conn_t *connection = sasl->state;
    const char *name = sasl->setup->mechanism->name;
    const char *in = kl_arena_str(&sasl->arena, kl_bytes_str(token)).data;
    const unsigned in_size = (unsigned)token.size;
    const char *out = NULL;
    unsigned out_size = 0;
    int result;
    if (sasl->setup->is_server) {
        result = sasl->step == 0 ? sasl_server_start(connection, name, in, in_size, &out, &out_size)
                                 : sasl_server_step(connection, in, in_size, &out, &out_size);
    } else {
        result = sasl->step == 0 ? sasl_client_start(connection, name, NULL, &out, &out_size, NULL)
                                 : sasl_client_step(connection, in, in_size, NULL, &out, &out_size);
    }
    if (result != SASL_OK && result != SASL_CONTINUE) {
        return kl_fail(error, KL_DENIED, "%s", sasl_errdetail(connection));
    }
    kl_buf_append(reply, out, out_size);
    return result == SASL_OK ? KL_OK : KL_AGAIN;
}
