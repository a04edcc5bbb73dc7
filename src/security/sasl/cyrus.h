/* Runs a SASL exchange through cyrus-sasl, which is set up so that it uses none of its own
 * configuration files or user databases.
 * Threads: the thread that runs the exchange. */
#pragma once

#include <sasl/sasl.h>

#include "sasl/internal.h"

/* cyrus-sasl declares all callbacks with one function type, so each needs this cast. */
#define KL_CYRUS_CALLBACK(function) ((int (*)(void))(void (*)(void))(function))

/* Initializes cyrus-sasl on first use, and checks that the mechanism's plug-in is installed.
 * Threads: any that may block. */
KL_MUST_USE enum kl_status kl_cyrus_require_plugin(const struct kl_sasl_setup *setup,
                                                   struct kl_error *error);

/* Creates a sasl_conn_t and stores it in sasl->state. callbacks must end with SASL_CB_LIST_END, and
 * is retained. */
KL_MUST_USE enum kl_status kl_cyrus_open(struct kl_sasl *sasl, const char *service,
                                         const sasl_callback_t *callbacks, struct kl_error *error);

/* Like kl_sasl_step, except that it does not set sasl->user. */
KL_MUST_USE enum kl_status kl_cyrus_step(struct kl_sasl *sasl, struct kl_bytes token,
                                         struct kl_buf *reply, struct kl_error *error);
