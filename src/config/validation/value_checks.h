/* Checks for single values that a range or a set of choices cannot express. A setting's row
 * names one in its check field, and it runs after the text has been parsed as the row's type.
 * Threads: any. */
#pragma once

#include "klamm/base/slice.h"
#include "klamm/base/status.h"

enum kl_status kl_check_not_zero(struct kl_str text, struct kl_error *error);
enum kl_status kl_check_not_empty(struct kl_str text, struct kl_error *error);
enum kl_status kl_check_address_limits(struct kl_str text, struct kl_error *error);

/* Accepts 16 characters or more. */
enum kl_status kl_check_passphrase(struct kl_str text, struct kl_error *error);

/* Accepts letters, digits, hyphens and underscores. */
enum kl_status kl_check_folder_name(struct kl_str text, struct kl_error *error);

/* Accepts "*", or a list of "partition:broker". */
enum kl_status kl_check_replica_list(struct kl_str text, struct kl_error *error);

/* Accepts principals of the form "Type:name", separated by semicolons. */
enum kl_status kl_check_principals(struct kl_str text, struct kl_error *error);

/* Accepts nothing, or the characters of base64 and of a host name. */
enum kl_status kl_check_cluster_id(struct kl_str text, struct kl_error *error);
