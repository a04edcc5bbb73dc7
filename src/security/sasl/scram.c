/* The SCRAM mechanisms (RFC 5802), built on OpenSSL. cyrus-sasl's plug-in is not usable: it reads
 * credentials only through its own database plug-ins, and it rejects librdkafka before 2.6.1, which
 * repeats the client nonce in front of the combined nonce. The messages are:
 *
 *   client  n,,n=ann,r=<client nonce>
 *   server  r=<client nonce><server nonce>,s=<salt>,i=<iterations>
 *   client  c=biws,r=<client nonce><server nonce>,p=<proof>
 *   server  v=<signature>
 *
 * A client with a delegation token sends the token's id as its name, and adds tokenauth=true to its
 * first message. */
#include <openssl/crypto.h>
#include <pthread.h>

#include "klamm/base/clock.h"
#include "klamm/base/crypto.h"
#include "klamm/base/logging.h"
#include "klamm/base/random.h"
#include "klamm/base/uuid.h"
#include "klamm/base/vec.h"
#include "klamm/config/config.h"
#include "klamm/metadata/image.h"
#include "klamm/security/delegation_token.h"
#include "sasl/internal.h"
#include "sasl/scram_keys.h"
#include "sasl/token_keys.h"

#define DECOY_SALT_BYTES 24

/* Bounds memory, because the exchange keeps several copies of an unauthenticated client's message.
 * A normal message is a user name plus about 200 bytes. */
#define MAX_MESSAGE_BYTES 4096

/* The lifetime of a session that was authenticated with an initial credential. The client must then
 * authenticate again, against the stored credentials if the metadata has been loaded by then. */
#define INITIAL_SESSION_MS 5000

/* The users from klamm.scram.initial.credentials, which are accepted only until the node has
 * metadata. */
struct initial_users {
    struct kl_scram_credentials credentials;
    /* The list's password for this node's own user differs from the password in its JAAS
     * configuration. The whole list is then ignored. */
    bool is_outdated;
};

struct server {
    struct initial_users initial;
    struct kl_token_keys *token_keys; /* NULL if delegation tokens are disabled. */
};

struct exchange {
    struct kl_scram_credential credential;
    /* The user is unknown. The exchange continues with a fake credential, so that the client cannot
     * tell this from a wrong password. */
    bool is_decoy;
    bool is_token; /* The credential's user is the id of a delegation token. */
    struct kl_str gs2_header;
    struct kl_str nonce;
    struct kl_str auth_message; /* RFC 5802's AuthMessage, as built so far. */
};

static enum kl_scram_hash hash_of_setup(const struct kl_sasl_setup *setup)
{
    return setup->mechanism == &kl_sasl_scram_sha_256 ? KL_SCRAM_SHA_256 : KL_SCRAM_SHA_512;
}

static enum kl_scram_hash hash_of(const struct kl_sasl *sasl)
{
    return hash_of_setup(sasl->setup);
}

static bool take_attribute(struct kl_str *message, char name, struct kl_str *value)
{
    if (!kl_str_split(message, ',', value) || value->size < 3 || value->data[0] != name ||
        value->data[1] != '=') {
        return false;
    }
    *value = (struct kl_str){ value->data + 2, value->size - 2 };
    return true;
}

static bool take_encoded(struct kl_sasl *sasl, struct kl_str *message, char name,
                         struct kl_bytes *value)
{
    struct kl_str text;
    return take_attribute(message, name, &text) && kl_base64_decode(text, &sasl->arena, value);
}

/* A zero byte would truncate the message when it is appended to auth_message. */
static bool is_text(struct kl_bytes token)
{
    return !memchr(token.data, '\0', token.size);
}

static void append_auth_message(struct kl_sasl *sasl, struct kl_str message)
{
    struct exchange *exchange = sasl->state;
    exchange->auth_message =
        kl_arena_format(&sasl->arena, "%.*s%s%.*s", KL_STR_ARG(exchange->auth_message),
                        exchange->auth_message.data ? "," : "", KL_STR_ARG(message));
}

static struct kl_str added_since(const struct kl_buf *reply, size_t start)
{
    return (struct kl_str){ (const char *)reply->data + start, reply->size - start };
}

