/* The persistent (copy-on-write) ordered sets that make up a metadata image. A modified tree shares
 * all but O(log n) of its nodes with the original, so the cost of keeping an old version, or of
 * comparing two versions, is proportional to the size of the change.
 * Threads: a tree inside an image is immutable; any other has one owner. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/ref.h"

/* More levels than a balanced tree of 2^32 entries has. */
#define KL_TREE_MAX_HEIGHT 48

/* The header that must be the first member of every struct stored in a tree. */
struct kl_tree_entry {
    struct kl_ref ref;
    void (*fini)(void *entry); /* Runs before the entry is freed. May be NULL. */
};

struct kl_tree {
    struct kl_tree_node *root;
    size_t count;
    int (*compare)(const void *a, const void *b); /* Orders two entries, like strcmp. */
    /* May be NULL. Otherwise entries are ordered by this number, which depends only on the key, and
     * compare only breaks ties. The nodes hold the numbers, so a search seldom reads an entry. */
    uint64_t (*rank)(const void *entry);
};

/* Retaining an entry keeps it alive after its image is freed. Both functions accept NULL.
 * Threads: any. */
void kl_tree_entry_retain(const void *entry);
void kl_tree_entry_release(const void *entry);

/* Returns the entry with probe's key, or NULL. Only the key fields of probe need to be set. */
const void *kl_tree_get(const struct kl_tree *tree, const void *probe);

/* Like kl_tree_get, for a tree in which different keys have different ranks. */
const void *kl_tree_get_by_rank(const struct kl_tree *tree, uint64_t rank);

/* A rank that keeps the order of signed numbers. */
static inline uint64_t kl_tree_rank_of_i32(int32_t number)
{
    return (uint64_t)((int64_t)number - INT32_MIN);
}

/* Returns true only if the trees have the same contents. It may return false for equal contents
 * that were built separately, for example after loading a snapshot. */
static inline bool kl_tree_same(const struct kl_tree *a, const struct kl_tree *b)
{
    return a->root == b->root;
}

/* Calls on_change, in order, for each key whose entry is not the same object in both trees.
 * before is NULL for an addition and after for a removal. */
void kl_tree_diff(const struct kl_tree *before, const struct kl_tree *after,
                  void (*on_change)(void *arg, const void *before, const void *after), void *arg);

/* An iterator over a tree. Valid while the tree is alive and unmodified. */
struct kl_tree_cursor {
    size_t depth;
    const struct kl_tree_node *path[KL_TREE_MAX_HEIGHT];
};

/* kl_tree_seek returns the first entry that is not less than probe, or the tree's first entry if
 * probe is NULL. kl_tree_next returns the following entry. Both return NULL at the end. */
const void *kl_tree_seek(struct kl_tree_cursor *cursor, const struct kl_tree *tree,
                         const void *probe);
const void *kl_tree_next(struct kl_tree_cursor *cursor);

/* Declares item as a pointer to each entry in order; break and continue work:
 * KL_TREE_EACH(struct kl_topic_image, topic, &image->topics) { ... } */
#define KL_TREE_EACH(type, item, tree) KL_TREE_EACH_FROM(type, item, tree, NULL)
#define KL_TREE_EACH_FROM(type, item, tree, probe)                                        \
    for (struct kl_tree_cursor item##_cursor, *item##_once = &item##_cursor; item##_once; \
         item##_once = NULL)                                                              \
        for (const type *item = kl_tree_seek(&item##_cursor, (tree), (probe)); (item);    \
             (item) = kl_tree_next(&item##_cursor))

/* The functions below build and modify trees. A tree with only compare set is empty. */

/* Allocates a zeroed entry of size bytes. The caller owns one reference. */
void *kl_tree_entry_new(size_t size, void (*fini)(void *entry));

/* Returns a copy of the tree in O(1). Modifying either tree does not affect the other. */
struct kl_tree kl_tree_share(const struct kl_tree *tree);

/* Releases the tree's contents and leaves it empty. */
void kl_tree_fini(struct kl_tree *tree);

/* Consumes a reference to entry, which replaces any entry with an equal key. */
void kl_tree_put(struct kl_tree *tree, const void *entry);

/* Returns false if there was no such entry. probe may be the entry itself. */
bool kl_tree_remove(struct kl_tree *tree, const void *probe);
