/* Turns the users and passwords in the variables of Bitnami's image into login modules and initial
 * SCRAM credentials. The image has a well-known default for every password, and Klamm has none. */
#include <ctype.h>

#include "environment/internal.h"
#include "klamm/config/placeholder.h"
#include "validation/value.h"

#define DEFAULT_MECHANISMS "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512"
#define MODULE_PACKAGE "org.apache.kafka.common.security."

struct user {
    const char *name;
    const char *password; /* NULL if the user is not configured. */
};

struct users {
    struct kl_environment *environment;
    KL_VEC(struct user) clients;
    struct user broker;
    struct user controller;
    struct kl_buf scram; /* The value of klamm.scram.initial.credentials. */
};

/* Splits a variable at commas, semicolons and white space. */
static struct kl_str_list read_list(struct kl_environment *environment, const char *variable)
{
    const char *value = kl_bitnami_variable(environment, variable);
    const struct kl_str text = kl_arena_str(environment->arena, kl_str_from(value ? value : ""));
    for (char *at = (char *)text.data; *at; at++) {
        if (*at == ';' || isspace((unsigned char)*at)) {
            *at = ',';
        }
    }
    return kl_list_split(text, environment->arena);
}

static struct user checked_user(struct kl_environment *environment, const char *variable,
                                const char *name, const char *password)
{
    struct kl_error error;
    if (password && kl_placeholder_check_password(kl_str_from(password), &error) != KL_OK) {
        kl_findings_block(environment->findings, KL_INVALID, "%s: %s", variable, error.message);
        password = NULL;
    }
    return (struct user){ name, password };
}

static void read_clients(struct users *users)
{
    struct kl_environment *environment = users->environment;
    const char *variable = "KAFKA_CLIENT_PASSWORDS";
    const struct kl_str_list names = read_list(environment, "KAFKA_CLIENT_USERS");
    const struct kl_str_list passwords = read_list(environment, variable);
    if (names.count != passwords.count && (names.count > 0 || passwords.count > 1)) {
        kl_findings_block(environment->findings, KL_INVALID,
                          "%s must have one password for each of KAFKA_CLIENT_USERS, and has %zu "
                          "for %zu",
                          variable, passwords.count, names.count);
        return;
    }
    for (size_t i = 0; i < passwords.count; i++) {
        KL_VEC_PUSH(&users->clients,
                    checked_user(environment, variable, names.count ? names.items[i].data : "user",
                                 passwords.items[i].data));
    }
}

static struct user read_node_user(struct kl_environment *environment, const char *name_variable,
                                  const char *password_variable, const char *default_name)
{
    const char *name = kl_bitnami_variable(environment, name_variable);
    const char *password = kl_bitnami_variable(environment, password_variable);
    if (name && !password) {
        kl_findings_block(environment->findings, KL_INVALID,
                          "%s needs %s, because Klamm has no default password", name_variable,
                          password_variable);
    }
    return checked_user(environment, password_variable, name ? name : default_name, password);
}

static void append_quoted(struct kl_buf *out, const char *prefix, const char *text)
{
    kl_buf_printf(out, "\"%s", prefix);
    for (; *text; text++) {
        kl_buf_printf(out, "%s%c", strchr("\\\"{", *text) ? "\\" : "", *text);
    }
    kl_buf_printf(out, "\"");
}

static void append_option(struct kl_buf *out, const char *prefix, const char *name,
                          const char *value)
{
    kl_buf_printf(out, " ");
    append_quoted(out, prefix, name);
    kl_buf_printf(out, "=");
    append_quoted(out, "", value);
}

static bool is_scram(const char *mechanism)
{
    return mechanism && strncasecmp(mechanism, "SCRAM-SHA-", strlen("SCRAM-SHA-")) == 0;
}

/* A field of klamm.scram.initial.credentials has no escapes, only optional quotes. */
static const char *quote_for(const char *text)
{
    return strchr(text, '"') ? "" : "\"";
}

static bool fits_scram_field(const char *text)
{
    return *quote_for(text) || (*text != '"' && !strpbrk(text, ",]"));
}

static void add_scram_user(struct users *users, const char *mechanism, struct user user)
{
    if (!user.password || !is_scram(mechanism)) {
        return;
    }
    if (!fits_scram_field(user.name) || !fits_scram_field(user.password)) {
        kl_findings_block(users->environment->findings, KL_INVALID,
                          "the SCRAM name and password of user %s cannot start with a double "
                          "quote, or hold one together with a comma or a closing bracket",
                          user.name);
        return;
    }
    const char *name_quote = quote_for(user.name);
    const char *quote = quote_for(user.password);
    kl_buf_printf(&users->scram, "SCRAM-SHA-%s=[name=%s%s%s,password=%s%s%s] ",
                  strrchr(mechanism, '-') + 1, name_quote, user.name, name_quote, quote,
                  user.password, quote);
}

