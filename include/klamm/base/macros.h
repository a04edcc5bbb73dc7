/* General-purpose macros: compiler attributes, container-of, minimum and maximum, and size
 * units.
 * Threads: any. */
#pragma once

#include <stddef.h>

#define KL_MUST_USE __attribute__((warn_unused_result))
#define KL_PRINTF(format_index, first_arg) __attribute__((format(printf, format_index, first_arg)))
#define KL_UNLIKELY(condition) __builtin_expect(!!(condition), 0)

#define KL_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* The struct of the given type that embeds *pointer as member. */
#define KL_CONTAINER_OF(pointer, type, member) \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

/* These evaluate an argument twice. */
#define KL_MIN(a, b) ((a) < (b) ? (a) : (b))
#define KL_MAX(a, b) ((a) > (b) ? (a) : (b))

#define KL_KIB ((size_t)1024)
#define KL_MIB (1024 * KL_KIB)
