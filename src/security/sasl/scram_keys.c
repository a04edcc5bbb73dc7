/* Derives SCRAM keys from a password, and parses klamm.scram.initial.credentials. */
#include "sasl/scram_keys.h"

#include <openssl/evp.h>
#include <openssl/hmac.h>

#include "klamm/base/assert.h"
#include "klamm/base/crypto.h"
#include "klamm/base/random.h"
#include "klamm/base/vec.h"

#define SALT_BYTES 24

static const EVP_MD *algorithm_of(enum kl_scram_hash hash)
{
    return hash == KL_SCRAM_SHA_256 ? EVP_sha256() : EVP_sha512();
}

struct kl_bytes kl_scram_digest(enum kl_scram_hash hash, struct kl_bytes data,
                                struct kl_arena *arena)
{
    uint8_t *out = kl_arena_alloc(arena, EVP_MAX_MD_SIZE);
    unsigned size = 0;
    const bool is_done = EVP_Digest(data.data, data.size, out, &size, algorithm_of(hash), NULL);
    KL_ASSERT(is_done);
    return (struct kl_bytes){ out, size };
}

struct kl_bytes kl_scram_hmac(enum kl_scram_hash hash, struct kl_bytes key, struct kl_str text,
                              struct kl_arena *arena)
{
    uint8_t *out = kl_arena_alloc(arena, EVP_MAX_MD_SIZE);
    unsigned size = 0;
    const bool is_done = HMAC(algorithm_of(hash), key.size > 0 ? key.data : out, (int)key.size,
                              (const uint8_t *)text.data, text.size, out, &size);
    KL_ASSERT(is_done);
    return (struct kl_bytes){ out, size };
}

/* Kafka's clients use the password's UTF-8 as it is, without SASLprep. */
struct kl_bytes kl_scram_salt_password(const struct kl_scram_credential *credential,
                                       struct kl_str password, struct kl_arena *arena)
{
    const EVP_MD *algorithm = algorithm_of(credential->hash);
    const int size = EVP_MD_get_size(algorithm);
    uint8_t *out = kl_arena_alloc(arena, (size_t)size);
    const bool is_done =
        PKCS5_PBKDF2_HMAC(password.data, (int)password.size, credential->salt.data,
                          (int)credential->salt.size, credential->iterations, algorithm, size, out);
    KL_ASSERT(is_done);
    return (struct kl_bytes){ out, (size_t)size };
}

void kl_scram_derive_keys(struct kl_scram_credential *credential, struct kl_bytes salted_password,
                          struct kl_arena *arena)
{
    const enum kl_scram_hash hash = credential->hash;
    const struct kl_bytes client_key =
        kl_scram_hmac(hash, salted_password, KL_STR("Client Key"), arena);
    credential->stored_key = kl_scram_digest(hash, client_key, arena);
    credential->server_key = kl_scram_hmac(hash, salted_password, KL_STR("Server Key"), arena);
}

struct secret_fields {
    struct kl_str password;
    struct kl_bytes salted_password;
};

/* Consumes the value at the start of *rest. An unquoted value ends at a comma or a closing
 * bracket. */
static struct kl_str take_value(const char **rest)
{
    const bool is_quoted = **rest == '"';
    const char *start = *rest + is_quoted;
    const struct kl_str value = { start, strcspn(start, is_quoted ? "\"" : ",]") };
    *rest = start + value.size + (is_quoted && start[value.size] == '"');
    return value;
}

static bool take_field(const char **rest, struct kl_arena *arena,
                       struct kl_scram_credential *credential, struct secret_fields *secret_fields)
{
    const struct kl_str key = { *rest, strcspn(*rest, "=,]") };
    if (key.data[key.size] != '=') {
        return false;
    }
    *rest += key.size + 1;
    const struct kl_str name = kl_str_trim(key);
    const struct kl_str value = take_value(rest);
    int64_t number = 0;
    if (kl_str_is(name, "name")) {
        credential->user = kl_arena_str(arena, value);
    } else if (kl_str_is(name, "password")) {
        secret_fields->password = value;
    } else if (kl_str_is(name, "iterations") && kl_str_to_i64(value, &number) &&
               number >= KL_SCRAM_MIN_ITERATIONS && number <= KL_SCRAM_MAX_ITERATIONS) {
        credential->iterations = (int32_t)number;
    } else if (kl_str_is(name, "salt")) {
        return kl_base64_decode(value, arena, &credential->salt);
    } else {
        return kl_str_is(name, "saltedpassword") &&
               kl_base64_decode(value, arena, &secret_fields->salted_password);
    }
    return true;
}

static bool take_credential(const char **rest, struct kl_arena *arena,
                            struct kl_scram_credential *credential)
{
    const struct kl_str mechanism = { *rest, strcspn(*rest, "[") };
    const bool is_256 = kl_str_is(mechanism, "SCRAM-SHA-256=");
    if ((!is_256 && !kl_str_is(mechanism, "SCRAM-SHA-512=")) ||
        mechanism.data[mechanism.size] != '[') {
        return false;
    }
    *credential = (struct kl_scram_credential){
        .hash = is_256 ? KL_SCRAM_SHA_256 : KL_SCRAM_SHA_512,
        .iterations = KL_SCRAM_MIN_ITERATIONS,
    };
    struct secret_fields secret_fields = { 0 };
    *rest += mechanism.size;
    do {
        ++*rest;
        if (!take_field(rest, arena, credential, &secret_fields)) {
            return false;
        }
    } while (**rest == ',');
    const bool is_salted = secret_fields.salted_password.size > 0;
    if (**rest != ']' || credential->user.size == 0 ||
        is_salted == (secret_fields.password.size > 0) ||
        (is_salted && credential->salt.size == 0)) {
        return false;
    }
    ++*rest;

    if (credential->salt.size == 0) {
        uint8_t *salt = kl_arena_alloc(arena, SALT_BYTES);
        kl_random_fill(salt, SALT_BYTES);
        credential->salt = (struct kl_bytes){ salt, SALT_BYTES };
    }
    kl_scram_derive_keys(credential,
                         is_salted
                             ? secret_fields.salted_password
                             : kl_scram_salt_password(credential, secret_fields.password, arena),
                         arena);
    return true;
}

enum kl_status kl_scram_parse_initial(const char *text, struct kl_arena *arena,
                                      struct kl_scram_credentials *credentials,
                                      struct kl_error *error)
{
    static const char separators[] = " \t\r\n,;";
    KL_VEC(struct kl_scram_credential) found = { 0 };
    enum kl_status status = KL_OK;
    for (const char *rest = text ? text : ""; *(rest += strspn(rest, separators)) != '\0';) {
        struct kl_scram_credential credential;
        if (!take_credential(&rest, arena, &credential)) {
            status = kl_fail(error, KL_INVALID,
                             "klamm.scram.initial.credentials: entry %zu is not of the form "
                             "SCRAM-SHA-256=[name=NAME,password=PASSWORD,iterations=%d..%d]",
                             found.count + 1, KL_SCRAM_MIN_ITERATIONS, KL_SCRAM_MAX_ITERATIONS);
            break;
        }
        KL_VEC_PUSH(&found, credential);
    }
    kl_arena_on_fini(arena, free, found.items);
    *credentials = (struct kl_scram_credentials){ found.items, found.count };
    return status;
}
