/* Finds the bootstrap servers and the client's credentials in the options, the environment and
 * the client properties file. */
#include "client/client_file.h"

#include "klamm/config/client.h"
#include "klamm/security/sasl.h"
#include "klamm/security/tls.h"

static const char *chosen(const struct kl_cli *cli, const char *option, const char *variable)
{
    const char *inherited = getenv(variable);
    if (kl_cli_has(cli, option)) {
        return kl_cli_value(cli, option);
    }
    return inherited && *inherited ? inherited : NULL;
}

static const char *property_or(struct kl_properties properties, const char *key, const char *other)
{
    const struct kl_property *property = kl_properties_find(properties, kl_str_from(key));
    return property ? property->value.data : other;
}

static void parse_servers(struct kl_cli *cli, const char *list, struct kl_client_file *file)
{
    struct kl_str rest = kl_str_from(list);
    file->servers.items = KL_ARENA_ARRAY(cli->arena, struct kl_host_port, rest.size + 1);
    for (struct kl_str entry; kl_str_split(&rest, ',', &entry);) {
        struct kl_host_port *server = &file->servers.items[file->servers.count++];
        if (!kl_client_address_parse(entry, cli->arena, server)) {
            kl_cli_die(cli, KL_EXIT_USAGE, "a bootstrap server must be HOST:PORT, not '%.*s'",
                       KL_STR_ARG(entry));
        }
    }
}

/* Loads the credentials before connecting, so that a mistake in the file is not reported as a
 * refusal by the broker. */
static enum kl_status check_credentials(const struct kl_config *config, struct kl_error *error)
{
    const struct kl_listener_config *link = kl_config_node(config)->inter_broker_listener;
    enum kl_status status = KL_OK;
    if (link->protocol == KL_PROTOCOL_SSL || link->protocol == KL_PROTOCOL_SASL_SSL) {
        struct kl_tls_context *tls;
        status = kl_tls_context_new(config, link->name, KL_TLS_CLIENT, NULL, &tls, error);
        if (status != KL_OK) {
            return status;
        }
        kl_tls_context_release(tls);
    }
    if (link->protocol == KL_PROTOCOL_SASL_PLAINTEXT || link->protocol == KL_PROTOCOL_SASL_SSL) {
        struct kl_sasl_context *sasl;
        const char *mechanism = kl_config_text(config, KL_SET_SASL_MECHANISM_INTER_BROKER_PROTOCOL);
        status = kl_sasl_client_context_new(config, link->name, mechanism, &sasl, error);
        if (status == KL_OK) {
            kl_sasl_context_release(sasl);
        }
    }
    return status;
}

struct kl_client_file kl_client_file_load(struct kl_cli *cli)
{
    const char *path = chosen(cli, "command-config", "KLAMM_COMMAND_CONFIG");
    struct kl_client_file file = { 0 };
    struct kl_properties properties = { 0 };
    struct kl_error error;
    if ((path && kl_properties_read(path, cli->arena, &properties, &error) != KL_OK) ||
        kl_config_for_client(path, properties, &file.config, &error) != KL_OK) {
        kl_cli_die(cli, KL_EXIT_USAGE, "%s", error.message);
    }
    if (check_credentials(file.config, &error) != KL_OK) {
        kl_cli_die(cli, KL_EXIT_USAGE, "%s: %s", path, error.message);
    }
    const char *servers = chosen(cli, "bootstrap-server", "KLAMM_BOOTSTRAP_SERVER");
    parse_servers(
        cli, servers ? servers : property_or(properties, "bootstrap.servers", "127.0.0.1:9092"),
        &file);
    file.client_id = property_or(properties, "client.id", "klamm");
    return file;
}
