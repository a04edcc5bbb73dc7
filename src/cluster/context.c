/* Implements the services that the parts of the controller client share. */
#include "context.h"

#include "klamm/base/backoff.h"

#define MAX_BACKOFF_FACTOR 10

void kl_cluster_context_init(struct kl_cluster_context *context,
                             const struct kl_cluster_options *options)
{
    context->options = *options;
    context->static_config = kl_rcu_acquire(options->config);
    context->node = kl_config_node(context->static_config);
    context->request_timeout_ms =
        kl_config_long(context->static_config, KL_SET_CONTROLLER_QUORUM_REQUEST_TIMEOUT_MS);
}

void kl_cluster_context_fini(struct kl_cluster_context *context)
{
    kl_config_release(context->static_config);
    free(context->cluster_id);
}

void kl_cluster_context_begin_work(struct kl_cluster_context *context)
{
    context->work_count++;
}

void kl_cluster_context_end_work(struct kl_cluster_context *context)
{
    if (--context->work_count == 0 && context->idle) {
        struct kl_latch *idle = context->idle;
        context->idle = NULL;
        kl_latch_open(idle);
    }
}

void kl_cluster_context_fail(struct kl_cluster_context *context, const char *format, ...)
{
    if (context->has_failed) {
        return;
    }
    context->has_failed = true;
    struct kl_buf message = { 0 };
    va_list args;
    va_start(args, format);
    kl_buf_vprintf(&message, format, args);
    va_end(args);
    context->options.on_failed(context->options.arg, kl_buf_str(&message).data);
    kl_buf_fini(&message);
}

static struct kl_client *new_client(struct kl_cluster_context *context, const char *host,
                                    uint16_t port, struct kl_socket_server *local,
                                    const char *purpose)
{
    char *client_id = kl_format("broker-%d-%s", context->node->id, purpose);
    const struct kl_client_options options = {
        .loop = context->options.loop,
        .executors = context->options.executors,
        .config = context->options.config,
        .target = KL_TO_CONTROLLER,
        .host = host,
        .port = port,
        .local = local,
        .client_id = client_id,
    };
    struct kl_client *client = kl_client_new(&options);
    free(client_id);
    return client;
}

struct kl_client *kl_cluster_context_connect(struct kl_cluster_context *context,
                                             const struct kl_locator *locator, const char *purpose)
{
    return new_client(context, locator->host, locator->port,
                      locator->is_local ? context->controller_net : NULL, purpose);
}

struct kl_client *kl_cluster_context_connect_to(struct kl_cluster_context *context,
                                                const struct kl_host_port *address,
                                                const char *purpose)
{
    return new_client(context, address->host, address->port, NULL, purpose);
}

int64_t kl_cluster_context_backoff_ms(const struct kl_cluster_context *context, int64_t *backoff_ms)
{
    const int64_t base_ms =
        kl_config_long(context->static_config, KL_SET_CONTROLLER_QUORUM_RETRY_BACKOFF_MS);
    return kl_backoff_next_ms(backoff_ms, base_ms, base_ms * MAX_BACKOFF_FACTOR);
}
