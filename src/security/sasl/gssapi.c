/* The GSSAPI mechanism (RFC 4752): Kerberos, with the keytab and principal from the JAAS
 * configuration. Credentials are acquired for each exchange and passed to cyrus-sasl. So each
 * listener can have its own, a replaced keytab takes effect at once, and a configured keytab needs
 * no environment variable or ticket file. */
#include <gssapi/gssapi_ext.h>
#include <gssapi/gssapi_krb5.h>
#include <krb5.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>

#include "listener_setting.h"
#include "principal_mapping.h"
#include "sasl/cyrus.h"

struct kerberos {
    const char *principal;
    const char *keytab; /* NULL for the system's default keytab. */
    const char *cache;  /* A client's ticket cache. NULL for the user's default cache. */
    /* The service name, which is the first component of the other nodes' principals. */
    const char *service;
    const char *default_realm;
    struct kl_name_rules *rules;
};

static enum kl_status fail_gss(struct kl_error *error, const struct kerberos *kerberos,
                               OM_uint32 major, OM_uint32 minor)
{
    OM_uint32 ignored;
    OM_uint32 more = 0;
    gss_buffer_desc text = GSS_C_EMPTY_BUFFER;
    gss_display_status(&ignored, minor ? minor : major, minor ? GSS_C_MECH_CODE : GSS_C_GSS_CODE,
                       GSS_C_NO_OID, &more, &text);
    kl_fail(error, KL_DENIED, "there are no Kerberos credentials for %s: %.*s", kerberos->principal,
            (int)text.length, (const char *)text.value);
    gss_release_buffer(&ignored, &text);
    return KL_DENIED;
}

static void release_credential(void *credential)
{
    OM_uint32 ignored;
    gss_release_cred(&ignored, (gss_cred_id_t *)&credential);
}

static char replay_cache[64];

/* MIT Kerberos has only replay caches in files, by default in /var/tmp, which a container may not
 * be able to write. An anonymous file keeps the cache in memory, as Java does. The library opens it
 * by name for each login, and the descriptor stays open for that. */
static void create_replay_cache(void)
{
    const int fd = memfd_create("kerberos-replay-cache", MFD_CLOEXEC);
    if (fd >= 0) {
        (void)snprintf(replay_cache, sizeof(replay_cache), "file2:/proc/self/fd/%d", fd);
    }
}

/* Acquires a credential that lives as long as arena. For a client, MIT Kerberos gets a new ticket
 * with the keytab whenever the cached ticket is missing or past half its lifetime. */
static enum kl_status acquire(const struct kl_sasl_setup *setup, struct kl_arena *arena,
                              gss_cred_id_t *credential, struct kl_error *error)
{
    const struct kerberos *kerberos = setup->shared;
    gss_key_value_element_desc places[3];
    gss_key_value_set_desc store = { .elements = places };
    if (kerberos->keytab) {
        places[store.count++] =
            (gss_key_value_element_desc){ setup->is_server ? "keytab" : "client_keytab",
                                          kerberos->keytab };
    }
    if (kerberos->cache) {
        places[store.count++] = (gss_key_value_element_desc){ "ccache", kerberos->cache };
    }
    if (setup->is_server) {
        static pthread_once_t once = PTHREAD_ONCE_INIT;
        pthread_once(&once, create_replay_cache);
        places[store.count++] =
            (gss_key_value_element_desc){ "rcache", *replay_cache ? replay_cache : "dfl:" };
    }

    OM_uint32 minor = 0;
    gss_name_t name = GSS_C_NO_NAME;
    gss_buffer_desc text = { strlen(kerberos->principal), (char *)kerberos->principal };
    OM_uint32 major = gss_import_name(&minor, &text, GSS_KRB5_NT_PRINCIPAL_NAME, &name);
    if (!GSS_ERROR(major)) {
        major = gss_acquire_cred_from(&minor, name, GSS_C_INDEFINITE, gss_mech_set_krb5,
                                      setup->is_server ? GSS_C_ACCEPT : GSS_C_INITIATE,
                                      store.count > 0 ? &store : GSS_C_NO_CRED_STORE, credential,
                                      NULL, NULL);
    }
    const enum kl_status status =
        GSS_ERROR(major) ? fail_gss(error, kerberos, major, minor) : KL_OK;
    gss_release_name(&minor, &name);
    if (status == KL_OK) {
        kl_arena_on_fini(arena, release_credential, *credential);
    }
    return status;
}

static enum kl_status read_login(struct kl_sasl_setup *setup, struct kl_error *error)
{
    struct kerberos *kerberos = setup->shared = KL_ARENA_NEW(setup->arena, struct kerberos);
    kerberos->principal = kl_jaas_option(setup->login, "principal");
    kerberos->keytab = kl_jaas_option(setup->login, "keyTab");
    if (!kerberos->principal) {
        return kl_fail(error, KL_INVALID,
                       "sasl.jaas.config, or a JAAS file, must give %s a principal and a keyTab; "
                       "or take GSSAPI out of sasl.enabled.mechanisms",
                       setup->mechanism->login_class);
    }
    return kl_cyrus_require_plugin(setup, error);
}

static const char *find_default_realm(struct kl_arena *arena)
{
    krb5_context library = NULL;
    char *realm = NULL;
    if (krb5_init_context(&library) != 0) {
        return NULL;
    }
    const char *copy = krb5_get_default_realm(library, &realm) == 0
                           ? kl_arena_str(arena, kl_str_from(realm)).data
                           : NULL;
    krb5_free_default_realm(library, realm);
    krb5_free_context(library);
    return copy;
}

