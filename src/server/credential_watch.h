/* Notices that the key stores, trust stores or JAAS file of a node have been replaced.
 *
 * The files are polled by path. inotify would miss a renewed Kubernetes Secret, because the kubelet
 * leaves the old file untouched and switches a symbolic link higher up in its path.
 * Threads: one owner, which may block. */
#pragma once

#include <stdbool.h>

struct kl_config;
struct kl_credential_watch;

/* Call it before the files are first read, so that no change after that read is missed. */
struct kl_credential_watch *kl_credential_watch_new(const struct kl_config *config);
void kl_credential_watch_free(struct kl_credential_watch *watch);

/* Examines the files that config names, and returns whether the caller should reload them. That is
 * so at the first poll after a change that finds no further change, so that files which are
 * written one after another are read together. */
bool kl_credential_watch_poll(struct kl_credential_watch *watch, const struct kl_config *config);
