/* Fuzzes SASL exchanges, on the server side and the client side. The first piece is "server " or
 * "client " and a mechanism, and the other pieces are the peer's messages. For an OAUTHBEARER
 * client, the second piece is the token endpoint's response.
 *
 * A fuzzer cannot guess a nonce, a proof or a signature, so these placeholders are replaced with
 * the real values: $N the nonce, $P a proof of ann's password, $D a proof of her delegation token,
 * and $T an OAuth token for ann. */
#include "klamm/security/sasl.h"
#include "fuzz.h"
#include "isolation.h"
#include "issuer.h"
#include "klamm/base/crypto.h"
#include "klamm/base/rcu.h"
#include "klamm/config/config.h"
#include "klamm/metadata/builder.h"
#include "klamm/metadata/features.h"
#include "klamm/metadata/records.h"
#include "klamm/security/delegation_token.h"
#include "security/sasl/scram_keys.h"

#define SALTED_PASSWORD "\0\0\0" /* "AAAA" in base64, as in the settings below. */
#define TOKEN_ID "anns-token"

/* The node's own SCRAM user is not ann: the server refuses every initial credential if one gives
 * the node's own user a different password. */
static const char settings[] =
    "listeners=PLAINTEXT://127.0.0.1:0\n"
    "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,OAUTHBEARER\n"
    "listener.name.l.plain.sasl.jaas.config="
    "org.apache.kafka.common.security.plain.PlainLoginModule required "
    "username=ann password=secret user_ann=secret;\n"
    "listener.name.l.scram-sha-256.sasl.jaas.config="
    "org.apache.kafka.common.security.scram.ScramLoginModule required "
    "username=node password=secret;\n"
    "listener.name.l.oauthbearer.sasl.jaas.config="
    "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required "
    "clientId=a clientSecret=b;\n"
    "klamm.scram.initial.credentials=SCRAM-SHA-256=[name=ann,salt=AAAA,saltedpassword=AAAA]\n"
    "delegation.token.secret.key=key\n"
    "sasl.oauthbearer.expected.issuer=i\n"
    "sasl.oauthbearer.expected.audience=a\n"
    "sasl.oauthbearer.jwks.endpoint.url=https://issuer.invalid/keys\n"
    "sasl.oauthbearer.token.endpoint.url=https://issuer.invalid/token\n";

static struct kl_config *config;
static struct kl_sasl_context *server;
static struct kl_arena lasting;
static struct kl_str good_token;
static struct kl_rcu_pointer *image;
static struct kl_bytes salted_token;

static struct kl_str after(struct kl_str text, const char *mark)
{
    const char *at = text.size > 0 ? memmem(text.data, text.size, mark, strlen(mark)) : NULL;
    at = at ? at + strlen(mark) : NULL;
    return at ? (struct kl_str){ at, text.size - (size_t)(at - text.data) } : KL_STR("");
}

/* The image has no metadata.version, so the initial credentials stay in use. */
static void publish_delegation_token(void)
{
    const struct kl_delegation_token_record token = {
        .owner = KL_STR("User:ann"),
        .token_id = KL_STR(TOKEN_ID),
        .max_timestamp = INT64_MAX,
        .expiration_timestamp = INT64_MAX,
    };
    struct kl_buf record = { 0 };
    const bool is_encoded = kl_metadata_record_encode(&record, &kl_delegation_token_record_schema,
                                                      KL_METADATA_DEFAULT, &token);
    KL_ASSERT(is_encoded);
    const struct kl_image *empty = kl_image_new_empty();
    struct kl_image_builder *builder = kl_image_builder_new(empty);
    struct kl_error error;
    FUZZ_MUST(kl_image_builder_apply(builder, kl_buf_bytes(&record), &error), error);
    image = kl_image_rcu_new();
    kl_rcu_publish(image, (void *)kl_image_builder_draft(builder));
    kl_image_builder_free(builder);
    kl_image_release(empty);
    kl_buf_fini(&record);
}

/* The server gives a token the same salt in every exchange, so one exchange is enough to learn it.
 */
