import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import java.util.Optional;
import java.util.stream.Stream;

/**
 * Times the methods of AdminOperations and ClientOperations, for clients.py. The arguments are a
 * user and a password. Each line of input is a command, and gets a line that starts with "ok" or
 * "failed":
 *
 * <pre>
 * has METHOD                     prints whether there is such an operation
 * open BOOTSTRAP METHOD SIZE     prepares the operation on that broker
 * repeat BOOTSTRAP SECONDS       repeats it; prints the count, and the median seconds for one
 * close BOOTSTRAP                closes its clients
 * </pre>
 */
public class Runner {
    private final Map<String, Session> sessions = new HashMap<>();
    private final Map<String, Operations.Operation> operations = new HashMap<>();
    private final String user;
    private final String password;

    private Runner(String user, String password) {
        this.user = user;
        this.password = password;
    }

    private static Optional<Method> find(String name) {
        return Stream.of(AdminOperations.class, ClientOperations.class)
                .flatMap(type -> Arrays.stream(type.getDeclaredMethods()))
                .filter(method -> method.getName().equals(name))
                .findAny();
    }

    private static String repeat(Operations.Operation operation, double seconds) throws Exception {
        var waitsNs = new ArrayList<Long>();
        long deadline = System.nanoTime() + (long) (seconds * 1e9);
        do {
            long began = System.nanoTime();
            operation.run();
            waitsNs.add(System.nanoTime() - began);
        } while (System.nanoTime() < deadline);
        waitsNs.sort(null);
        return waitsNs.size() + " " + waitsNs.get(waitsNs.size() / 2) / 1e9;
    }

    private Object run(String[] words) throws Exception {
        switch (words[0]) {
            case "has":
                return find(words[1]).isPresent();
            case "open":
                var session = new Session(words[1], user, password, Integer.parseInt(words[3]));
                sessions.put(words[1], session);
                var operation = find(words[2]).orElseThrow().invoke(null, session);
                operations.put(words[1], (Operations.Operation) operation);
                return "";
            case "repeat":
                return repeat(operations.get(words[1]), Double.parseDouble(words[2]));
            case "close":
                sessions.remove(words[1]).close();
                return "";
            default:
                throw new IllegalArgumentException("there is no command " + words[0]);
        }
    }

    public static void main(String[] arguments) throws Exception {
        var runner = new Runner(arguments[0], arguments[1]);
        var input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            try {
                System.out.println("ok " + runner.run(line.split(" ")));
            } catch (Exception failure) {
                failure.printStackTrace();
                System.out.println("failed");
            }
        }
    }
}
