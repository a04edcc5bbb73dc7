/* A persistent AVL tree with reference-counted nodes. An update copies the nodes on its path that
 * are shared with another tree, and modifies unshared nodes in place. */
#include "klamm/metadata/tree.h"

#include "klamm/base/alloc.h"
#include "klamm/base/assert.h"

enum side {
    LEFT,
    RIGHT,
};

struct kl_tree_node {
    struct kl_ref ref;
    int height;
    uint64_t rank;
    struct kl_tree_node *children[2];
    const void *entry;
};

void *kl_tree_entry_new(size_t size, void (*fini)(void *entry))
{
    struct kl_tree_entry *entry = kl_calloc(1, size);
    kl_ref_init(&entry->ref);
    entry->fini = fini;
    return entry;
}

void kl_tree_entry_retain(const void *entry)
{
    if (entry) {
        kl_ref_acquire(&((struct kl_tree_entry *)entry)->ref);
    }
}

void kl_tree_entry_release(const void *entry)
{
    struct kl_tree_entry *header = (struct kl_tree_entry *)entry;
    if (!header || !kl_ref_release(&header->ref)) {
        return;
    }
    if (header->fini) {
        header->fini(header);
    }
    free(header);
}

static struct kl_tree_node *retain(struct kl_tree_node *node)
{
    if (node) {
        kl_ref_acquire(&node->ref);
    }
    return node;
}

static void release(struct kl_tree_node *root)
{
    struct kl_tree_node *pending[KL_TREE_MAX_HEIGHT + 2] = { root };
    for (size_t count = 1; count > 0;) {
        struct kl_tree_node *node = pending[--count];
        if (node && kl_ref_release(&node->ref)) {
            pending[count++] = node->children[LEFT];
            pending[count++] = node->children[RIGHT];
            kl_tree_entry_release(node->entry);
            free(node);
        }
    }
}

static int height(const struct kl_tree_node *node)
{
    return node ? node->height : 0;
}

static void update_height(struct kl_tree_node *node)
{
    node->height = 1 + KL_MAX(height(node->children[LEFT]), height(node->children[RIGHT]));
}

/* Makes the node at *link safe to modify, by copying it if it is shared. The node that contains
 * link must already be unshared. */
static struct kl_tree_node *make_exclusive(struct kl_tree_node **link)
{
    struct kl_tree_node *shared = *link;
    if (atomic_load_explicit(&shared->ref.count, memory_order_acquire) == 1) {
        return shared;
    }
    struct kl_tree_node *copy = kl_alloc(sizeof(*copy));
    kl_ref_init(&copy->ref);
    copy->height = shared->height;
    copy->children[LEFT] = retain(shared->children[LEFT]);
    copy->children[RIGHT] = retain(shared->children[RIGHT]);
    copy->rank = shared->rank;
    copy->entry = shared->entry;
    kl_tree_entry_retain(copy->entry);
    release(shared);
    *link = copy;
    return copy;
}

/* Rotates the child on the given side into its parent's place. */
static void rotate(struct kl_tree_node **link, enum side side)
{
    struct kl_tree_node *parent = make_exclusive(link);
    struct kl_tree_node *child = make_exclusive(&parent->children[side]);
    parent->children[side] = child->children[!side];
    child->children[!side] = parent;
    update_height(parent);
    update_height(child);
    *link = child;
}

static void rebalance(struct kl_tree_node **link)
{
    struct kl_tree_node *node = *link;
    const int balance = height(node->children[RIGHT]) - height(node->children[LEFT]);
    if (balance >= -1 && balance <= 1) {
        update_height(node);
        return;
    }
    const enum side side = balance > 0 ? RIGHT : LEFT;
    const enum side other = balance > 0 ? LEFT : RIGHT;
    const struct kl_tree_node *child = node->children[side];
    if (height(child->children[other]) > height(child->children[side])) {
        rotate(&node->children[side], other);
    }
    rotate(link, side);
}

/* An entry or a probe, with its rank. */
struct key {
    const void *entry;
    uint64_t rank;
};

static struct key key_of(const struct kl_tree *tree, const void *entry)
{
    return (struct key){ entry, entry && tree->rank ? tree->rank(entry) : 0 };
}

static inline int compare(const struct kl_tree *tree, struct key key,
                          const struct kl_tree_node *node)
{
    if (key.rank == node->rank) {
        return tree->compare(key.entry, node->entry);
    }
    return key.rank > node->rank ? 1 : -1;
}

/* The child pointers on the path from the root to a node. Every node on the path is unshared. */
struct link_path {
    size_t depth;
    struct kl_tree_node **links[KL_TREE_MAX_HEIGHT];
};

static struct kl_tree_node **step(struct link_path *link_path, struct kl_tree_node **link,
                                  enum side side)
{
    KL_ASSERT(link_path->depth < KL_TREE_MAX_HEIGHT);
    link_path->links[link_path->depth++] = link;
    return &make_exclusive(link)->children[side];
}

/* Returns the link that points to key's entry, or the empty link where that entry would be
 * inserted. */
static struct kl_tree_node **descend(struct kl_tree *tree, struct key key,
                                     struct link_path *link_path)
{
    struct kl_tree_node **link = &tree->root;
    link_path->depth = 0;
    while (*link) {
        const int order = compare(tree, key, *link);
        if (order == 0) {
            break;
        }
        link = step(link_path, link, order > 0 ? RIGHT : LEFT);
    }
    return link;
}

static void rebalance_path(struct link_path *link_path)
{
    while (link_path->depth > 0) {
        rebalance(link_path->links[--link_path->depth]);
    }
}

