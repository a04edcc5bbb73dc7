/* Creates SASL contexts and exchanges, and dispatches each step to its mechanism. */
#include "klamm/security/sasl.h"

#include "klamm/base/assert.h"
#include "klamm/base/ref.h"
#include "klamm/base/vec.h"
#include "klamm/config/system_properties.h"
#include "listener_setting.h"
#include "sasl/internal.h"

#define NO_MECHANISMS "sasl.enabled.mechanisms is empty"

static const struct kl_sasl_mechanism *const mechanisms[] = {
    &kl_sasl_plain,  &kl_sasl_scram_sha_256, &kl_sasl_scram_sha_512,
    &kl_sasl_gssapi, &kl_sasl_oauthbearer,
};

struct kl_sasl_context {
    struct kl_ref ref;
    struct kl_arena arena;
    size_t count;
    struct kl_str names[KL_COUNT_OF(mechanisms)];
    struct kl_sasl_setup setups[KL_COUNT_OF(mechanisms)];
};

static const struct kl_sasl_side *side_of(const struct kl_sasl_setup *setup)
{
    return setup->is_server ? &setup->mechanism->server : &setup->mechanism->client;
}

static const struct kl_sasl_setup *find_setup(const struct kl_sasl_context *context,
                                              struct kl_str name)
{
    for (size_t i = 0; i < context->count; i++) {
        if (kl_str_equal(context->names[i], name)) {
            return &context->setups[i];
        }
    }
    return NULL;
}

static bool is_login_class_known(const char *name)
{
    for (size_t i = 0; i < KL_COUNT_OF(mechanisms); i++) {
        if (strcmp(mechanisms[i]->login_class, name) == 0) {
            return true;
        }
    }
    return false;
}

static bool is_login_class_allowed(const char *name)
{
    const char *allowed = "org.apache.kafka.allowed.login.modules";
    return kl_system_property_lists(allowed, name) ||
           (kl_system_property_allows(allowed, name) &&
            !kl_system_property_lists("org.apache.kafka.disallowed.login.modules", name));
}

static enum kl_status find_login(struct kl_sasl_setup *setup, const struct kl_config *config,
                                 const char *listener, struct kl_error *error)
{
    struct kl_jaas_module *module;
    const enum kl_status status =
        kl_jaas_load(config, listener, setup->mechanism->name, setup->arena, &module, error);
    for (; status == KL_OK && module; module = module->next) {
        if (!is_login_class_known(module->class_name)) {
            return kl_fail(error, KL_UNSUPPORTED,
                           "JAAS names a custom login module, which needs Java; use %s",
                           setup->mechanism->login_class);
        }
        if (!is_login_class_allowed(module->class_name)) {
            return kl_fail(error, KL_DENIED,
                           "org.apache.kafka.allowed.login.modules or "
                           "org.apache.kafka.disallowed.login.modules forbids %s",
                           module->class_name);
        }
        if (!setup->login && strcmp(module->class_name, setup->mechanism->login_class) == 0) {
            setup->login = module;
        }
    }
    return status;
}

static enum kl_status add_mechanism(struct kl_sasl_context *context, struct kl_sasl_setup setup,
                                    struct kl_str name, const struct kl_config *config,
                                    const char *listener, struct kl_error *error)
{
    for (size_t i = 0; i < KL_COUNT_OF(mechanisms); i++) {
        setup.mechanism =
            kl_str_is_nocase(name, mechanisms[i]->name) ? mechanisms[i] : setup.mechanism;
    }
    if (!setup.mechanism) {
        return kl_fail(error, KL_UNSUPPORTED, "the SASL mechanism %.*s is unknown",
                       KL_STR_ARG(name));
    }
    name = kl_str_from(setup.mechanism->name);
    if (find_setup(context, name)) {
        return KL_OK;
    }
    struct kl_sasl_setup *added = &context->setups[context->count];
    context->names[context->count++] = name;
    *added = setup;
    added->arena = &context->arena;

    enum kl_status status = find_login(added, config, listener, error);
    if (status == KL_OK) {
        status = side_of(added)->prepare(added, config, listener, error);
    }
    if (status != KL_OK) {
        kl_error_prefix(error, "SASL %s", name.data);
    }
    return status;
}

static enum kl_status new_context(struct kl_sasl_setup setup, struct kl_str_list names,
                                  const struct kl_config *config, const char *listener,
                                  struct kl_sasl_context **context, struct kl_error *error)
{
    struct kl_sasl_context *made = KL_NEW(struct kl_sasl_context);
    kl_ref_init(&made->ref);
    KL_EACH(name, names) {
        const enum kl_status status = add_mechanism(made, setup, *name, config, listener, error);
        if (status != KL_OK) {
            kl_sasl_context_release(made);
            return status;
        }
    }
    *context = made;
    return KL_OK;
}

