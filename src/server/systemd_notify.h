/* Tells the service manager when the node is ready or stopping, with systemd's sd_notify protocol.
 * Threads: the main thread. */
#pragma once

/* Sends state, such as "READY=1", to $NOTIFY_SOCKET. Does nothing if that is unset. */
void kl_systemd_notify(const char *state);