void kl_tree_put(struct kl_tree *tree, const void *entry)
{
    struct link_path link_path;
    const struct key key = key_of(tree, entry);
    struct kl_tree_node **link = descend(tree, key, &link_path);
    if (*link) {
        struct kl_tree_node *node = make_exclusive(link);
        kl_tree_entry_release(node->entry);
        node->entry = entry;
        return;
    }
    struct kl_tree_node *leaf = KL_NEW(struct kl_tree_node);
    kl_ref_init(&leaf->ref);
    leaf->height = 1;
    leaf->rank = key.rank;
    leaf->entry = entry;
    *link = leaf;
    tree->count++;
    rebalance_path(&link_path);
}

bool kl_tree_remove(struct kl_tree *tree, const void *probe)
{
    /* Look the key up first, so that no nodes are copied if it is absent. */
    if (!kl_tree_get(tree, probe)) {
        return false;
    }
    struct link_path link_path;
    struct kl_tree_node **link = descend(tree, key_of(tree, probe), &link_path);
    KL_ASSERT(*link);
    struct kl_tree_node *found = make_exclusive(link);
    const void *removed = found->entry;
    if (found->children[LEFT] && found->children[RIGHT]) {
        /* Move the successor's entry into this node, and unlink the successor's node instead. */
        link = step(&link_path, link, RIGHT);
        while ((*link)->children[LEFT]) {
            link = step(&link_path, link, LEFT);
        }
        found->entry = make_exclusive(link)->entry;
        found->rank = (*link)->rank;
    }
    struct kl_tree_node *unlinked = *link;
    *link = unlinked->children[unlinked->children[LEFT] ? LEFT : RIGHT];
    free(unlinked);
    tree->count--;
    rebalance_path(&link_path);
    kl_tree_entry_release(removed);
    return true;
}

struct kl_tree kl_tree_share(const struct kl_tree *tree)
{
    retain(tree->root);
    return *tree;
}

void kl_tree_fini(struct kl_tree *tree)
{
    release(tree->root);
    tree->root = NULL;
    tree->count = 0;
}

/* Returns the highest node with this rank in a subtree, or NULL. */
static const struct kl_tree_node *find_rank(const struct kl_tree_node *node, uint64_t rank)
{
    while (node && node->rank != rank) {
        node = node->children[rank > node->rank ? RIGHT : LEFT];
    }
    return node;
}

const void *kl_tree_get_by_rank(const struct kl_tree *tree, uint64_t rank)
{
    const struct kl_tree_node *node = find_rank(tree->root, rank);
    return node ? node->entry : NULL;
}

const void *kl_tree_get(const struct kl_tree *tree, const void *probe)
{
    const uint64_t rank = key_of(tree, probe).rank;
    for (const struct kl_tree_node *node = tree->root; (node = find_rank(node, rank)) != NULL;) {
        const int order = tree->compare(probe, node->entry);
        if (order == 0) {
            return node->entry;
        }
        node = node->children[order > 0 ? RIGHT : LEFT];
    }
    return NULL;
}

/* A cursor's path is a stack. The current node is on top, above the ancestors that are yet to be
 * visited. */
static const void *current(const struct kl_tree_cursor *cursor)
{
    return cursor->depth > 0 ? cursor->path[cursor->depth - 1]->entry : NULL;
}

const void *kl_tree_seek(struct kl_tree_cursor *cursor, const struct kl_tree *tree,
                         const void *probe)
{
    const struct key key = key_of(tree, probe);
    cursor->depth = 0;
    for (const struct kl_tree_node *node = tree->root; node;) {
        if (probe && compare(tree, key, node) > 0) {
            node = node->children[RIGHT];
        } else {
            cursor->path[cursor->depth++] = node;
            node = node->children[LEFT];
        }
    }
    return current(cursor);
}

const void *kl_tree_next(struct kl_tree_cursor *cursor)
{
    if (cursor->depth == 0) {
        return NULL;
    }
    const struct kl_tree_node *node = cursor->path[--cursor->depth]->children[RIGHT];
    for (; node; node = node->children[LEFT]) {
        cursor->path[cursor->depth++] = node;
    }
    return current(cursor);
}

/* The unvisited part of one tree in a diff: all of subtree, followed by the entries from the cursor
 * after. */
struct diff_side {
    const struct kl_tree_node *subtree;
    struct kl_tree_cursor after;
};

static void open_subtree(struct diff_side *rest)
{
    KL_ASSERT(rest->subtree);
    rest->after.path[rest->after.depth++] = rest->subtree;
    rest->subtree = rest->subtree->children[LEFT];
}

static const void *take_entry(struct diff_side *rest)
{
    const struct kl_tree_node *node = rest->after.path[--rest->after.depth];
    KL_ASSERT(node);
    rest->subtree = node->children[RIGHT];
    return node->entry;
}

void kl_tree_diff(const struct kl_tree *before, const struct kl_tree *after,
                  void (*on_change)(void *arg, const void *before, const void *after), void *arg)
{
    struct diff_side old = { .subtree = before->root };
    struct diff_side new = { .subtree = after->root };
    for (;;) {
        /* Descend into the taller subtree until both sides reach the same shared subtree, which is
         * skipped, or both are empty. */
        while (old.subtree != new.subtree) {
            open_subtree(height(old.subtree) >= height(new.subtree) ? &old : &new);
        }
        old.subtree = new.subtree = NULL;

        const void *a = current(&old.after);
        const void *b = current(&new.after);
        if (!a && !b) {
            return;
        }
        int order = a ? -1 : 1;
        if (a && b) {
            order =
                a == b ? 0 : compare(after, key_of(after, a), new.after.path[new.after.depth - 1]);
        }
        a = order <= 0 ? take_entry(&old) : NULL;
        b = order >= 0 ? take_entry(&new) : NULL;
        if (a != b) {
            on_change(arg, a, b);
        }
    }
}
