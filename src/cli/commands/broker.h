/* The first steps of a start, which `klamm check` runs too. */
#pragma once

#include "command.h"
#include "klamm/config/findings.h"

/* Like kl_cli_load_config, but adds every problem to findings, and returns what
 * kl_config_load_with_findings does. The stores and logins are checked too. */
struct kl_config *kl_cli_inspect_config(struct kl_cli *cli, struct kl_findings *findings);
