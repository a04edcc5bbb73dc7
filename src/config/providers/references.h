/* Replaces the ${provider:path:key} references in the values of settings.
 *
 * The file's references are resolved once, when it is loaded. Those of dynamic settings are
 * resolved off the event loops and cached, because a loop builds the snapshots that use them.
 * Threads: any that may block, except where a function says otherwise. */
#pragma once

#include "klamm/config/config.h"

/* The providers of a node's file, and the values that they have given. */
struct kl_references;

/* Copies the config.providers keys from file. The result lives as long as arena. */
struct kl_references *kl_references_new(struct kl_properties file, struct kl_arena *arena);

/* Whether a setting that Klamm uses has text in the form of a reference. Threads: any. */
bool kl_references_appear_in(struct kl_property property);

/* Gives the property's value with its references replaced, and fails if a placeholder is left.
 * layer is NULL for a property of the file. Otherwise it is the dynamic layer that holds the
 * property, which may define providers of its own; such a property may have a reference only in
 * the place of a secret. The message does not name the key. */
KL_MUST_USE enum kl_status kl_references_resolve(struct kl_references *references,
                                                 const struct kl_properties *layer,
                                                 struct kl_property property,
                                                 struct kl_arena *arena, struct kl_str *value,
                                                 struct kl_error *error);

/* Resolves the references in both dynamic layers, and makes the results the cache. A value that
 * can no longer be read keeps its earlier result. */
void kl_references_refresh(struct kl_references *references, struct kl_properties cluster,
                           struct kl_properties broker);

/* Like kl_references_resolve, from the cache. KL_AGAIN if it lacks the property. Threads: any. */
KL_MUST_USE enum kl_status kl_references_cached(struct kl_references *references,
                                                enum kl_source layer, struct kl_property property,
                                                struct kl_arena *arena, struct kl_str *value,
                                                struct kl_error *error);