static void salt_delegation_token(void)
{
    struct kl_sasl *sasl = kl_sasl_new(server, KL_STR("SCRAM-SHA-256"), NULL);
    struct kl_buf reply = { 0 };
    struct kl_error error;
    const enum kl_status status = kl_sasl_step(
        sasl, kl_str_bytes(KL_STR("n,,n=" TOKEN_ID ",r=a,tokenauth=true")), &reply, &error);
    struct kl_str rest = after(kl_buf_str(&reply), ",s=");
    struct kl_str salt;
    struct kl_scram_credential credential = { .hash = KL_SCRAM_SHA_256,
                                              .iterations = KL_SCRAM_MIN_ITERATIONS };
    const bool has_salt = status == KL_AGAIN && kl_str_split(&rest, ',', &salt) &&
                          kl_base64_decode(salt, &lasting, &credential.salt);
    KL_ASSERT(has_salt);
    struct kl_buf password = { 0 };
    kl_base64_encode(&password, kl_token_hmac(kl_token_secret(config), KL_STR(TOKEN_ID), &lasting));
    salted_token = kl_scram_salt_password(&credential, kl_buf_str(&password), &lasting);
    kl_buf_fini(&password);
    kl_buf_fini(&reply);
    kl_sasl_free(sasl);
}

static void start(void)
{
    struct kl_error error;
    config = kl_config_from_text(settings);
    fuzz_serve_url(fuzz_issuer_jwks());
    publish_delegation_token();
    FUZZ_MUST(kl_sasl_server_context_new(config, "L", image, &server, &error), error);
    salt_delegation_token();
    good_token = fuzz_issuer_sign(kl_str_bytes(KL_STR(FUZZ_TOKEN_HEADER)),
                                  kl_str_bytes(KL_STR(FUZZ_TOKEN_CLAIMS)), &lasting);
}

struct peer {
    struct kl_arena *arena;
    struct kl_str first; /* The peer's first message, and the response to it. */
    struct kl_str answer;
    bool knows_secret;
};

/* Appends the SCRAM client proof. out holds the client's final message up to and including
 * ",p=". */
static void append_proof(const struct peer *peer, struct kl_bytes salted_password,
                         struct kl_buf *out)
{
    const enum kl_scram_hash hash = KL_SCRAM_SHA_256;
    const struct kl_str transcript = kl_arena_format(
        peer->arena, "%.*s,%.*s,%.*s", KL_STR_ARG(after(after(peer->first, ","), ",")),
        KL_STR_ARG(peer->answer), (int)KL_MAX(out->size, 3) - 3, kl_buf_str(out).data);
    const struct kl_bytes key =
        kl_scram_hmac(hash, salted_password, KL_STR("Client Key"), peer->arena);
    const struct kl_bytes proof =
        kl_scram_hmac(hash, kl_scram_digest(hash, key, peer->arena), transcript, peer->arena);
    for (size_t i = 0; i < proof.size; i++) {
        ((uint8_t *)proof.data)[i] ^= key.data[i];
    }
    kl_base64_encode(out, proof);
}

static struct kl_bytes fill_in(struct peer *peer, struct kl_bytes piece)
{
    struct kl_buf out = { 0 };
    peer->knows_secret |= memmem(piece.data, piece.size, "secret", 6) != NULL;
    for (size_t i = 0; i < piece.size; i++) {
        const int name = piece.data[i] == '$' && i + 1 < piece.size ? piece.data[i + 1] : 0;
        struct kl_str rest = after(peer->answer, "r=");
        struct kl_str nonce;
        if (name == 'N' && kl_str_split(&rest, ',', &nonce)) {
            kl_buf_append_str(&out, nonce);
        } else if (name == 'P') {
            append_proof(peer, kl_str_bytes(KL_STR(SALTED_PASSWORD)), &out);
        } else if (name == 'D') {
            append_proof(peer, salted_token, &out);
        } else if (name == 'T') {
            kl_buf_append_str(&out, good_token);
        } else {
            kl_buf_append(&out, &piece.data[i], 1);
            continue;
        }
        peer->knows_secret |= name != 'N';
        i++;
    }
    uint8_t *exact = kl_arena_alloc(peer->arena, out.size);
    memcpy(exact, kl_buf_bytes(&out).data, out.size);
    const struct kl_bytes message = { exact, out.size };
    kl_buf_fini(&out);
    return message;
}

