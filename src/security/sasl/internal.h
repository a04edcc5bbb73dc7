/* What a SASL mechanism provides, and what it is given.
 * Threads: as in klamm/security/sasl.h. */
#pragma once

#include "klamm/base/arena.h"
#include "klamm/security/sasl.h"
#include "sasl/jaas.h"

/* One mechanism on one listener, on the server's or the client's side. */
struct kl_sasl_setup {
    const struct kl_sasl_mechanism *mechanism;
    bool is_server;
    struct kl_rcu_pointer *image;
    struct kl_arena *arena;             /* Lasts as long as the offer. For prepare alone. */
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
    void *state; /* The mechanism's own. */

    /* A server has set these by its last step. */
    const char *user;
    int64_t expiry_ms;
};

struct kl_sasl_side {
    /* Reads the settings. Resources are tied to offer->arena. */
    enum kl_status (*prepare)(struct kl_sasl_setup *setup, const struct kl_config *config,
                              const char *listener, struct kl_error *error);

    /* As kl_sasl_step. Never called again after a result other than KL_AGAIN. */
    enum kl_status (*step)(struct kl_sasl *sasl, struct kl_bytes token, struct kl_buf *reply,
                           struct kl_error *error);
    bool blocks;
};

struct kl_sasl_mechanism {
    const char *name;
    const char *login_class;
    const char *client_error; /* What a client that fails is told. */
    struct kl_sasl_side server;
    struct kl_sasl_side client;
};

extern const struct kl_sasl_mechanism kl_sasl_plain;
extern const struct kl_sasl_mechanism kl_sasl_scram_sha_256;
extern const struct kl_sasl_mechanism kl_sasl_scram_sha_512;
extern const struct kl_sasl_mechanism kl_sasl_gssapi;
extern const struct kl_sasl_mechanism kl_sasl_oauthbearer;

/* A prepare function for a client that needs the options username and password. */
enum kl_status kl_sasl_require_password(struct kl_sasl_setup *setup, const struct kl_config *config,
                                        const char *listener, struct kl_error *error);

/* Takes the GS2 header (RFC 5801) off the front of *message. It must ask for no channel binding.
 * authorization_id is null if it names none. */
bool kl_gs2_take_header(struct kl_str *message, struct kl_arena *arena,
                        struct kl_str *authorization_id);

/* Undoes the "=2C" and "=3D" in a name. Null if the name is malformed. */
struct kl_str kl_gs2_unescape(struct kl_str name, struct kl_arena *arena);
