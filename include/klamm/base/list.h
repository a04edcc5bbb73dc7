/* Intrusive, circular, doubly linked lists. A list and its links have the same type; both need
 * kl_list_init before use, and neither may move while linked.
 * Threads: owner only. */
#pragma once

#include <stdbool.h>

#include "klamm/base/macros.h"

struct kl_list {
    struct kl_list *prev;
    struct kl_list *next;
};

static inline void kl_list_init(struct kl_list *list)
{
    list->prev = list->next = list;
}

static inline bool kl_list_is_empty(const struct kl_list *list)
{
    return list->next == list;
}

static inline bool kl_list_is_linked(const struct kl_list *link)
{
    return link->next != link;
}

static inline void kl_list_push_back(struct kl_list *list, struct kl_list *link)
{
    link->prev = list->prev;
    link->next = list;
    list->prev->next = link;
    list->prev = link;
}

static inline void kl_list_push_front(struct kl_list *list, struct kl_list *link)
{
    kl_list_push_back(list->next, link);
}

/* Does nothing if the link is in no list. */
static inline void kl_list_remove(struct kl_list *link)
{
    link->prev->next = link->next;
    link->next->prev = link->prev;
    kl_list_init(link);
}

/* Unlinks and returns the first link, or NULL. */
static inline struct kl_list *kl_list_pop_front(struct kl_list *list)
{
    struct kl_list *link = list->next;
    if (link == list) {
        return NULL;
    }
    list->next = link->next;
    link->next->prev = list;
    kl_list_init(link);
    return link;
}

/* Iterates over list, declaring the variable link. The body may remove the current link, but no
 * other. */
#define KL_LIST_EACH(link, list)                                                             \
    for (struct kl_list *link = (list)->next, *link##_next = (link)->next; (link) != (list); \
         (link) = link##_next, link##_next = (link)->next)