static enum kl_status step(struct kl_sasl *sasl, struct peer *peer, struct kl_bytes message)
{
    struct kl_buf reply = { 0 };
    struct kl_error error = { 0 };
    const enum kl_status status = kl_sasl_step(sasl, message, &reply, &error);
    KL_ASSERT(status == KL_OK || status == KL_AGAIN || error.message[0] != '\0');
    if (!peer->answer.data) {
        peer->first = kl_bytes_str(message);
        peer->answer = kl_arena_str(peer->arena, kl_buf_str(&reply));
    }
    kl_buf_fini(&reply);
    return status;
}

/* Authentication must succeed only with ann's secret, and only as ann. */
static bool try_server(const struct fuzz_input *input, struct kl_str mechanism)
{
    struct kl_sasl *sasl = kl_sasl_new(server, mechanism, NULL);
    struct peer peer = { input->arena };
    enum kl_status status = KL_AGAIN;
    fuzz_serve_url(fuzz_issuer_jwks());
    for (size_t i = 1; sasl && status == KL_AGAIN && i < input->count; i++) {
        status = step(sasl, &peer, fill_in(&peer, input->items[i]));
    }
    KL_ASSERT(status != KL_OK || (peer.knows_secret && strcmp(kl_sasl_user(sasl), "ann") == 0));
    kl_sasl_free(sasl);
    return status == KL_OK;
}

/* The client must never accept a SCRAM server that does not know the password. */
static bool try_client(const struct fuzz_input *input, const char *mechanism)
{
    struct kl_sasl_context *context = NULL;
    struct kl_error error;
    FUZZ_MUST(kl_sasl_client_context_new(config, "L", mechanism, &context, &error), error);
    struct kl_sasl *sasl = kl_sasl_new(context, kl_str_from(mechanism), "localhost");
    const bool is_scram = mechanism[0] == 'S';
    struct peer peer = { input->arena };
    fuzz_serve_url(fuzz_piece(input, 1));
    enum kl_status status = step(sasl, &peer, KL_BYTES_EMPTY);
    size_t next = is_scram ? 1 : 2;
    for (; status == KL_AGAIN && next < input->count; next++) {
        status = step(sasl, &peer, fill_in(&peer, input->items[next]));
    }
    KL_ASSERT(!is_scram || status != KL_OK);
    kl_sasl_free(sasl);
    kl_sasl_context_release(context);
    return next > 2;
}

static bool run(const struct fuzz_input *input)
{
    const struct kl_str choice = kl_bytes_str(input->items[0]);
    if (kl_str_is(choice, "client SCRAM-SHA-256") || kl_str_is(choice, "client OAUTHBEARER")) {
        return try_client(input, fuzz_text(input, 0) + strlen("client "));
    }
    return try_server(input, after(choice, "server "));
}

#define THEN FUZZ_SEPARATOR

static void seed(struct kl_rng *rng, struct kl_arena *arena)
{
    (void)rng;
    (void)arena;
    kl_buf_append_str(fuzz_seed_piece(), KL_STR("server PLAIN" THEN "ann\0ann\0secret"));
    fuzz_seed_end();
    fuzz_seed_text("server SCRAM-SHA-256" THEN "n,,n=ann,r=abc" THEN "c=biws,r=$N,p=$P");
    fuzz_seed_text("server SCRAM-SHA-256" THEN "y,a=ann,n=ann,r=a=2C,tokenauth=false" THEN
                   "c=eSxhPWFubiw=,r=a$N,x=y,p=$P");
    fuzz_seed_text("server SCRAM-SHA-256" THEN "n,,n=" TOKEN_ID ",r=abc,tokenauth=true" THEN
                   "c=biws,r=$N,p=$D");
    fuzz_seed_text("server OAUTHBEARER" THEN "n,a=ann,\001host=h\001auth=Bearer $T\001\001" THEN
                   "\001");
    fuzz_seed_text("client SCRAM-SHA-256" THEN "r=$Nx,s=AAAA,i=4096" THEN "v=AAAA");
    fuzz_seed_text("client OAUTHBEARER" THEN "{\"access_token\":\"t\",\"expires_in\":60}" THEN);
}

const struct fuzz_target fuzz_sasl = { "sasl", seed, run, start };
