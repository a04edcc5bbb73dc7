/* Derives the SCRAM keys of delegation tokens, and keeps them in a direct-mapped cache. */
#include "sasl/token_keys.h"

#include <pthread.h>

#include "klamm/base/crypto.h"
#include "klamm/base/map.h"
#include "klamm/security/delegation_token.h"

#define SLOT_COUNT 256

/* The slices are on the heap, and null in an unused slot. */
struct slot {
    struct kl_str token_id;
    struct kl_bytes stored_key;
    struct kl_bytes server_key;
};

struct kl_token_keys {
    struct kl_bytes secret;
    pthread_mutex_t mutex;
    struct slot slots[SLOT_COUNT];
};

static void free_slot(const struct slot *slot)
{
    kl_str_free(slot->token_id);
    kl_bytes_free(slot->stored_key);
    kl_bytes_free(slot->server_key);
}

static void free_slots(void *arg)
{
    struct kl_token_keys *keys = arg;
    for (size_t i = 0; i < SLOT_COUNT; i++) {
        free_slot(&keys->slots[i]);
    }
    pthread_mutex_destroy(&keys->mutex);
}

struct kl_token_keys *kl_token_keys_new(struct kl_bytes secret, struct kl_arena *arena)
{
    struct kl_token_keys *keys = KL_ARENA_NEW(arena, struct kl_token_keys);
    keys->secret = kl_arena_bytes(arena, secret);
    pthread_mutex_init(&keys->mutex, NULL);
    kl_arena_on_fini(arena, free_slots, keys);
    return keys;
}

static struct slot *slot_of(struct kl_token_keys *keys, struct kl_str token_id)
{
    return &keys->slots[kl_hash(kl_str_bytes(token_id)) % SLOT_COUNT];
}

bool kl_token_keys_find(struct kl_token_keys *keys, struct kl_scram_credential *credential,
                        struct kl_arena *arena)
{
    const struct slot *slot = slot_of(keys, credential->user);
    pthread_mutex_lock(&keys->mutex);
    const bool is_cached = slot->token_id.data && kl_str_equal(slot->token_id, credential->user);
    if (is_cached) {
        credential->stored_key = kl_arena_bytes(arena, slot->stored_key);
        credential->server_key = kl_arena_bytes(arena, slot->server_key);
    }
    pthread_mutex_unlock(&keys->mutex);
    return is_cached;
}

void kl_token_keys_derive(struct kl_token_keys *keys, struct kl_scram_credential *credential,
                          struct kl_arena *arena)
{
    struct kl_buf password = { 0 };
    kl_base64_encode(&password, kl_token_hmac(keys->secret, credential->user, arena));
    kl_scram_derive_keys(credential,
                         kl_scram_salt_password(credential, kl_buf_str(&password), arena), arena);
    kl_buf_fini_secret(&password);

    struct slot *slot = slot_of(keys, credential->user);
    pthread_mutex_lock(&keys->mutex);
    free_slot(slot);
    *slot = (struct slot){
        .token_id = kl_str_dup(credential->user),
        .stored_key = kl_bytes_dup(credential->stored_key),
        .server_key = kl_bytes_dup(credential->server_key),
    };
    pthread_mutex_unlock(&keys->mutex);
}
