import java.math.BigDecimal;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.LocalDateTime;
import java.util.List;
import org.apache.flink.api.common.state.ListState;
import org.apache.flink.api.common.state.ListStateDescriptor;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.configuration.GlobalConfiguration;
import org.apache.flink.runtime.state.FunctionInitializationContext;
import org.apache.flink.runtime.state.FunctionSnapshotContext;
import org.apache.flink.streaming.api.checkpoint.CheckpointedFunction;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.source.SourceFunction;
import org.apache.flink.table.api.Schema;
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;
import org.apache.flink.types.Row;
import org.apache.flink.types.RowKind;

/**
 * Replays a changelog into two Flink SQL sinks: `events` gets each line as a row, and `accounts` applies it.
 * The arguments are a folder with config.yaml, sinks.sql and changes.tsv, and the lines to send each second.
 */
public final class Job {
    private static final TypeInformation<Row> CHANGE = Types.ROW_NAMED(
            new String[] {"id", "seq", "shop", "amount", "moment", "note"},
            Types.LONG, Types.LONG, Types.INT, Types.BIG_DEC, Types.LOCAL_DATE_TIME, Types.STRING);

    public static void main(String[] arguments) throws Exception {
        Path folder = Path.of(arguments[0]);
        var settings = GlobalConfiguration.loadConfiguration(folder.toString());
        var streams = StreamExecutionEnvironment.getExecutionEnvironment(settings);
        var tables = StreamTableEnvironment.create(streams);
        for (String statement : Files.readAllLines(folder.resolve("sinks.sql"))) {
            tables.executeSql(statement);
        }

        var replay = new Replay(folder.resolve("changes.tsv").toString(), Integer.parseInt(arguments[1]));
        DataStream<String> lines = streams.addSource(replay, Types.STRING).uid("replay");
        DataStream<Row> changes = lines.map(Job::parse, CHANGE);
        DataStream<Row> events = lines.map(line -> inserted(parse(line)), CHANGE);
        Schema keyed = Schema.newBuilder()
                .column("id", "BIGINT NOT NULL")
                .column("seq", "BIGINT")
                .column("shop", "INT")
                .column("amount", "DECIMAL(12, 2)")
                .column("moment", "TIMESTAMP(0)")
                .column("note", "STRING")
                .primaryKey("id")
                .build();
        tables.createStatementSet()
                .addInsert("events", tables.fromDataStream(events))
                .addInsert("accounts", tables.fromChangelogStream(changes, keyed))
                .execute()
                .await();
    }

    private static Row parse(String line) {
        String[] fields = line.split("\t", -1);
        return Row.ofKind(
                RowKind.valueOf(fields[0]),
                Long.valueOf(fields[1]),
                Long.valueOf(fields[2]),
                Integer.valueOf(fields[3]),
                new BigDecimal(fields[4]),
                LocalDateTime.parse(fields[5].replace(' ', 'T')),
                fields[6].equals("\\N") ? null : fields[6]);
    }

    private static Row inserted(Row row) {
        row.setKind(RowKind.INSERT);
        return row;
    }

    /** It stays open after the last line, so that checkpoints go on and the job can still be restored. */
    private static final class Replay implements SourceFunction<String>, CheckpointedFunction {
        private static final int BATCHES_PER_SECOND = 10;

        private final String file;
        private final int linesPerSecond;
        private int sent;
        private volatile boolean isCancelled;
        private transient ListState<Integer> saved;

        Replay(String file, int linesPerSecond) {
            this.file = file;
            this.linesPerSecond = linesPerSecond;
        }

        @Override
        public void run(SourceContext<String> context) throws Exception {
            List<String> lines = Files.readAllLines(Path.of(file));
            while (!isCancelled) {
                synchronized (context.getCheckpointLock()) {
                    int end = Math.min(lines.size(), sent + linesPerSecond / BATCHES_PER_SECOND);
                    lines.subList(sent, end).forEach(context::collect);
                    sent = end;
                }
                Thread.sleep(1000 / BATCHES_PER_SECOND);
            }
        }

        @Override
        public void cancel() {
            isCancelled = true;
        }

        @Override
        public void snapshotState(FunctionSnapshotContext context) throws Exception {
            saved.update(List.of(sent));
        }

        @Override
        public void initializeState(FunctionInitializationContext context) throws Exception {
            saved = context.getOperatorStateStore().getListState(new ListStateDescriptor<>("sent", Types.INT));
            for (int count : saved.get()) {
                sent = count;
            }
        }
    }
}
