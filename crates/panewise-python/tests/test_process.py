"""Exit, fork, Ctrl-C and threads. A fault here can abort or hang the interpreter, so each test has its own."""

import platform
import subprocess
import sys
import textwrap

import pytest
from conftest import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")

PRELUDE = f"""
import itertools, os, signal, threading, time
import panewise, pyarrow as pa, pyarrow.parquet as pq

TRADES = {str(ROOT / "testdata/trades.parquet")!r}
BARS = dict(time="ts", key="sym", size="1m", metrics="count(*)")
trades = pq.read_table(TRADES)
signal.signal(signal.SIGINT, signal.default_int_handler)

def endless():
    schema = pa.schema(dict(t=pa.int64()))
    return pa.RecordBatchReader.from_batches(schema, (pa.record_batch([[t]], schema) for t in itertools.count()))

def in_child(work):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        print(work(), flush=True)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
"""


def printed(script):
    words = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", PRELUDE + textwrap.dedent(script)]
    done = subprocess.run(words, capture_output=True, text=True, timeout=120, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


def test_a_stream_may_be_left_half_way():
    assert printed("""
        job = dict(time="t", time_unit="s", size="1s", lateness=0, metrics="count(*)")
        for windows in panewise.stream(endless(), **job):
            break
        kept = panewise.stream(endless(), **job)
        print(len(windows), len(next(kept)))
    """) == ["1", "1"]


@pytest.mark.parametrize(
    "call",
    [
        "panewise.aggregate(trades, **job, threads=1)",
        "list(panewise.stream(trades, **job, threads=1, lateness=0))",
        "panewise.Engine(trades.schema, **job).push(trades)",
    ],
)
@pytest.mark.parametrize("interrupt", ["raise KeyboardInterrupt", "os.kill(os.getpid(), signal.SIGINT)"])
def test_ctrl_c_stops_a_python_aggregate(call, interrupt):
    first, later = printed(f"""
        calls = []
        def slow(prices):
            calls.append(1)
            if len(calls) == 2:
                {interrupt}
            time.sleep(0.1)
            return 0.0
        job = BARS | dict(size="1s", metrics="slow(price)", functions=dict(slow=slow))
        try:
            {call}
        except KeyboardInterrupt:
            print(len(calls))
        time.sleep(0.3)
        print(len(calls))
    """)
    assert first == later and int(first) < 100


SERVER = """
        import functools, http.server

        class Ranges(http.server.BaseHTTPRequestHandler):
            def log_message(self, *_):
                pass

            def do_GET(self):
                body = open(TRADES, "rb").read()
                size = len(body)
                if asked := self.headers["Range"]:
                    start, end = asked.removeprefix("bytes=").split("-")
                    start, end = (int(start), int(end or size - 1)) if start else (max(size - int(end), 0), size - 1)
                    body = body[start : end + 1]
                self.send_response(206 if asked else 200)
                if asked:
                    self.send_header("Content-Range", f"bytes {start}-{start + len(body) - 1}/{size}")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                if self.command == "GET":
                    self.wfile.write(body)

            do_HEAD = do_GET

        server = http.server.HTTPServer(("127.0.0.1", 0), Ranges)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        os.environ["NO_PROXY"] = "127.0.0.1"
        url = f"http://127.0.0.1:{server.server_port}/trades.parquet"
"""


def test_a_url_is_read_before_and_after_a_fork():
    script = """
        count = lambda: len(panewise.aggregate(url, **BARS))
        print(len(panewise.aggregate(trades, **BARS)), count(), flush=True)
        in_child(count)
        print(count())
    """
    counts = printed(SERVER + script)
    assert counts == [counts[0]] * 4


def test_an_engine_works_after_a_fork_or_says_why_not():
    assert printed("""
        def push(engine):
            try:
                return len(engine.push(trades)) > 0
            except panewise.Error as error:
                return "refused" if "fork" in str(error) else error

        for threads in (1, 2):
            engine = panewise.Engine(trades.schema, **BARS, threads=threads)
            in_child(lambda: push(engine))
            print(push(engine), flush=True)
    """) == ["True", "True", "refused", "True"]


def test_no_thread_outlives_its_call():
    script = """
        def threads():
            return set(os.listdir("/proc/self/task"))

        def failing():
            try:
                panewise.aggregate(trades, **BARS | dict(metrics="sum(qty / 0)"))
            except panewise.DataError:
                pass

        def left_half_way():
            stream = panewise.stream(endless(), time="t", time_unit="s", size="1s", lateness=0, metrics="count(*)")
            next(stream)
            stream.close()

        for call in [
            lambda: panewise.aggregate(TRADES, **BARS, threads=4),
            lambda: panewise.aggregate(url, **BARS),
            lambda: panewise.rolling(trades, **BARS),
            failing,
            left_half_way,
        ]:
            before = threads()
            call()
            # A thread that has been joined stays listed for a moment.
            time.sleep(0.05)
            print(len(threads() - before))
    """
    assert printed(SERVER + script) == ["0"] * 5


def test_a_handler_may_read_the_statistics_and_a_timer_ends_at_exit():
    assert printed("""
        def handler(windows):
            print(engine.stat["num_rows"])
            try:
                engine.append(trades)
            except panewise.Error:
                print("refused")

        def create(**more):
            return panewise.TimeSeriesEngine.create("bars", trades.schema, None, 10**7, 10**7, "sum(qty)", **more)

        engine = create(time_col="ts", output_handler=handler).submit()
        engine.append(trades[:1])
        engine.append(trades[1:])
        timed = create(use_system_time=True, output_handler=print).submit()
    """) == ["1", "refused"]


@pytest.mark.parametrize("output", ["out.csv", "out/"])
def test_ctrl_c_stops_a_run_that_writes(tmp_path, output):
    assert printed(f"""
        job = dict(time="t", time_unit="s", size="1s", lateness=0, metrics="count(*)")
        interrupt = lambda *_: os.kill(os.getpid(), signal.SIGINT)
        try:
            panewise.run(endless(), "{tmp_path}/{output}", **job, progress=interrupt)
        except KeyboardInterrupt:
            print(panewise.run(TRADES, "{tmp_path}/{output}", **BARS, overwrite={output == "out/"})["rows"])
    """) == ["600"]


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="asks glibc what it has given out")
def test_after_a_memory_limit_memory_comes_from_the_system_and_earlier_memory_is_still_good():
    script = """
        import ctypes, numpy as np

        libc = ctypes.CDLL(None)
        fields = [("arena", ctypes.c_int * 4), ("mapped", ctypes.c_int), ("other", ctypes.c_int * 2)]
        fields += [("in_heaps", ctypes.c_int), ("rest", ctypes.c_int * 2)]
        libc.mallinfo.restype = type("Counts", (ctypes.Structure,), dict(_fields_=fields))

        def system_mib():
            counts = libc.mallinfo()
            return (counts.mapped + counts.in_heaps) >> 20

        rows = pa.table(dict(t=np.arange(500_000), k=np.arange(500_000)))
        job = dict(time="t", time_unit="s", key="k", size="1000d", metrics="max(t) as last")
        engine = panewise.Engine(schema=rows.schema, **job)
        engine.push(rows[:1000])
        results = []
        for limit in (None, "1GiB"):
            before = system_mib()
            results.append(panewise.aggregate(rows, memory_limit=limit, **job))
            print(system_mib() - before > 10)
        engine.push(rows[1000:])
        results.append(engine.flush())
        print(*(result.to_arrow()["last"] == rows["t"] for result in results))
        del engine, results
    """
    assert printed(script) == ["False", "True", "True", "True", "True"]