static struct kl_bytes sign(struct kl_sasl *sasl, struct kl_bytes key)
{
    const struct exchange *exchange = sasl->state;
    return kl_scram_hmac(hash_of(sasl), key, exchange->auth_message, &sasl->arena);
}

/* XORs value with ClientSignature, which turns ClientKey into ClientProof, and back. Returns null
 * bytes if value has the wrong size. */
static struct kl_bytes xor_client_signature(struct kl_sasl *sasl, struct kl_bytes value)
{
    const struct exchange *exchange = sasl->state;
    const struct kl_bytes signature = sign(sasl, exchange->credential.stored_key);
    if (value.size != signature.size) {
        return KL_BYTES_NULL;
    }
    uint8_t *masked = kl_arena_alloc(&sasl->arena, value.size);
    for (size_t i = 0; i < value.size; i++) {
        masked[i] = value.data[i] ^ signature.data[i];
    }
    return (struct kl_bytes){ masked, value.size };
}

static bool is_same(struct kl_bytes a, struct kl_bytes b)
{
    return a.size == b.size && a.size > 0 && CRYPTO_memcmp(a.data, b.data, a.size) == 0;
}

static bool conflicts_with_own_login(const struct kl_sasl_setup *setup,
                                     const struct kl_scram_credential *initial)
{
    const char *user = kl_jaas_option(setup->login, "username");
    const char *password = kl_jaas_option(setup->login, "password");
    if (!user || !password || initial->hash != hash_of_setup(setup) ||
        !kl_str_is(initial->user, user)) {
        return false;
    }
    struct kl_scram_credential own = *initial;
    kl_scram_derive_keys(&own, kl_scram_salt_password(&own, kl_str_from(password), setup->arena),
                         setup->arena);
    return !is_same(own.stored_key, initial->stored_key);
}

static enum kl_status prepare_server(struct kl_sasl_setup *setup, const struct kl_config *config,
                                     const char *listener, struct kl_error *error)
{
    (void)listener;
    struct server *server = setup->shared = KL_ARENA_NEW(setup->arena, struct server);
    if (kl_token_secret(config).size > 0) {
        server->token_keys = kl_token_keys_new(kl_token_secret(config), setup->arena);
    }
    struct initial_users *initial = &server->initial;
    const enum kl_status status =
        kl_scram_parse_initial(kl_config_text(config, KL_SET_SCRAM_INITIAL_CREDENTIALS),
                               setup->arena, &initial->credentials, error);
    KL_EACH(credential, initial->credentials) {
        initial->is_outdated = initial->is_outdated || conflicts_with_own_login(setup, credential);
    }
    return status;
}

static bool find_stored(struct kl_sasl *sasl, const struct kl_image *image,
                        struct kl_scram_credential *credential)
{
    const struct kl_scram_image *found =
        kl_image_scram(image, credential->user, (int8_t)credential->hash);
    if (found) {
        credential->iterations = found->iterations;
        credential->salt = kl_arena_bytes(&sasl->arena, found->salt);
        credential->stored_key = kl_arena_bytes(&sasl->arena, found->stored_key);
        credential->server_key = kl_arena_bytes(&sasl->arena, found->server_key);
    }
    return found != NULL;
}

static bool find_initial(struct kl_sasl *sasl, struct kl_scram_credential *credential)
{
    const struct server *server = sasl->setup->shared;
    const struct initial_users *initial = &server->initial;
    if (initial->is_outdated) {
        KL_LOG_LIMITED(SECURITY, WARN,
                       "klamm.scram.initial.credentials admits nobody, because it gives this "
                       "node's own user another password than the one that the node logs in with");
        return false;
    }
    KL_EACH(found, initial->credentials) {
        if (found->hash == credential->hash && kl_str_equal(found->user, credential->user)) {
            *credential = *found;
            sasl->expiry_ms = kl_wall_ms() + INITIAL_SESSION_MS;
            return true;
        }
    }
    return false;
}

/* Uses the stored credentials once there is metadata, and the initial credentials before that,
 * because voters must authenticate to each other before a metadata log exists. */
static bool find_credential(struct kl_sasl *sasl, struct kl_scram_credential *credential)
{
    const struct kl_image *image = sasl->setup->image ? kl_rcu_acquire(sasl->setup->image) : NULL;
    const bool is_found = image && image->metadata_version > 0
                              ? find_stored(sasl, image, credential)
                              : find_initial(sasl, credential);
    kl_image_release(image);
    return is_found;
}