static struct kl_str_list enabled_mechanisms(const struct kl_environment *environment)
{
    return kl_list_split(kl_str_from(kl_environment_get(environment, "sasl.enabled.mechanisms")),
                         environment->arena);
}

/* This does not depend on the node's own listeners, because a controller creates the credentials
 * that the brokers' listeners use. */
static void apply_scram_users(struct users *users)
{
    struct kl_environment *environment = users->environment;
    const struct kl_str_list mechanisms = enabled_mechanisms(environment);
    KL_EACH(mechanism, mechanisms) {
        KL_EACH(client, users->clients) {
            add_scram_user(users, mechanism->data, *client);
        }
    }
    add_scram_user(users, kl_environment_get(environment, "sasl.mechanism.inter.broker.protocol"),
                   users->broker);
    add_scram_user(users, kl_environment_get(environment, "sasl.mechanism.controller.protocol"),
                   users->controller);
    if (users->scram.size > 0) {
        kl_environment_default(environment, "klamm.scram.initial.credentials",
                               kl_arena_str(environment->arena, kl_buf_str(&users->scram)).data);
    }
}

/* own is the user as which nodes log in to each other on the listener, if they do. */
static void apply_login_module(struct users *users, const struct kl_environment_listener *listener,
                               const char *mechanism, struct user own)
{
    const bool is_plain = strcasecmp(mechanism, "PLAIN") == 0;
    if (!is_plain && !is_scram(mechanism)) {
        return;
    }
    struct kl_buf module = { 0 };
    kl_buf_printf(&module, MODULE_PACKAGE "%s required",
                  is_plain ? "plain.PlainLoginModule" : "scram.ScramLoginModule");
    KL_EACH(client, users->clients) {
        if (is_plain && client->password && !listener->is_controller) {
            append_option(&module, "user_", client->name, client->password);
        }
    }
    if (own.password) {
        append_option(&module, "", "username", own.name);
        append_option(&module, "", "password", own.password);
    }
    if (own.password && is_plain) {
        append_option(&module, "user_", own.name, own.password);
    }
    struct kl_arena *arena = users->environment->arena;
    const struct kl_str key =
        kl_arena_format(arena, "listener.name.%s.%s.sasl.jaas.config", listener->name, mechanism);
    kl_bitnami_set(users->environment, kl_environment_lower(key, arena),
                   kl_arena_format(arena, "%s;", (const char *)module.data).data);
    kl_buf_fini(&module);
}

static void apply_controller_listener(struct users *users,
                                      const struct kl_environment_listener *listener)
{
    struct kl_environment *environment = users->environment;
    const char *mechanism = kl_environment_get(environment, "sasl.mechanism.controller.protocol");
    if (mechanism && users->controller.password) {
        const struct kl_str key = kl_arena_format(
            environment->arena, "listener.name.%s.sasl.enabled.mechanisms", listener->name);
        kl_bitnami_set(environment, key.data, mechanism);
        apply_login_module(users, listener, mechanism, users->controller);
    }
}

static void apply_broker_listener(struct users *users,
                                  const struct kl_environment_listener *listener)
{
    const struct kl_environment *environment = users->environment;
    const char *name = kl_environment_get(environment, "inter.broker.listener.name");
    name = name ? name : kl_environment_get(environment, "security.inter.broker.protocol");
    const bool is_inter_broker = strcasecmp(name ? name : "INTERNAL", listener->name) == 0;
    const struct kl_str_list mechanisms = enabled_mechanisms(environment);
    KL_EACH(mechanism, mechanisms) {
        apply_login_module(users, listener, mechanism->data,
                           is_inter_broker ? users->broker : (struct user){ 0 });
    }
}

void kl_bitnami_apply_users(struct kl_environment *environment,
                            struct kl_environment_listeners listeners, bool has_jaas_file)
{
    struct users users = {
        .environment = environment,
        .broker = read_node_user(environment, "KAFKA_INTER_BROKER_USER",
                                 "KAFKA_INTER_BROKER_PASSWORD", "user"),
        .controller = read_node_user(environment, "KAFKA_CONTROLLER_USER",
                                     "KAFKA_CONTROLLER_PASSWORD", "controller_user"),
    };
    read_clients(&users);
    if (users.clients.count == 0 && !users.broker.password && !users.controller.password) {
        return;
    }
    kl_environment_default(environment, "sasl.enabled.mechanisms", DEFAULT_MECHANISMS);
    apply_scram_users(&users);
    KL_EACH(listener, listeners) {
        if (listener->has_sasl && !has_jaas_file) {
            (listener->is_controller ? apply_controller_listener : apply_broker_listener)(&users,
                                                                                          listener);
        }
    }
    KL_VEC_FINI(&users.clients);
    kl_buf_fini(&users.scram);
}
