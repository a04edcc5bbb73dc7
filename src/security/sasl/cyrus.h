/* Runs an exchange through cyrus-sasl, which is kept from its own files and user databases.
 * Threads: as for the exchange. */
#pragma once

#include <sasl/sasl.h>

#include "sasl/internal.h"

/* cyrus-sasl takes every callback as this one type. */
#define KL_CYRUS_CALLBACK(function) ((int (*)(void))(void (*)(void))(function))

/* Starts the library on first use, and checks that it has the mechanism's plug-in.
 * Threads: any that may block. */
KL_MUST_USE enum kl_status kl_cyrus_require_plugin(const struct kl_sasl_setup *setup,
                                                   struct kl_error *error);

/* Makes sasl->state a sasl_conn_t. callbacks ends with SASL_CB_LIST_END, and is retained. */
KL_MUST_USE enum kl_status kl_cyrus_open(struct kl_sasl *sasl, const char *service,
                                         const sasl_callback_t *callbacks, struct kl_error *error);

/* As kl_sasl_step, except that it sets no user. */
KL_MUST_USE enum kl_status kl_cyrus_step(struct kl_sasl *sasl, struct kl_bytes token,
                                         struct kl_buf *reply, struct kl_error *error);
