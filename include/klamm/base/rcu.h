/* An RCU-style pointer that publishes successive versions of an immutable, reference-counted
 * value, such as the metadata image or the settings. Each loop keeps its own reference to the
 * version that it last read, so reading takes no lock and writes no shared memory until the
 * value changes.
 * Threads: any. */
#pragma once

struct kl_rcu_pointer;

/* Consumes a reference to initial. retain and release increment and decrement a value's
 * reference count. */
struct kl_rcu_pointer *kl_rcu_new(void *initial, void (*retain)(void *), void (*release)(void *));

/* No loop may still be running. */
void kl_rcu_free(struct kl_rcu_pointer *pointer);

/* Makes value the newest version. Consumes a reference to value. */
void kl_rcu_publish(struct kl_rcu_pointer *pointer, void *value);

/* Returns the newest value without a new reference. It stays valid until the loop's current
 * callback returns, even if a later call returns a newer value. Threads: any loop. */
void *kl_rcu_read(struct kl_rcu_pointer *pointer);

/* The newest value, with a reference that the caller releases. */
void *kl_rcu_acquire(struct kl_rcu_pointer *pointer);