enum kl_status kl_sasl_server_context_new(const struct kl_config *config, const char *listener,
                                          struct kl_rcu_pointer *image,
                                          struct kl_sasl_context **context, struct kl_error *error)
{
    const struct kl_str_list names =
        kl_config_for_listener(config, KL_SET_SASL_ENABLED_MECHANISMS, listener)->list;
    if (names.count == 0) {
        return kl_fail(error, KL_INVALID, NO_MECHANISMS);
    }
    const struct kl_sasl_setup setup = { .is_server = true, .image = image };
    return new_context(setup, names, config, listener, context, error);
}

void kl_sasl_server_check(const struct kl_config *config, const char *listener,
                          struct kl_findings *findings)
{
    const struct kl_str_list names =
        kl_config_for_listener(config, KL_SET_SASL_ENABLED_MECHANISMS, listener)->list;
    if (names.count == 0) {
        kl_findings_block(findings, KL_INVALID, "listener %s: " NO_MECHANISMS, listener);
    }
    KL_EACH(name, names) {
        struct kl_sasl_context *context = NULL;
        struct kl_error error;
        const enum kl_status status =
            new_context((struct kl_sasl_setup){ .is_server = true },
                        (struct kl_str_list){ name, 1 }, config, listener, &context, &error);
        if (status != KL_OK) {
            kl_findings_block(findings, status, "listener %s: %s", listener, error.message);
        }
        kl_sasl_context_release(context);
    }
}

enum kl_status kl_sasl_client_context_new(const struct kl_config *config, const char *listener,
                                          const char *mechanism, struct kl_sasl_context **context,
                                          struct kl_error *error)
{
    const struct kl_str name = kl_str_from(mechanism);
    return new_context((struct kl_sasl_setup){ 0 }, (struct kl_str_list){ &name, 1 }, config,
                       listener, context, error);
}

void kl_sasl_context_retain(struct kl_sasl_context *context)
{
    kl_ref_acquire(&context->ref);
}

void kl_sasl_context_release(struct kl_sasl_context *context)
{
    if (context && kl_ref_release(&context->ref)) {
        kl_arena_fini(&context->arena);
        free(context);
    }
}

const struct kl_str *kl_sasl_mechanisms(const struct kl_sasl_context *context, size_t *count)
{
    *count = context->count;
    return context->names;
}

struct kl_sasl *kl_sasl_new(struct kl_sasl_context *context, struct kl_str mechanism,
                            const char *host)
{
    const struct kl_sasl_setup *setup = find_setup(context, mechanism);
    if (!setup) {
        return NULL;
    }
    kl_sasl_context_retain(context);
    struct kl_sasl *sasl = kl_alloc(sizeof(*sasl));
    *sasl = (struct kl_sasl){ .context = context, .setup = setup, .expiry_ms = INT64_MAX };
    sasl->host = kl_arena_str(&sasl->arena, kl_str_from(host)).data;
    return sasl;
}

void kl_sasl_free(struct kl_sasl *sasl)
{
    if (sasl) {
        kl_arena_fini(&sasl->arena);
        kl_sasl_context_release(sasl->context);
        free(sasl);
    }
}

bool kl_sasl_step_blocks(const struct kl_sasl *sasl)
{
    return side_of(sasl->setup)->blocks || sasl->next_step_blocks;
}

enum kl_status kl_sasl_step(struct kl_sasl *sasl, struct kl_bytes token, struct kl_buf *reply,
                            struct kl_error *error)
{
    if (sasl->is_over) {
        return kl_fail(error, KL_INVALID, "a token came after the end of the exchange");
    }
    const enum kl_status status =
        side_of(sasl->setup)->step(sasl, token.data ? token : KL_BYTES_EMPTY, reply, error);
    sasl->step++;
    sasl->is_over = status != KL_AGAIN;
    KL_ASSERT(status != KL_OK || !sasl->setup->is_server || sasl->user);
    return status;
}

const char *kl_sasl_client_error(const struct kl_sasl *sasl)
{
    return sasl->setup->mechanism->client_error;
}

const char *kl_sasl_user(const struct kl_sasl *sasl)
{
    return sasl->user;
}

int64_t kl_sasl_expiry_ms(const struct kl_sasl *sasl)
{
    return sasl->expiry_ms;
}

struct kl_str kl_sasl_token_id(const struct kl_sasl *sasl)
{
    return sasl->token_id;
}

enum kl_status kl_sasl_require_password(struct kl_sasl_setup *setup, const struct kl_config *config,
                                        const char *listener, struct kl_error *error)
{
    (void)config;
    (void)listener;
    if (kl_jaas_option(setup->login, "username") && kl_jaas_option(setup->login, "password")) {
        return KL_OK;
    }
    return kl_fail(error, KL_INVALID,
                   "to log in to other nodes, sasl.jaas.config needs %s with username and password",
                   setup->mechanism->login_class);
}
