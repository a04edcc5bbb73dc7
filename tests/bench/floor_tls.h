/* TLS for floor.c: OpenSSL on blocking sockets, buffered so that a request takes one read, and a
 * large response few writes. Each function exits if it fails. */
#pragma once

#include <err.h>
#include <openssl/ssl.h>
#include <stdbool.h>
#include <stdint.h>
#include <unistd.h>

#include "floor_sockets.h"

#define TLS_RECORD_BYTES 16384
#define TLS_WRITE_BUFFER_BYTES (256 * 1024)
#define TLS_FILE_READ_BYTES (8 * TLS_RECORD_BYTES)

static inline void check_tls(long result, const char *call)
{
    if (result <= 0) {
        errx(1, "%s failed", call);
    }
}

/* pem_path holds the key and the certificate chain. */
static inline SSL_CTX *tls_new_context(const char *pem_path)
{
    SSL_CTX *context = SSL_CTX_new(TLS_server_method());
    check_tls(SSL_CTX_use_certificate_chain_file(context, pem_path), "loading the certificate");
    check_tls(SSL_CTX_use_PrivateKey_file(context, pem_path, SSL_FILETYPE_PEM), "loading the key");
    return context;
}

static inline SSL *tls_accept(SSL_CTX *context, int socket)
{
    SSL *session = SSL_new(context);
    BIO *buffer = BIO_new(BIO_f_buffer());
    check_tls(BIO_set_write_buffer_size(buffer, TLS_WRITE_BUFFER_BYTES), "BIO_ctrl");
    SSL_set_bio(session, BIO_new_socket(socket, BIO_NOCLOSE),
                BIO_push(buffer, BIO_new_socket(socket, BIO_NOCLOSE)));
    check_tls(SSL_accept(session), "SSL_accept");
    /* Only now, or the first request could be read with the handshake, unseen by epoll. */
    SSL_set_read_ahead(session, 1);
    return session;
}

/* Reads the records that have arrived. Returns 0 once the client has closed the connection. */
static inline ssize_t tls_read(SSL *session, uint8_t *data, size_t room)
{
    size_t total = 0;
    for (size_t size = 0; SSL_read_ex(session, data + total, room - total, &size);) {
        total += size;
        if (!SSL_has_pending(session)) {
            break;
        }
    }
    return (ssize_t)total;
}

/* With has_more, the records may stay in the buffer. */
static inline void tls_write(SSL *session, const void *data, size_t size, bool has_more)
{
    if (size > 0) {
        check_tls(SSL_write(session, data, (int)size), "SSL_write");
    }
    if (!has_more) {
        check_tls(BIO_flush(SSL_get_wbio(session)), "BIO_flush");
    }
}

/* Like sendfile, returns how many of the bytes it has sent. */
static inline size_t tls_send_file(SSL *session, int file, off_t *position, size_t size)
{
    static uint8_t part[TLS_FILE_READ_BYTES];
    const size_t wanted = size < sizeof(part) ? size : sizeof(part);
    const size_t count = (size_t)check(pread(file, part, wanted, *position), "pread");
    tls_write(session, part, count, count < size);
    *position += (off_t)count;
    return count;
}
