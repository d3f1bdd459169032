"""Output to S3, against moto's server, which the tests start on loopback."""

import io
import json
import random
import time

import boto3
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from botocore.config import Config
from moto.server import ThreadedMotoServer

DAYS = "--time t --time-unit s --size 1d --label start --metric 'sum(v) as s' --format csv"
BY_DAY = f"{DAYS} --partition-by 'cast(window_start as date) as day'"


class Moto:
    """Takes the place of the store of the other tests. It has the bucket `bucket`."""

    def __init__(self, url):
        self.url = url
        keys = {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy"}
        self.environment = {"AWS_ENDPOINT": url, "AWS_ALLOW_HTTP": "true", **keys}
        keys = {name.lower(): value for name, value in keys.items()}
        self.client = boto3.client("s3", "us-east-1", endpoint_url=url, config=Config(proxies={}), **keys)
        self.client.create_bucket(Bucket="bucket")

    def keys(self):
        return [item["Key"] for item in self.client.list_objects_v2(Bucket="bucket").get("Contents", [])]

    def objects(self):
        return {key: self.client.get_object(Bucket="bucket", Key=key)["Body"].read() for key in self.keys()}

    def put(self, key, content):
        self.client.put_object(Bucket="bucket", Key=key, Body=content)

    def sums(self):
        return [int(row.split(b",")[-1]) for part in self.objects().values() for row in part.splitlines()[1:]]


@pytest.fixture
def store():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    moto = Moto(f"http://127.0.0.1:{server.get_host_and_port()[1]}")
    yield moto
    for key in moto.keys():
        moto.client.delete_object(Bucket="bucket", Key=key)
    server.stop()


def days(value, count=3):
    return "t,v\n" + "".join(f"{day * 86400},{value}\n" for day in range(count))


def start_and_hold(start, store, output, **settings):
    """A live run that has taken its output, and waits for more rows."""
    child = start(f"- {DAYS} -o s3://bucket/{output}", **settings)
    child.stdin.write(days(1))
    child.stdin.flush()
    while not store.keys():
        assert child.poll() is None
        time.sleep(0.05)
    return child


def test_output_to_s3_is_that_to_a_disk(cli, store, tmp_path):
    rng = random.Random(1)
    rows = 300_000
    pq.write_table(pa.table({"t": range(rows), "x": [rng.random() for _ in range(rows)]}), tmp_path / "in.parquet")
    job = "in.parquet --time t --time-unit s --size 1s --metric 'sum(x)' --metric 'count(*)'"
    for place in ["", "s3://bucket/"]:
        cli(f"{job} -o {place}one.arrow")
        cli(f"""{job} -o {place}parts/ --partition-by "concat(cast(window_start as date), ' +%é:') as day" """)
    assert store.client.head_object(Bucket="bucket", Key="one.arrow")["ETag"].endswith('-2"')
    files = [tmp_path / "one.arrow", *(tmp_path / "parts").rglob("*.parquet")]
    assert store.objects() == {str(path.relative_to(tmp_path)): path.read_bytes() for path in files}

    nightly = f"{job} --until 9 -o s3://bucket/parts/ --checkpoint state --no-flush"
    assert "--overwrite" in cli(nightly, fails=True)
    cli(f"{nightly} --overwrite=all")
    cli(nightly.removesuffix("--no-flush").replace("s3:", "s3a:"))
    parts = [data for key, data in store.objects().items() if key.startswith("parts/")]
    assert [pq.read_metadata(io.BytesIO(data)).num_rows for data in parts] == [8, 1]


def test_one_day_is_repaired(cli, store, tmp_path):
    for value in (1, 7):
        (tmp_path / f"{value}.csv").write_text(days(value))
    cli(f"1.csv {BY_DAY} -o s3://bucket/out/")
    repair = f"7.csv {BY_DAY} -o s3://bucket/out/ --from 1970-01-02 --until 1970-01-03"
    assert "--overwrite=partitions" in cli(f"{repair} --overwrite", fails=True)
    assert store.sums() == [1, 1, 1]
    cli(f"{repair} --overwrite=partitions")
    assert store.sums() == [1, 7, 1]


def test_an_input_or_a_table_is_safe_however_it_is_spelled(cli, store, tmp_path):
    store.put("in/a.csv", days(1))
    store.put("table/_delta_log/00000000000000000000.json", "{}")
    store.put("table/day=1/a.parquet", "rows")
    before = store.objects()
    signed = store.client.generate_presigned_url("get_object", {"Bucket": "bucket", "Key": "in/a.csv"})
    for source in ["s3a://bucket/in", "S3://bucket//in/a.csv", signed]:
        for output in ["in/", "in/a.csv", ""]:
            assert "is an input" in cli(f"'{source}' {DAYS} -o s3://bucket/{output} --overwrite", fails=True)
    for output in ["table/", "table/day=1/", "table/new/", "table/new.csv"]:
        assert "Delta table" in cli(f"s3://bucket/in {DAYS} -o s3://bucket/{output} --overwrite", fails=True)
    assert store.objects() == before


@pytest.mark.parametrize("output", ["out/", "out.csv"])
def test_a_second_run_is_told_to_try_again(start, store, tmp_path, output):
    (tmp_path / "in.csv").write_text(days(2))
    first = start_and_hold(start, store, output)
    second = start(f"in.csv {DAYS} -o s3a://bucket/{output} --overwrite")
    assert "in use by another run" in second.communicate()[1]
    first.communicate()
    assert (first.returncode, second.returncode, store.sums(), len(store.keys())) == (0, 75, [1, 1, 1], 1)


def test_the_next_run_takes_over_from_a_killed_one_and_leaves_nothing_of_it(start, cli, store, tmp_path):
    (tmp_path / "in.csv").write_text(days(2))
    (scratch := tmp_path / "scratch").mkdir()
    killed = start_and_hold(start, store, "out/", TMPDIR=str(scratch))
    while not list(scratch.rglob("*.staged")):
        time.sleep(0.05)
    killed.kill()
    cli(f"in.csv {DAYS} -o s3://bucket/out/", TMPDIR=str(scratch))
    assert (store.sums(), len(store.keys()), list(scratch.iterdir())) == ([2, 2, 2], 1, [])


def test_an_unfinished_commit_is_not_read_and_is_finished_by_the_next_run(cli, store, tmp_path):
    (tmp_path / "in.csv").write_text(days(2))
    store.put("out/.panewise/lock", json.dumps({"holder": None, "writes": 5, "committed": "a1"}))
    store.put("out/.panewise/a1", json.dumps({"version": 1, "id": "a1", "parts": ["new.csv"], "removed": ["old.csv"]}))
    store.put("out/.panewise/a1-0", days(5, 1))
    store.put("out/old.csv", days(9, 1))
    assert "middle of a commit" in cli(f"s3://bucket/out {DAYS}", fails=True)
    assert "other data" in cli(f"in.csv {DAYS} -o s3://bucket/out/", fails=True)
    assert store.objects() == {"out/new.csv": days(5, 1).encode()}


@pytest.mark.parametrize("form", ["parquet", "delta"])
def test_a_refresh_from_s3_to_s3(cli, store, tmp_path, form):
    def refresh():
        cli(f"s3://bucket/in {BY_DAY.replace('csv', form)} --refresh -o s3://bucket/out/ --stats stats.json")
        total = "--time window_start --size 1y --lateness unbounded --metric 'sum(s)' --metric 'count(*)'"
        read_back = cli(f"s3://bucket/out {total}").strip().split(",")[-2:]
        return json.loads((tmp_path / "stats.json").read_text())["files_read"], *map(int, read_back)

    for day in range(12):
        store.put(f"in/{day}.csv", f"t,v\n{day * 86400},1\n{day * 86400 + 80000},1\n")
    assert [refresh(), refresh()] == [(12, 24, 12), (0, 24, 12)]
    store.put("in/5.csv", f"t,v\n{5 * 86400},100\n")
    assert refresh() == (5, 122, 12)
    assert not [key for key in store.keys() if ".panewise/" in key]
