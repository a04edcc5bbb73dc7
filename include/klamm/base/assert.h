/* Assertions, for the program's own invariants. Data from a socket or a disk must be validated,
 * never asserted.
 * Threads: any. */
#pragma once

#include <assert.h>

#include "klamm/base/macros.h"

/* Logs the broken invariant and aborts. */
_Noreturn void kl_panic(const char *file, int line, const char *what);

/* Stays on in release builds. */
#define KL_ASSERT(condition) \
    (KL_UNLIKELY(!(condition)) ? kl_panic(__FILE__, __LINE__, #condition) : (void)0)

#define KL_UNREACHABLE() kl_panic(__FILE__, __LINE__, "unreachable")

/* For checks that are too expensive for a release build. */
#ifdef KL_AUDIT
#define KL_DEBUG_ASSERT(condition) KL_ASSERT(condition)
#else
#define KL_DEBUG_ASSERT(condition) ((void)sizeof(!(condition)))
#endif
