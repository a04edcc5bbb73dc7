/* The interface that each SASL mechanism implements, and the state that the mechanisms are given.
 * Threads: as in klamm/security/sasl.h. */
#pragma once

#include "klamm/base/arena.h"
#include "klamm/security/sasl.h"
#include "sasl/jaas.h"

/* The configuration of one mechanism on one listener, for the server or the client side. */
struct kl_sasl_setup {
    const struct kl_sasl_mechanism *mechanism;
    bool is_server;
    struct kl_rcu_pointer *image;
    /* Lives as long as the setup. Only prepare may allocate from it. */
    struct kl_arena *arena;
    const struct kl_jaas_module *login; /* NULL if the configuration has none for the mechanism. */
    void *shared;                       /* The mechanism's own. */
};

struct kl_sasl {
    struct kl_sasl_context *context;
    const struct kl_sasl_setup *setup;
    struct kl_arena arena; /* Lasts as long as the exchange. */
    const char *host;
    unsigned step; /* How many steps came before this one. */
    bool is_over;
    bool next_step_blocks; /* Set by a mechanism whose steps block only in some exchanges. */
    void *state;           /* The mechanism's own. */

    /* A server mechanism sets user by its last step, and expiry_ms if the credential expires. */
    const char *user;
    int64_t expiry_ms;
    struct kl_str token_id; /* Null unless the credential is a delegation token. */
};

struct kl_sasl_side {
    /* Reads the settings, and ties any resources to setup->arena. */
    enum kl_status (*prepare)(struct kl_sasl_setup *setup, const struct kl_config *config,
                              const char *listener, struct kl_error *error);

    /* Like kl_sasl_step. Never called again after a result other than KL_AGAIN. */
    enum kl_status (*step)(struct kl_sasl *sasl, struct kl_bytes token, struct kl_buf *reply,
                           struct kl_error *error);
    bool blocks;
};

struct kl_sasl_mechanism {
    const char *name;
    const char *login_class;
    const char *client_error; /* The message sent to a client that fails to authenticate. */
    struct kl_sasl_side server;
    struct kl_sasl_side client;
};

extern const struct kl_sasl_mechanism kl_sasl_plain;
extern const struct kl_sasl_mechanism kl_sasl_scram_sha_256;
extern const struct kl_sasl_mechanism kl_sasl_scram_sha_512;
extern const struct kl_sasl_mechanism kl_sasl_gssapi;
extern const struct kl_sasl_mechanism kl_sasl_oauthbearer;

/* A prepare function for a client that requires the JAAS options username and password. */
enum kl_status kl_sasl_require_password(struct kl_sasl_setup *setup, const struct kl_config *config,
                                        const char *listener, struct kl_error *error);

/* Removes the GS2 header (RFC 5801) from the front of *message. Returns false if the header is
 * malformed or requires channel binding. *authorization_id is a null string if the header has
 * none. */
bool kl_gs2_take_header(struct kl_str *message, struct kl_arena *arena,
                        struct kl_str *authorization_id);

/* Decodes the escapes "=2C" and "=3D" in a name. Returns a null string if the name is malformed. */
struct kl_str kl_gs2_unescape(struct kl_str name, struct kl_arena *arena);
