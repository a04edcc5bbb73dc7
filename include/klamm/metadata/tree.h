/* The persistent ordered sets that an image is made of. A changed tree shares all but O(log n)
 * of its nodes with the tree that it came from, so keeping old versions and comparing two
 * versions both cost in proportion to the change.
 * Threads: a tree inside an image is immutable; any other has one owner. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "klamm/base/ref.h"

/* More levels than a balanced tree of 2^32 entries has. */
#define KL_TREE_MAX_HEIGHT 48

/* The first member of everything that a tree holds. */
struct kl_tree_entry {
    struct kl_ref ref;
    void (*fini)(void *entry); /* Runs before the entry is freed. May be NULL. */
};

struct kl_tree {
    struct kl_tree_node *root;
    size_t count;
    int (*compare)(const void *a, const void *b); /* Orders two entries, like strcmp. */
};

/* An entry may be kept beyond the life of its image. Both accept NULL. Threads: any. */
void kl_tree_entry_retain(const void *entry);
void kl_tree_entry_release(const void *entry);

/* probe is an entry of which only the key is filled in. NULL if absent. */
const void *kl_tree_get(const struct kl_tree *tree, const void *probe);

/* True means that nothing changed. False is also possible for equal contents that were built
 * apart, as after loading a snapshot. */
static inline bool kl_tree_same(const struct kl_tree *a, const struct kl_tree *b)
{
    return a->root == b->root;
}

/* Calls on_change, in order, for each key whose entry is not the same object in both trees.
 * before is NULL for an addition and after for a removal. */
void kl_tree_diff(const struct kl_tree *before, const struct kl_tree *after,
                  void (*on_change)(void *arg, const void *before, const void *after), void *arg);

/* A position in a tree, good while the tree is. */
struct kl_tree_cursor {
    size_t depth;
    const struct kl_tree_node *path[KL_TREE_MAX_HEIGHT];
};

/* Returns the first entry that is not below probe, or the very first if probe is NULL. Both
 * return NULL at the end. */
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

/* The rest is for whoever builds trees. A tree with only compare set is empty. */

/* Zeroed, apart from its kl_tree_entry, which holds one reference. */
void *kl_tree_entry_new(size_t size, void (*fini)(void *entry));

/* Another handle on the same contents. Changing either leaves the other as it was. */
struct kl_tree kl_tree_share(const struct kl_tree *tree);

/* Leaves the tree empty. */
void kl_tree_fini(struct kl_tree *tree);

/* Consumes a reference to entry, which replaces any entry with an equal key. */
void kl_tree_put(struct kl_tree *tree, const void *entry);

/* False if there was no such entry. probe may be the entry itself. */
bool kl_tree_remove(struct kl_tree *tree, const void *probe);