static uint8_t decoy_key[32];
static pthread_once_t decoy_key_once = PTHREAD_ONCE_INIT;

static void choose_decoy_key(void)
{
    kl_random_fill(decoy_key, sizeof(decoy_key));
}

static void make_decoy(struct kl_sasl *sasl, struct kl_scram_credential *credential)
{
    pthread_once(&decoy_key_once, choose_decoy_key);
    credential->iterations = KL_SCRAM_MIN_ITERATIONS;
    credential->stored_key = KL_BYTES_OF(decoy_key);
    credential->salt =
        kl_scram_hmac(credential->hash, KL_BYTES_OF(decoy_key), credential->user, &sasl->arena);
    credential->salt.size = DECOY_SALT_BYTES;
}

/* Sets the session's user and expiry from the token that the client named. The error never has an
 * unknown id, which might be an HMAC in the wrong field. */
static enum kl_status read_token(struct kl_sasl *sasl, struct kl_error *error)
{
    const struct server *server = sasl->setup->shared;
    const struct exchange *exchange = sasl->state;
    if (!server->token_keys) {
        return kl_fail(error, KL_DENIED,
                       "it named a delegation token, but delegation.token.secret.key is not set");
    }
    const struct kl_str id = exchange->credential.user;
    const struct kl_image *image = sasl->setup->image ? kl_rcu_acquire(sasl->setup->image) : NULL;
    const struct kl_token_image *token = image ? kl_image_token(image, id) : NULL;
    enum kl_status status = KL_OK;
    if (!token) {
        status = kl_fail(error, KL_DENIED, "it named a delegation token that does not exist");
    } else if (kl_token_is_expired(token, kl_wall_ms())) {
        status = kl_fail(error, KL_DENIED, "delegation token %s has expired", id.data);
    } else if (!kl_token_owner_is_valid(kl_principal_parse(token->owner))) {
        status = kl_fail(error, KL_DENIED, "the owner of delegation token %s is no user", id.data);
    } else {
        sasl->user = kl_arena_str(&sasl->arena, kl_principal_parse(token->owner).name).data;
        sasl->expiry_ms = KL_MIN(token->expiry_ms, token->max_ms);
        sasl->token_id = id;
    }
    kl_image_release(image);
    return status;
}

/* A token has no stored salt, so it keeps that of the decoy. If its keys are not cached, the next
 * step derives them on a worker. */
static void begin_token_login(struct kl_sasl *sasl)
{
    const struct server *server = sasl->setup->shared;
    struct exchange *exchange = sasl->state;
    make_decoy(sasl, &exchange->credential);
    exchange->is_decoy = read_token(sasl, &(struct kl_error){ 0 }) != KL_OK;
    sasl->next_step_blocks =
        !exchange->is_decoy &&
        !kl_token_keys_find(server->token_keys, &exchange->credential, &sasl->arena);
}

/* Reads the token again, because it may have been revoked or renewed since the first message. */
static enum kl_status finish_token_login(struct kl_sasl *sasl, struct kl_error *error)
{
    const struct server *server = sasl->setup->shared;
    struct exchange *exchange = sasl->state;
    const enum kl_status status = read_token(sasl, error);
    if (status == KL_OK && exchange->is_decoy) {
        return kl_fail(error, KL_DENIED, "delegation token %s was not yet known to this node",
                       sasl->token_id.data);
    }
    if (status == KL_OK && sasl->next_step_blocks) {
        kl_token_keys_derive(server->token_keys, &exchange->credential, &sasl->arena);
    }
    return status;
}