static void free_rules(void *rules)
{
    kl_name_rules_free(rules);
}

static enum kl_status prepare_server(struct kl_sasl_setup *setup, const struct kl_config *config,
                                     const char *listener, struct kl_error *error)
{
    enum kl_status status = read_login(setup, error);
    if (status != KL_OK) {
        return status;
    }
    struct kerberos *kerberos = setup->shared;
    kerberos->default_realm = find_default_realm(setup->arena);
    status = kl_kerberos_rules_parse(
        kl_listener_text(config, KL_SET_SASL_KERBEROS_PRINCIPAL_TO_LOCAL_RULES, listener),
        &kerberos->rules, error);
    if (status != KL_OK) {
        kl_error_prefix(error, "sasl.kerberos.principal.to.local.rules");
        return status;
    }
    kl_arena_on_fini(setup->arena, free_rules, kerberos->rules);

    /* Acquire a credential now, so that a keytab without the principal fails at startup and not at
     * the first client's login. */
    gss_cred_id_t trial = GSS_C_NO_CREDENTIAL;
    return acquire(setup, setup->arena, &trial, error);
}

static enum kl_status prepare_client(struct kl_sasl_setup *setup, const struct kl_config *config,
                                     const char *listener, struct kl_error *error)
{
    const enum kl_status status = read_login(setup, error);
    if (status != KL_OK) {
        return status;
    }
    struct kerberos *kerberos = setup->shared;
    kerberos->cache =
        kerberos->keytab
            ? kl_arena_format(setup->arena, "MEMORY:klamm-%s", kerberos->principal).data
            : kl_jaas_option(setup->login, "ticketCache");
    const char *service =
        kl_mechanism_text(config, KL_SET_SASL_KERBEROS_SERVICE_NAME, listener, "GSSAPI");
    kerberos->service = service ? kl_arena_str(setup->arena, kl_str_from(service)).data
                                : kl_jaas_option(setup->login, "serviceName");
    return kerberos->service ? KL_OK
                             : kl_fail(error, KL_INVALID,
                                       "sasl.kerberos.service.name is needed to reach other nodes");
}

/* Java clients send their principal as the authorization id. Like Kafka, Klamm ignores that id, and
 * takes the user from the ticket alone. */
static int ignore_requested_identity(void)
{
    return SASL_OK;
}

static int on_get_authorization_id(void *arg, int id, const char **name, unsigned *size)
{
    (void)arg;
    (void)id;
    *name = "";
    if (size) {
        *size = 0;
    }
    return SASL_OK;
}

static enum kl_status step(struct kl_sasl *sasl, struct kl_bytes token, struct kl_buf *reply,
                           struct kl_error *error)
{
    static const sasl_callback_t callbacks[] = {
        { SASL_CB_PROXY_POLICY, ignore_requested_identity, NULL },
        { SASL_CB_USER, KL_CYRUS_CALLBACK(on_get_authorization_id), NULL },
        { SASL_CB_LIST_END, NULL, NULL },
    };
    if (sasl->step == 0) {
        const struct kerberos *kerberos = sasl->setup->shared;
        gss_cred_id_t credential = GSS_C_NO_CREDENTIAL;
        enum kl_status status = acquire(sasl->setup, &sasl->arena, &credential, error);
        if (status == KL_OK) {
            status = kl_cyrus_open(sasl, kerberos->service ? kerberos->service : "kafka", callbacks,
                                   error);
        }
        if (status != KL_OK) {
            return status;
        }
        sasl_setprop(sasl->state, SASL_GSS_CREDS, credential);
    }
    return kl_cyrus_step(sasl, token, reply, error);
}

static enum kl_status map_principal(struct kl_sasl *sasl, struct kl_error *error)
{
    const struct kerberos *kerberos = sasl->setup->shared;
    const void *property = NULL;
    if (sasl_getprop(sasl->state, SASL_AUTHUSER, &property) != SASL_OK || !property) {
        return kl_fail(error, KL_DENIED, "the client's Kerberos principal cannot be read");
    }
    /* cyrus-sasl strips the default realm from the principal. Restore it, because the mapping rules
     * need it. */
    struct kl_str principal = kl_str_from(property);
    if (!strchr(principal.data, '@') && kerberos->default_realm) {
        principal = kl_arena_format(&sasl->arena, "%s@%s", principal.data, kerberos->default_realm);
    }
    char *user = kl_kerberos_rules_apply(kerberos->rules, principal, kerberos->default_realm);
    if (!user) {
        return kl_fail(error, KL_DENIED, "sasl.kerberos.principal.to.local.rules gives %s no name",
                       principal.data);
    }
    kl_arena_on_fini(&sasl->arena, free, user);
    sasl->user = user;
    return KL_OK;
}

static enum kl_status step_server(struct kl_sasl *sasl, struct kl_bytes token, struct kl_buf *reply,
                                  struct kl_error *error)
{
    const enum kl_status status = step(sasl, token, reply, error);
    return status == KL_OK ? map_principal(sasl, error) : status;
}

const struct kl_sasl_mechanism kl_sasl_gssapi = {
    .name = "GSSAPI",
    .login_class = "com.sun.security.auth.module.Krb5LoginModule",
    .client_error = "Authentication failed: the Kerberos credentials were refused",
    .server = { .prepare = prepare_server, .step = step_server, .blocks = true },
    .client = { .prepare = prepare_client, .step = step, .blocks = true },
};
