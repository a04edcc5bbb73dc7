/* Keeps secrets out of a debug bundle. The parts are chosen so that they hold none, and this is the
 * second defence, for text that an operator or another program wrote.
 * Threads: owner only. */
#pragma once

#include "klamm/config/properties.h"
#include "klamm/protocol/types.h"

/* Zero it, and set arena. */
struct kl_redaction {
    struct kl_arena *arena;
    struct kl_str_array secrets;
    /* The keys that look like no setting. Each may be a line of a private key or a password that
     * lost its continuation mark, and warnings quote it. */
    struct kl_str_array stray_keys;
};

/* These two learn the secrets in a properties file, and in the environment. */
void kl_redaction_learn(struct kl_redaction *redaction, struct kl_properties properties);
void kl_redaction_learn_environment(struct kl_redaction *redaction);

/* Appends the properties as a file, without the values of secret and unknown settings. */
void kl_redaction_write_properties(struct kl_properties properties, struct kl_buf *out);

/* Removes the stray keys from text, and anything that has the form of a credential. */
void kl_redact(const struct kl_redaction *redaction, struct kl_buf *text);

/* Also removes the learned secrets wherever they occur. It is only for free text such as a log: in
 * a list of known names, the gaps would give away a secret that is a common word. */
void kl_redact_secrets(const struct kl_redaction *redaction, struct kl_buf *text);
