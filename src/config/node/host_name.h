/* The name that a listener without a host advertises.
 * Threads: any, except where a function says otherwise. */
#pragma once

/* Finds the canonical name, at most once in a process. As with Java's
 * InetAddress.getCanonicalHostName, that is the name that the host name's address maps back to, or
 * the address itself if it has no name. Unlike in Java, it is the plain host name if that does not
 * resolve or maps back to localhost, which no other machine could use.
 * Threads: any that may block. */
void kl_host_name_look_up(void);

/* The canonical name once kl_host_name_look_up has returned, and the plain host name before. */
const char *kl_host_name(void);
