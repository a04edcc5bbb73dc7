/* The byte offsets and attribute bits of a record batch header, and constants for the framing of
 * compressed records. */
#pragma once

enum {
    AT_BASE_OFFSET = 0,
    AT_LENGTH = 8,
    AT_LEADER_EPOCH = 12, /* The length counts from here. */
    AT_MAGIC = 16,
    AT_CRC = 17,
    AT_ATTRIBUTES = 21, /* The CRC covers everything from here. */
    AT_LAST_OFFSET_DELTA = 23,
    AT_BASE_TIMESTAMP = 27,
    AT_MAX_TIMESTAMP = 35,
    AT_PRODUCER_ID = 43,
    AT_PRODUCER_EPOCH = 51,
    AT_BASE_SEQUENCE = 53,
    AT_RECORD_COUNT = 57,
};

enum {
    ATTRIBUTE_COMPRESSION = 0x07,
    ATTRIBUTE_LOG_APPEND_TIME = 0x08,
    ATTRIBUTE_TRANSACTIONAL = 0x10,
    ATTRIBUTE_CONTROL = 0x20,
    ATTRIBUTE_DELETE_HORIZON = 0x40,
};

#define BATCH_MAGIC 2

/* The Java client uses the Xerial framing for snappy: this magic, two 32-bit version numbers, and
 * then length-prefixed blocks. */
#define XERIAL_MAGIC "\x82SNAPPY"
#define XERIAL_HEADER_BYTES 16

#define GZIP_WINDOW_BITS (MAX_WBITS + 16) /* The 16 asks zlib for gzip's framing. */
