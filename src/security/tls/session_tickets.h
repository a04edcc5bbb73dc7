/* TLS session tickets, and the rotating keys that encrypt them. Sessions are resumed only from
 * tickets, so the network threads share no session cache.
 *
 * Anyone who learns a ticket key can decrypt the TLS 1.2 sessions whose tickets it encrypted. So a
 * key encrypts new tickets for one period, still decrypts for one more period, and is then erased
 * at the next use of the key ring.
 * Threads: any. */
#pragma once

#include <openssl/ssl.h>
#include <stdbool.h>
#include <stdint.h>

/* The current and the previous ticket key. Reference-counted, so that it can outlive the TLS
 * context that created it. */
struct kl_ticket_ring;

#define KL_TICKET_NAME_BYTES 16

struct kl_ticket_key {
    uint8_t name[KL_TICKET_NAME_BYTES];
    uint8_t cipher_key[32];
    uint8_t mac_key[32];
};

enum kl_ticket_key_status {
    KL_TICKET_UNKNOWN,
    KL_TICKET_CURRENT,
    KL_TICKET_RETIRED, /* Still decrypts, but the client should get a new ticket. */
};

struct kl_ticket_ring *kl_ticket_ring_new(int64_t period_ms);
struct kl_ticket_ring *kl_ticket_ring_retain(struct kl_ticket_ring *ring);

/* Does nothing for NULL. */
void kl_ticket_ring_release(struct kl_ticket_ring *ring);

/* Get the current key, or find a key by name. Both copy the key to *key, which the caller must
 * erase after use. now_ms is monotonic. */
void kl_ticket_ring_current(struct kl_ticket_ring *ring, int64_t now_ms, struct kl_ticket_key *key);
enum kl_ticket_key_status kl_ticket_ring_find(struct kl_ticket_ring *ring, int64_t now_ms,
                                              const uint8_t name[static KL_TICKET_NAME_BYTES],
                                              struct kl_ticket_key *key);

/* Makes a server issue and accept tickets with the keys of ring, which must outlive openssl. */
void kl_tickets_enable(SSL_CTX *openssl, struct kl_ticket_ring *ring);
