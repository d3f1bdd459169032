"""Input from URLs, against a server that the test starts."""

import io
import json
import threading
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

COUNT = "--time t --time-unit s --size 1d --lateness unbounded --metric 'count(*) as n'"
NIGHT = f"{COUNT} --checkpoint state -o out/ --format csv --no-flush --stats stats.json"


def count(output):
    return int(output.rsplit(",", 1)[1])


def parquet(times, **columns):
    file = io.BytesIO()
    pq.write_table(pa.table({"t": times, **columns}), file, row_group_size=1000)
    return file.getvalue()


def test_no_message_has_a_secret(cli, store):
    host = store.url.removeprefix("http://")
    store.objects["bad.csv"] = b"t,v\n1,2\n1,2,3,4\n"
    for words in [
        f"'http://ann:HUSH@{host}/denied.csv?X-Amz-Signature=HUSH&X-Amz-Security-Token=HUSH'",
        f"'label=http://{host}/missing.csv?sig=HUSH'",
        f"'http://ann:HUSH@{host}/bad.csv?sig=HUSH'",
        f"'http://ann:SE/HUSH@{host}/bad.csv'",
        "s3://bucket/denied/a.csv",
        "s3://dummy:HUSH@bucket/a.csv",
        "'s3://bucket/none?X-Amz-Signature=HUSH'",
        "'az://box/a.csv?sig=HUSH'",
        f"s3://bucket/bad.csv -o 'http://{host}/a.csv?sig=HUSH'",
        "s3://bucket/bad.csv --on-error skip --type t=int -o s3://bucket/denied.csv",
    ]:
        assert "HUSH" not in cli(f"{words} {COUNT}", fails=True), words


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_signed_url_is_read_as_it_is_written(cli, store, has_ranges):
    store.has_ranges = has_ranges
    path = "/a%2Fb/?X-Amz-Signature=1"
    store.objects[path] = parquet(range(5000))
    assert count(cli(f"'{store.url}{path}' {COUNT}")) == 5000
    assert set(store.requests) == {("GET", path)}


@pytest.mark.parametrize("site", ["s3://bucket", "{url}"])
def test_a_busy_server_is_waited_for_and_a_replaced_object_is_refused(cli, store, site):
    url = site.format(url=store.url) + "/a.parquet"
    store.objects["a.parquet"] = parquet(range(5000))

    def become_busy(_):
        store.busy_until = store.busy_until or time.monotonic() + 3

    store.before = become_busy
    assert count(cli(f"{url} {COUNT}")) == 5000

    def replace(_):
        if len(store.requests) == 3:
            store.objects["a.parquet"] = parquet(range(1, 5001))

    store.requests, store.before = [], replace
    assert "replaced" in cli(f"{url} {COUNT}", fails=True)


def test_a_prefix_or_a_glob_gives_the_files_that_it_would_on_a_disk(cli, store, tmp_path):
    names = ["2024-01/a.csv", "2024-02/deep/b.csv", "2024-02/_tmp/c.csv", "2024-03.csv", "2025/d.csv", "x=1/e.csv"]
    for power, name in enumerate(names):
        (path := tmp_path / "t" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("t\n" + "1\n" * 2**power)
    store.upload(tmp_path / "t", "t")
    store.objects |= {"t": b"", "t2/f.csv": b"t\n1\n"}
    for place in ["t", "t/", "t/2024-*", "t/*/*.csv", "t/**/*.csv", "t/2024-0[12]", "t --partitions x=1"]:
        assert cli(f"s3://bucket/{place} {COUNT}") == cli(f"{place} {COUNT}"), place
    store.objects["t/metadata/1.metadata.json"] = store.objects["t/data/1.csv"] = b"t\n1\n"
    for place in ["", "t", "t/data", "t/data/*.csv"]:
        assert "Iceberg" in cli(f"s3://bucket/{place} {COUNT}", fails=True), place


def test_messages_name_the_way_out(cli):
    assert "AWS_ALLOW_HTTP" in cli(f"s3://bucket/a {COUNT}", fails=True, AWS_ALLOW_HTTP="false")
    assert "AWS_SKIP_SIGNATURE" in cli(f"s3://bucket/denied {COUNT}", fails=True)
    assert "gs:// is not supported" in cli(f"gs://bucket/a {COUNT}", fails=True)


def test_a_checkpoint_tells_urls_apart_by_their_query_but_not_by_their_signature(cli, store, tmp_path):
    for query, rows in [("day=1&sig=A", 1), ("day=1&sig=B", 0), ("day=2&sig=C", 1)]:
        store.objects[f"/export.csv?{query}"] = f"t\n{query[4]}\n".encode()
        cli(f"'{store.url}/export.csv?{query}' {NIGHT}")
        assert json.loads((tmp_path / "stats.json").read_text())["rows"] == rows
        (tmp_path / "stats.json").unlink()


def test_a_night_opens_no_object_that_it_knows(cli, store, tmp_path):
    store.objects = {f"old/day={day}/a.parquet": parquet([day]) for day in range(96)}
    cli(f"s3://bucket/old {NIGHT}")
    store.requests.clear()
    cli(f"s3://bucket/old {NIGHT}")
    assert len(store.requests) < 10
    assert not any(".parquet" in path.split("?")[0] for _, path in store.requests)

    store.objects = {key.replace("old", "new"): data for key, data in store.objects.items()}
    store.objects["new/day=96/a.parquet"] = parquet([96])
    cli(f"s3://bucket/new {NIGHT}")
    assert json.loads((tmp_path / "stats.json").read_text())["rows"] == 1
    store.objects = {"new/all.parquet": parquet(range(97))}
    assert "--skip-rewritten" in cli(f"s3://bucket/new {NIGHT}", fails=True)


def test_a_server_may_give_less_than_a_range_or_stop_giving_ranges(cli, store):
    store.objects["a.parquet"] = parquet(range(5000))
    store.longest_range = 700
    assert count(cli(f"{store.url}/a.parquet {COUNT}")) == 5000

    def forget_ranges(_):
        store.has_ranges = len(store.requests) < 2

    store.requests, store.before = [], forget_ranges
    assert count(cli(f"{store.url}/a.parquet {COUNT}")) == 5000
    assert len(store.requests) == 2


def test_a_request_that_hangs_is_made_again(start, store):
    store.objects = {"s3.csv": b"t\n1\n", "http.csv": b"t\n1\n"}
    stalled, over = set(), threading.Event()

    def stall_once(request):
        if request.headers.get("Range") == "bytes=0-3" and request.path not in stalled:
            stalled.add(request.path)
            over.wait()

    store.before = stall_once
    children = [start(f"{url} {COUNT}") for url in ["s3://bucket/s3.csv", f"{store.url}/http.csv"]]
    outputs = [child.communicate()[0] for child in children]
    over.set()
    assert (list(map(count, outputs)), len(stalled)) == ([1, 1], 2)


def test_odd_keys_and_a_policy_for_one_prefix(cli, store):
    store.objects = {"d/r[1].csv": b"t\n1\n", "d/r1.csv": b"t\n1\n1\n", "d/_tmp//a.csv": b"t\n1\n", "d/e//": b""}
    store.status_of_missing = 403
    assert [count(cli(f"'s3://bucket/{key}' {COUNT}")) for key in ["d", "d/r[1].csv", "d/r[0-9].csv"]] == [3, 1, 2]
    store.objects["d/e//odd.csv"] = b"t\n1\n"
    assert count(cli(f"'s3://bucket/d/*.csv' {COUNT}")) == 3
    assert "d/e//odd.csv: its key has an empty part" in cli(f"s3://bucket/d {COUNT}", fails=True)
