/* Maintains the active controller's map from HMAC to delegation token id. */
#include "security/token_index.h"

#include "core/soft_state.h"
#include "klamm/security/delegation_token.h"

struct entry {
    uint8_t hmac[KL_TOKEN_HMAC_BYTES];
    struct kl_str token_id;
};

static void free_entry(struct entry *entry)
{
    if (entry) {
        kl_str_free(entry->token_id);
        free(entry);
    }
}

void kl_token_index_fini(struct kl_token_index *index)
{
    KL_MAP_EACH(struct entry, entry, &index->by_hmac) {
        free_entry(entry);
    }
    kl_map_fini(&index->by_hmac);
    kl_str_free(index->next_id);
    *index = (struct kl_token_index){ 0 };
}

static bool should_update(const struct kl_operation *op)
{
    return kl_token_secret(op->config).size > 0 && kl_operation_takes_effect(op);
}

void kl_token_index_add(const struct kl_operation *op, struct kl_str token_id)
{
    if (should_update(op)) {
        const struct kl_bytes hmac =
            kl_token_hmac(kl_token_secret(op->config), token_id, op->arena);
        struct entry *entry = KL_NEW(struct entry);
        memcpy(entry->hmac, hmac.data, sizeof(entry->hmac));
        entry->token_id = kl_str_dup(token_id);
        free_entry(kl_map_put(&op->soft->token_index.by_hmac, KL_BYTES_OF(entry->hmac), entry));
    }
}

void kl_token_index_remove(const struct kl_operation *op, struct kl_str token_id)
{
    if (should_update(op)) {
        free_entry(kl_map_remove(&op->soft->token_index.by_hmac,
                                 kl_token_hmac(kl_token_secret(op->config), token_id, op->arena)));
    }
}

void kl_token_index_fill(const struct kl_operation *op, size_t count)
{
    struct kl_token_index *index = &op->soft->token_index;
    if (index->is_complete) {
        return;
    }
    struct kl_tree_cursor cursor;
    const struct kl_token_image *token = kl_tree_seek(
        &cursor, &op->image->delegation_tokens, &(struct kl_token_image){ .id = index->next_id });
    for (; token && count > 0; token = kl_tree_next(&cursor), count--) {
        kl_token_index_add(op, token->id);
    }
    kl_str_free(index->next_id);
    index->next_id = token ? kl_str_dup(token->id) : KL_STR_NULL;
    index->is_complete = !token;
}

const struct kl_token_image *kl_token_index_find(const struct kl_operation *op,
                                                 struct kl_bytes hmac)
{
    kl_token_index_fill(op, SIZE_MAX);
    const struct entry *entry = kl_map_get(&op->soft->token_index.by_hmac, hmac);
    return entry ? kl_image_token(op->image, entry->token_id) : NULL;
}
