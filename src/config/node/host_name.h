/* The name that a listener without a host advertises.
 * Threads: any. The first call blocks for name look-ups; it comes from loading the file, or from
 * validating the dynamic setting that first needs the name. */
#pragma once

/* As Java's InetAddress.getCanonicalHostName: the name that the host name's address maps back to,
 * or the address itself if it has no name. Unlike in Java, it is the plain host name if that does
 * not resolve or maps back to localhost, which no other machine could use. */
const char *kl_canonical_host_name(void);
