import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.function.Function;
import java.util.stream.Collectors;

/** What the classes of operations share. */
class Operations {
    interface Operation {
        void run() throws Exception;
    }

    static final int BROKER_ID = 1;
    static final Duration TIMEOUT = Duration.ofSeconds(20);

    static <T, R> List<R> map(Collection<T> items, Function<T, R> function) {
        return items.stream().map(function).toList();
    }

    static <K, V> Map<K, V> each(Collection<K> keys, V value) {
        return keys.stream().collect(Collectors.toMap(key -> key, key -> value));
    }

    static void check(Object wanted, Object got) {
        if (!wanted.equals(got)) {
            throw new IllegalStateException("expected " + wanted + ", and got " + got);
        }
    }

    /** Returns an operation that checks what call returns. */
    static Operation expect(Object wanted, Callable<Object> call) {
        return () -> check(wanted, call.call());
    }

    static void repeatUntil(Callable<Boolean> isDone) throws Exception {
        long deadline = System.nanoTime() + TIMEOUT.toNanos();
        while (!isDone.call()) {
            check(true, System.nanoTime() < deadline);
        }
    }
}
