import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import org.apache.kafka.common.utils.internals.Exit;
import org.apache.kafka.tools.TopicCommand;

/**
 * Runs Kafka's tools one after another in a single JVM, which saves a second or two on each.
 * Every line of standard input is a Request in JSON, and gets one line with a Reply.
 */
public final class ToolHost {
    record Request(String mainClass, String[] args, String stdin) {}

    record Reply(int status, String stdout, String stderr) {}

    public static void main(String[] args) throws Exception {
        var json = new ObjectMapper();
        var requests = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        var replies = new PrintStream(System.out, true, StandardCharsets.UTF_8);
        for (String line; (line = requests.readLine()) != null; ) {
            Reply reply = new Run().run(json.readValue(line, Request.class));
            replies.println(json.writeValueAsString(reply));
        }
        Runtime.getRuntime().halt(0);
    }

    /** What a tool takes for its own process: standard streams, exit and shutdown hooks. */
    private static final class Run {
        private final List<Runnable> shutdownHooks = new ArrayList<>();
        private Integer status;

        Reply run(Request request) throws Exception {
            var stdout = new ByteArrayOutputStream();
            var stderr = new ByteArrayOutputStream();
            System.setIn(new ByteArrayInputStream(request.stdin().getBytes(StandardCharsets.UTF_8)));
            System.setOut(new PrintStream(stdout, true, StandardCharsets.UTF_8));
            System.setErr(new PrintStream(stderr, true, StandardCharsets.UTF_8));
            Exit.setExitProcedure(this::exit);
            Exit.setHaltProcedure(this::exit);
            Exit.setShutdownHookAdder((name, hook) -> shutdownHooks.add(hook));

            try (var loader = new FreshTools()) {
                Thread.currentThread().setContextClassLoader(loader);
                Method main = loader.loadClass(request.mainClass()).getMethod("main", String[].class);
                try {
                    main.invoke(null, (Object) request.args());
                } catch (InvocationTargetException thrown) {
                    if (status == null) {
                        status = 1;
                        thrown.getCause().printStackTrace();
                    }
                }
                shutdownHooks.forEach(Runnable::run);
            }
            return new Reply(
                    status == null ? 0 : status,
                    stdout.toString(StandardCharsets.UTF_8),
                    stderr.toString(StandardCharsets.UTF_8));
        }

        /** The first status counts, since some tools catch the error and exit again. */
        private void exit(int code, String message) {
            if (status == null) {
                status = code;
            }
            throw new Error("exit " + code);
        }
    }

    /** Loads the tools' own classes anew, since they count in static fields. Clients stay warm. */
    private static final class FreshTools extends URLClassLoader {
        FreshTools() {
            super(
                    new URL[] {TopicCommand.class.getProtectionDomain().getCodeSource().getLocation()},
                    ClassLoader.getSystemClassLoader());
        }

        @Override
        protected Class<?> loadClass(String name, boolean resolve) throws ClassNotFoundException {
            if (findResource(name.replace('.', '/') + ".class") == null) {
                return super.loadClass(name, resolve);
            }
            synchronized (getClassLoadingLock(name)) {
                Class<?> loaded = findLoadedClass(name);
                return loaded != null ? loaded : findClass(name);
            }
        }
    }
}