static enum kl_status handle_client_first(struct kl_sasl *sasl, struct kl_str message,
                                          struct kl_buf *reply, struct kl_error *error)
{
    struct exchange *exchange = sasl->state = KL_ARENA_NEW(&sasl->arena, struct exchange);
    struct kl_scram_credential *credential = &exchange->credential;
    struct kl_str bare = message;
    struct kl_str authorization_id;
    const bool has_header = kl_gs2_take_header(&bare, &sasl->arena, &authorization_id);
    struct kl_str rest = bare;
    struct kl_str name;
    struct kl_str nonce;
    if (!has_header || !take_attribute(&rest, 'n', &name) || !take_attribute(&rest, 'r', &nonce) ||
        !(credential->user = kl_gs2_unescape(name, &sasl->arena)).data) {
        return kl_fail(error, KL_DENIED, "the first SCRAM message is malformed");
    }
    for (struct kl_str extension; kl_str_split(&rest, ',', &extension);) {
        exchange->is_token = exchange->is_token || kl_str_is_nocase(extension, "tokenauth=true");
    }
    if (authorization_id.data && !kl_str_equal(authorization_id, credential->user)) {
        return kl_fail(error, KL_DENIED, "user %s asked to act as another",
                       exchange->is_token ? "with a delegation token" : credential->user.data);
    }
    credential->hash = hash_of(sasl);
    if (exchange->is_token) {
        begin_token_login(sasl);
    } else if (!find_credential(sasl, credential)) {
        exchange->is_decoy = true;
        make_decoy(sasl, credential);
    }
    exchange->gs2_header =
        kl_arena_str(&sasl->arena, (struct kl_str){ message.data, message.size - bare.size });
    const struct kl_uuid_text own_nonce = kl_uuid_format(kl_uuid_random());
    exchange->nonce = kl_arena_format(&sasl->arena, "%.*s%s", KL_STR_ARG(nonce), own_nonce.text);

    const size_t start = reply->size;
    kl_buf_printf(reply, "r=%s,s=", exchange->nonce.data);
    kl_base64_encode(reply, credential->salt);
    kl_buf_printf(reply, ",i=%d", credential->iterations);
    append_auth_message(sasl, bare);
    append_auth_message(sasl, added_since(reply, start));
    return KL_AGAIN;
}

static enum kl_status handle_client_final(struct kl_sasl *sasl, struct kl_str message,
                                          struct kl_buf *reply, struct kl_error *error)
{
    const struct exchange *exchange = sasl->state;
    const struct kl_scram_credential *credential = &exchange->credential;
    const char *last_comma = memrchr(message.data, ',', message.size);
    const struct kl_str signed_part = { message.data,
                                        last_comma ? (size_t)(last_comma - message.data) : 0 };
    struct kl_str rest = signed_part;
    struct kl_str last =
        last_comma ? (struct kl_str){ last_comma + 1, message.size - signed_part.size - 1 }
                   : KL_STR_NULL;
    struct kl_bytes binding;
    struct kl_str nonce;
    struct kl_bytes proof;
    if (!take_encoded(sasl, &rest, 'c', &binding) || !take_attribute(&rest, 'r', &nonce) ||
        !take_encoded(sasl, &last, 'p', &proof) ||
        !kl_str_equal(kl_bytes_str(binding), exchange->gs2_header) ||
        !kl_str_ends_with(nonce, exchange->nonce)) {
        return kl_fail(error, KL_DENIED, "the last SCRAM message does not follow from the first");
    }
    if (exchange->is_token && finish_token_login(sasl, error) != KL_OK) {
        return KL_DENIED;
    }
    append_auth_message(sasl, signed_part);
    const struct kl_bytes client_key = xor_client_signature(sasl, proof);
    if (!client_key.data ||
        !is_same(kl_scram_digest(credential->hash, client_key, &sasl->arena),
                 credential->stored_key) ||
        exchange->is_decoy) {
        return kl_fail(error, KL_DENIED, "%s %s %s",
                       exchange->is_token ? "the holder of delegation token" : "user",
                       credential->user.data,
                       exchange->is_decoy ? "has no such credential" : "gave the wrong password");
    }
    kl_buf_printf(reply, "v=");
    kl_base64_encode(reply, sign(sasl, credential->server_key));
    if (!exchange->is_token) {
        sasl->user = credential->user.data;
    }
    return KL_OK;
}

static enum kl_status step_server(struct kl_sasl *sasl, struct kl_bytes token, struct kl_buf *reply,
                                  struct kl_error *error)
{
    if (token.size > MAX_MESSAGE_BYTES) {
        return kl_fail(error, KL_DENIED, "a SCRAM message of %zu bytes is past the %d allowed",
                       token.size, MAX_MESSAGE_BYTES);
    }
    if (!is_text(token)) {
        return kl_fail(error, KL_DENIED, "a SCRAM message is not text");
    }
    return (sasl->step == 0 ? handle_client_first : handle_client_final)(sasl, kl_bytes_str(token),
                                                                         reply, error);
}

