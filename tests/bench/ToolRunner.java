import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.Arrays;
import org.apache.kafka.common.utils.internals.Exit;

/**
 * Runs Kafka's tools one after another in one JVM, so that they measure the broker and not their own
 * warming up. Each line of input is a tool's class and its arguments, separated by tabs. The tool's
 * output is followed by the line "exit STATUS".
 */
public class ToolRunner {
    private static int status;

    public static void main(String[] arguments) throws Exception {
        Exit.setExitProcedure((code, message) -> status = code);
        var input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            String[] words = line.split("\t");
            status = 0;
            Class.forName("org.apache.kafka.tools." + words[0])
                    .getMethod("main", String[].class)
                    .invoke(null, (Object) Arrays.copyOfRange(words, 1, words.length));
            System.out.println("exit " + status);
        }
    }
}
