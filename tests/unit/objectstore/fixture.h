/* A store in the test's scratch directory, or the one whose settings are in KLAMM_TEST_STORE. Names
 * are relative to a folder of the test's own. */
#pragma once

#include "klamm/objectstore/objectstore.h"
#include "unit.h"

extern struct kl_objectstore *store;
extern struct kl_arena arena;
extern const char *scratch_dir;

void open_store(void);
void close_store(void);

const char *key(const char *name);
struct kl_bytes random_bytes(size_t size);

void must_run(struct kl_object_op *op);
void put(const char *name, struct kl_bytes bytes);
void assert_stored(const char *name, struct kl_bytes expected);

/* A listing is written as "name=size," for each object. */
void append_name(void *names, const struct kl_object_info *object);
void assert_listed(const char *prefix, const char *expected);