static void send_first(struct kl_sasl *sasl, struct kl_buf *reply)
{
    struct exchange *exchange = sasl->state = KL_ARENA_NEW(&sasl->arena, struct exchange);
    const struct kl_uuid_text nonce = kl_uuid_format(kl_uuid_random());
    exchange->nonce = kl_arena_str(&sasl->arena, kl_str_from(nonce.text));

    kl_buf_printf(reply, "n,,");
    const size_t start = reply->size;
    kl_buf_printf(reply, "n=");
    for (const char *at = kl_jaas_option(sasl->setup->login, "username"); *at; at++) {
        kl_buf_printf(reply, *at == ',' || *at == '=' ? "=%02X" : "%c", *at);
    }
    kl_buf_printf(reply, ",r=%s", nonce.text);
    append_auth_message(sasl, added_since(reply, start));
}

static enum kl_status send_final(struct kl_sasl *sasl, struct kl_str message, struct kl_buf *reply,
                                 struct kl_error *error)
{
    struct exchange *exchange = sasl->state;
    struct kl_scram_credential *credential = &exchange->credential;
    struct kl_str rest = message;
    struct kl_str nonce;
    struct kl_str count;
    int64_t iterations;
    if (!take_attribute(&rest, 'r', &nonce) || !take_encoded(sasl, &rest, 's', &credential->salt) ||
        !take_attribute(&rest, 'i', &count) || !kl_str_to_i64(count, &iterations) ||
        !kl_str_starts_with(nonce, exchange->nonce) || iterations < KL_SCRAM_MIN_ITERATIONS ||
        iterations > KL_SCRAM_MAX_ITERATIONS) {
        return kl_fail(error, KL_DENIED, "the server's first SCRAM message is not acceptable");
    }
    credential->hash = hash_of(sasl);
    credential->iterations = (int32_t)iterations;
    const struct kl_bytes salted = kl_scram_salt_password(
        credential, kl_str_from(kl_jaas_option(sasl->setup->login, "password")), &sasl->arena);
    kl_scram_derive_keys(credential, salted, &sasl->arena);

    const size_t start = reply->size;
    kl_buf_printf(reply, "c=biws,r=%.*s", KL_STR_ARG(nonce)); /* "biws" encodes "n,,". */
    append_auth_message(sasl, message);
    append_auth_message(sasl, added_since(reply, start));
    kl_buf_printf(reply, ",p=");
    kl_base64_encode(reply,
                     xor_client_signature(sasl, kl_scram_hmac(credential->hash, salted,
                                                              KL_STR("Client Key"), &sasl->arena)));
    return KL_AGAIN;
}

static enum kl_status step_client(struct kl_sasl *sasl, struct kl_bytes token, struct kl_buf *reply,
                                  struct kl_error *error)
{
    struct kl_str message = kl_bytes_str(token);
    if (sasl->step == 0) {
        send_first(sasl, reply);
        return KL_AGAIN;
    }
    if (sasl->step == 1) {
        return send_final(sasl, message, reply, error);
    }
    const struct exchange *exchange = sasl->state;
    struct kl_bytes signature;
    if (!take_encoded(sasl, &message, 'v', &signature) ||
        !is_same(signature, sign(sasl, exchange->credential.server_key))) {
        return kl_fail(error, KL_DENIED, "the server did not prove that it knows the password");
    }
    return KL_OK;
}

#define SCRAM_MECHANISM(mechanism_name)                                                         \
    {                                                                                           \
        .name = (mechanism_name),                                                               \
        .login_class = "org.apache.kafka.common.security.scram.ScramLoginModule",               \
        .client_error = "Authentication failed: Invalid user credentials",                      \
        .server = { .prepare = prepare_server, .step = step_server },                           \
        .client = { .prepare = kl_sasl_require_password, .step = step_client, .blocks = true }, \
    }

const struct kl_sasl_mechanism kl_sasl_scram_sha_256 = SCRAM_MECHANISM("SCRAM-SHA-256");
const struct kl_sasl_mechanism kl_sasl_scram_sha_512 = SCRAM_MECHANISM("SCRAM-SHA-512");
