package org.apache.kafka.common.utils;

import java.nio.ByteBuffer;

/** Kafka 4.4 moved this class to another package, and the plug-in still needs it in this one. */
public class ByteBufferInputStream extends java.io.ByteArrayInputStream {
    public ByteBufferInputStream(ByteBuffer buffer) {
        super(new byte[buffer.remaining()]);
        buffer.duplicate().get(buf);
    }
}
