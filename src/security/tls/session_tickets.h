/* Session tickets, and the keys that seal them. Sessions resume from tickets alone, so processors
 * share no cache.
 *
 * Whoever learns a key can read the TLS 1.2 sessions whose tickets it sealed. So a key seals for
 * one period, opens for one more, and is erased by the first use of the ring after that.
 * Threads: any. */
#pragma once

#include <openssl/ssl.h>
#include <stdbool.h>
#include <stdint.h>

/* Counted, so that it can outlast the context that made it. */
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
    KL_TICKET_RETIRED, /* It still opens, but its holder should get a new ticket. */
};

struct kl_ticket_ring *kl_ticket_ring_new(int64_t period_ms);
struct kl_ticket_ring *kl_ticket_ring_retain(struct kl_ticket_ring *ring);

/* Harmless on NULL. */
void kl_ticket_ring_release(struct kl_ticket_ring *ring);

/* Both copy a key out, which the caller erases. now_ms is monotonic. */
void kl_ticket_ring_current(struct kl_ticket_ring *ring, int64_t now_ms, struct kl_ticket_key *key);
enum kl_ticket_key_status kl_ticket_ring_find(struct kl_ticket_ring *ring, int64_t now_ms,
                                              const uint8_t name[static KL_TICKET_NAME_BYTES],
                                              struct kl_ticket_key *key);

/* Makes a server issue and take tickets under ring, which must outlast it. */
void kl_tickets_enable(SSL_CTX *openssl, struct kl_ticket_ring *ring);
