import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.function.Predicate;

/**
 * Reads lines of a dialect (java or re2), a pattern and its subjects, with tabs between. Prints for
 * each line "invalid", or a 1 or 0 for each subject that the whole pattern matches or does not.
 */
public class MatchPatterns {
    static Predicate<String> compile(String dialect, String pattern) {
        if (dialect.equals("java")) {
            return java.util.regex.Pattern.compile(pattern).asMatchPredicate();
        }
        return com.google.re2j.Pattern.compile(pattern)::matches;
    }

    public static void main(String[] arguments) throws Exception {
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = input.readLine()) != null; ) {
            String[] fields = line.split("\t");
            var verdicts = new StringBuilder();
            try {
                Predicate<String> pattern = compile(fields[0], fields[1]);
                for (int i = 2; i < fields.length; i++) {
                    verdicts.append(pattern.test(fields[i]) ? '1' : '0');
                }
                System.out.println(verdicts);
            } catch (RuntimeException refusal) {
                System.out.println("invalid");
            }
        }
    }
}
