import javax.tools.ToolProvider;

/** Compiles a file again and again, for some seconds: thousands of methods get hot. */
public class Recompile {
    public static void main(String[] words) {
        final long end = System.nanoTime() + Long.parseLong(words[1]) * 1_000_000_000L;
        while (System.nanoTime() < end) {
            ToolProvider.getSystemJavaCompiler().run(null, null, null, "-d", ".", words[0]);
        }
    }
}
