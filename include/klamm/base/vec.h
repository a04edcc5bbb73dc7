/* Growable arrays of any type: `KL_VEC(int32_t) ids = { 0 };`. A zeroed vector is empty. The
 * macros evaluate the vector more than once, and growing may move its items.
 * Threads: owner only. */
#pragma once

#include <stddef.h>
#include <stdlib.h>

#define KL_VEC(type)     \
    struct {             \
        type *items;     \
        size_t count;    \
        size_t capacity; \
    }

/* Returns items, reallocated if necessary to hold needed elements. */
void *kl_vec_grow(void *items, size_t *capacity, size_t needed, size_t item_size);

#define KL_VEC_RESERVE(vec, needed) \
    ((vec)->items =                 \
         kl_vec_grow((vec)->items, &(vec)->capacity, (needed), sizeof(__typeof__(*(vec)->items))))

#define KL_VEC_PUSH(vec, ...)                       \
    do {                                            \
        KL_VEC_RESERVE((vec), (vec)->count + 1);    \
        (vec)->items[(vec)->count] = (__VA_ARGS__); \
        (vec)->count++;                             \
    } while (0)

#define KL_VEC_FINI(vec)                    \
    do {                                    \
        free((vec)->items);                 \
        (vec)->items = NULL;                \
        (vec)->count = (vec)->capacity = 0; \
    } while (0)

/* Iterates over any struct with items and count fields, including the arrays in protocol
 * messages. Declares item as a pointer to the current element. */
#define KL_EACH(item, array)                               \
    for (__typeof__(&*(array).items) item = (array).items; \
         (item) && (size_t)((item) - (array).items) < (size_t)(array).count; (item)++)
