/* Decompresses a batch's records with each codec's own library, called the way that a client calls
 * it. None of the broker's decompression is used. */
#pragma once

#include "klamm/base/buf.h"
#include "klamm/record/compression.h"

enum fuzz_client {
    FUZZ_LIBRDKAFKA,
    FUZZ_JAVA,
    FUZZ_CLIENT_COUNT,
};

/* Appends the content to out, and aborts if that client could not read it. */
void fuzz_must_decompress(enum fuzz_client client, enum kl_compression codec, struct kl_bytes input,
                          struct kl_buf *out);
