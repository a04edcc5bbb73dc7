/* Tells a service manager how the node is doing, by systemd's notification protocol.
 * Threads: the main thread. */
#pragma once

/* Sends state, such as "READY=1", to $NOTIFY_SOCKET. Does nothing if that is unset. */
void kl_systemd_notify(const char *state);
