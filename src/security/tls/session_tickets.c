/* Rotates the session ticket keys, and implements OpenSSL's ticket callbacks. */
#include "tls/session_tickets.h"

#include <openssl/core_names.h>
#include <pthread.h>
#include <string.h>

#include "klamm/base/alloc.h"
#include "klamm/base/clock.h"
#include "klamm/base/random.h"
#include "klamm/base/ref.h"

/* A zeroed slot is empty. */
struct slot {
    bool has_key;
    int64_t created_ms;
    struct kl_ticket_key key;
};

struct kl_ticket_ring {
    struct kl_ref ref;
    int64_t period_ms;

    pthread_mutex_t mutex; /* Guards the slots. Held only to rotate or copy a key. */
    struct slot current;
    struct slot retired;
};

struct kl_ticket_ring *kl_ticket_ring_new(int64_t period_ms)
{
    struct kl_ticket_ring *ring = KL_NEW(struct kl_ticket_ring);
    kl_ref_init(&ring->ref);
    ring->period_ms = period_ms;
    pthread_mutex_init(&ring->mutex, NULL);
    return ring;
}

struct kl_ticket_ring *kl_ticket_ring_retain(struct kl_ticket_ring *ring)
{
    kl_ref_acquire(&ring->ref);
    return ring;
}

void kl_ticket_ring_release(struct kl_ticket_ring *ring)
{
    if (ring && kl_ref_release(&ring->ref)) {
        pthread_mutex_destroy(&ring->mutex);
        OPENSSL_cleanse(ring, sizeof(*ring));
        free(ring);
    }
}

/* The caller holds the mutex. */
static void rotate_if_due(struct kl_ticket_ring *ring, int64_t now_ms)
{
    if (!ring->current.has_key || now_ms - ring->current.created_ms >= ring->period_ms) {
        ring->retired = ring->current;
        ring->current = (struct slot){ .has_key = true, .created_ms = now_ms };
        kl_random_fill(&ring->current.key, sizeof(ring->current.key));
    }
    if ((now_ms - ring->retired.created_ms) / 2 >= ring->period_ms) {
        ring->retired = (struct slot){ 0 };
    }
}

void kl_ticket_ring_current(struct kl_ticket_ring *ring, int64_t now_ms, struct kl_ticket_key *key)
{
    pthread_mutex_lock(&ring->mutex);
    rotate_if_due(ring, now_ms);
    *key = ring->current.key;
    pthread_mutex_unlock(&ring->mutex);
}

static bool holds(const struct slot *slot, const uint8_t *name)
{
    return slot->has_key && memcmp(slot->key.name, name, sizeof(slot->key.name)) == 0;
}

enum kl_ticket_key_status kl_ticket_ring_find(struct kl_ticket_ring *ring, int64_t now_ms,
                                              const uint8_t name[static KL_TICKET_NAME_BYTES],
                                              struct kl_ticket_key *key)
{
    enum kl_ticket_key_status status = KL_TICKET_UNKNOWN;
    pthread_mutex_lock(&ring->mutex);
    rotate_if_due(ring, now_ms);
    if (holds(&ring->current, name)) {
        status = KL_TICKET_CURRENT;
        *key = ring->current.key;
    } else if (holds(&ring->retired, name)) {
        status = KL_TICKET_RETIRED;
        *key = ring->retired.key;
    }
    pthread_mutex_unlock(&ring->mutex);
    return status;
}

/* The values that OpenSSL expects on_ticket_key to return. */
enum {
    KEY_FAILED = -1,
    KEY_ABSENT,
    KEY_READY,
    KEY_READY_TO_RENEW
};

static int on_ticket_key(SSL *openssl, unsigned char *name, unsigned char *iv,
                         EVP_CIPHER_CTX *cipher, EVP_MAC_CTX *mac, int is_encrypting)
{
    struct kl_ticket_ring *ring = SSL_CTX_get_app_data(SSL_get_SSL_CTX(openssl));
    const EVP_CIPHER *algorithm = EVP_aes_256_cbc();
    enum kl_ticket_key_status status = KL_TICKET_CURRENT;
    struct kl_ticket_key key;
    if (is_encrypting) {
        kl_ticket_ring_current(ring, kl_monotonic_ms(), &key);
        memcpy(name, key.name, sizeof(key.name));
        kl_random_fill(iv, (size_t)EVP_CIPHER_get_iv_length(algorithm));
    } else {
        status = kl_ticket_ring_find(ring, kl_monotonic_ms(), name, &key);
    }
    if (status == KL_TICKET_UNKNOWN) {
        return KEY_ABSENT;
    }

    char digest[] = "SHA256";
    const OSSL_PARAM parameters[] = {
        OSSL_PARAM_construct_octet_string(OSSL_MAC_PARAM_KEY, key.mac_key, sizeof(key.mac_key)),
        OSSL_PARAM_construct_utf8_string(OSSL_MAC_PARAM_DIGEST, digest, 0),
        OSSL_PARAM_construct_end(),
    };
    const bool is_ready =
        EVP_MAC_CTX_set_params(mac, parameters) &&
        EVP_CipherInit_ex(cipher, algorithm, NULL, key.cipher_key, iv, is_encrypting);
    OPENSSL_cleanse(&key, sizeof(key));
    if (!is_ready) {
        return KEY_FAILED;
    }
    return status == KL_TICKET_RETIRED ? KEY_READY_TO_RENEW : KEY_READY;
}

/* Ignores a ticket whose client certificate has expired. Resumption verifies no certificate and
 * issues a new ticket, so a client could otherwise stay authenticated with an expired certificate
 * for as long as it kept reconnecting. */
static SSL_TICKET_RETURN on_ticket_decrypted(SSL *openssl, SSL_SESSION *session,
                                             const unsigned char *key_name, size_t key_name_size,
                                             SSL_TICKET_STATUS status, void *arg)
{
    (void)openssl;
    (void)key_name;
    (void)key_name_size;
    (void)arg;
    if (status != SSL_TICKET_SUCCESS && status != SSL_TICKET_SUCCESS_RENEW) {
        return SSL_TICKET_RETURN_IGNORE_RENEW;
    }
    const X509 *peer = SSL_SESSION_get0_peer(session);
    if (peer && X509_cmp_current_time(X509_get0_notAfter(peer)) <= 0) {
        return SSL_TICKET_RETURN_IGNORE_RENEW;
    }
    return status == SSL_TICKET_SUCCESS ? SSL_TICKET_RETURN_USE : SSL_TICKET_RETURN_USE_RENEW;
}

void kl_tickets_enable(SSL_CTX *openssl, struct kl_ticket_ring *ring)
{
    SSL_CTX_set_app_data(openssl, ring);
    SSL_CTX_set_num_tickets(openssl, 1);
    SSL_CTX_set_tlsext_ticket_key_evp_cb(openssl, on_ticket_key);
    SSL_CTX_set_session_ticket_cb(openssl, NULL, on_ticket_decrypted, NULL);
}
