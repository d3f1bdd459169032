"""Topics, against other people's code: Confluent's client, fastavro and Prometheus' parser."""

import datetime as dt
import decimal
import ipaddress
import json
import re
import signal
import subprocess
import sys
import urllib.error
import urllib.request

import panewise
import pytest
from brokers import Cluster, Registry, TlsDoor, free_port, wait_until
from conftest import ROOT
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from prometheus_client.openmetrics.parser import text_string_to_metric_families as open_metrics
from prometheus_client.parser import text_string_to_metric_families as classic_metrics

SUM = "--time t --time-unit s --size 10s --label end --metric 'sum(x) as total'"
NOON = dt.datetime(2024, 3, 4, 12, tzinfo=dt.timezone.utc)
PASSWORD = "hunter2-Zq9"

TRADE = [
    {"name": "ts", "type": {"type": "long", "logicalType": "timestamp-micros"}},
    {"name": "side", "type": {"type": "enum", "name": "Side", "symbols": ["buy", "sell"]}},
    {"name": "price", "type": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}},
    {
        "name": "venue",
        "type": ["null", {"type": "record", "name": "Venue", "fields": [{"name": "id", "type": "string"}]}],
    },
]


@pytest.fixture
def cluster():
    return Cluster()


@pytest.fixture
def registry():
    with Registry() as server:
        yield server
        server.shutdown()


def record(*fields):
    return {"type": "record", "name": "Trade", "fields": list(fields)}


def test_avro_of_two_versions_is_read_as_the_newest_and_windows_go_out_as_avro(cli, cluster, registry, tmp_path):
    old = registry.register("in-value", record(*TRADE, {"name": "qty", "type": "int"}))
    fee = {"name": "fee", "type": "double", "default": 0.5}
    new = registry.register("in-value", record(*TRADE, {"name": "qty", "type": "long"}, fee))
    values = []
    for second in range(40):
        trade = {"ts": NOON + dt.timedelta(seconds=second), "side": "sell" if second % 2 else "buy", "qty": second}
        trade |= {"price": decimal.Decimal(second) / 4, "venue": {"id": "x"} if second % 20 else None, "fee": 2.0}
        values.append(registry.encode(old if second % 3 else new, trade))
    unreadable = [
        b"{}",
        values[1][:-1],
        values[1] + b"\0",
        b"\0\0\0\0\x09" + values[1][5:],
        values[1][:5] + b"\xff" * 30,
    ]
    cluster.send("in", values[:20] + unreadable + values[20:])
    registry.failures = 2

    metrics = [
        "sum(qty) as qty",
        "sum(fee) as fees",
        "max(price) as high",
        "count(venue.id) as n",
        "array_agg(qty) as each",
    ]
    job = "--time ts --key side --size 20s " + " ".join(f"--metric '{metric}'" for metric in metrics)
    run = f"{cluster.url('in')} {job} --schema-registry {registry.url} --stop-at-end"
    assert "--input-format jsonl" in cli(run, fails=True)
    cli(f"{run} --on-error skip --stats stats.json -o {cluster.url('out')}")
    assert json.loads((tmp_path / "stats.json").read_text())["bad_rows"] == len(unreadable)

    def expected(start, side):
        seconds = range(start + (side == "sell"), start + 20, 2)
        return {
            "window_start": NOON + dt.timedelta(seconds=start),
            "window_end": NOON + dt.timedelta(seconds=start + 20),
            "side": side,
            "qty": sum(seconds),
            "fees": sum(0.5 if second % 3 else 2.0 for second in seconds),
            "high": decimal.Decimal(seconds[-1]) / 4,
            "n": sum(second % 20 > 0 for second in seconds),
            "each": list(seconds),
        }

    got = sorted(map(registry.decode, cluster.values("out")), key=lambda row: (row["window_start"], row["side"]))
    assert got == [expected(start, side) for start in [0, 20] for side in ["buy", "sell"]]
    assert all(field["default"] is None for field in registry.schemas[-1]["fields"])
    assert "as NAME" in cli(f"{run} --metric 'count(*)' -o {cluster.url('out')}", fails=True)


def test_a_registry_that_is_not_there_has_the_status_75(start, cluster, tmp_path):
    cluster.send("in", [b"\0\0\0\0\1\2"])
    (tmp_path / "impatient").write_text("message.timeout.ms=1000")
    run = start(f"{cluster.url('in')} {SUM} --schema-registry http://127.0.0.1:{free_port()} --kafka-config impatient")
    assert run.wait() == 75 and "out of reach" in run.stderr.read()


def test_a_store_that_is_not_there_has_the_status_75(start):
    run = start(f"http://127.0.0.1:{free_port()}/rows.csv {SUM}")
    assert run.wait() == 75


def get(port, path):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"http://127.0.0.1:{port}{path}"
        ) as page:
            return page.status, page.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, ""
    except OSError:
        return None, ""


def scrape(port):
    _, text = get(port, "/metrics")
    if not text:
        return {}
    strict, classic = (
        {
            (sample.name, sample.labels.get("partition")): sample.value
            for family in parse(text)
            for sample in family.samples
        }
        for parse in [open_metrics, classic_metrics]
    )
    assert strict == classic
    return strict


def test_prometheus_reads_the_metrics_of_a_topic(start, cluster):
    cluster.send("in", [{"t": 1_700_000_000 + 10 * number, "x": 1} for number in range(8)])
    port = free_port()
    run = start(f"{cluster.url('in')} {SUM} --listen 127.0.0.1:{port}")
    # Partition 0 has no more after its second row, and the others wait for it.
    wait_until(lambda: scrape(port).get(("panewise_rows_total", None)) == 5)
    metrics = scrape(port)
    assert [metrics["panewise_next_offset", str(number)] for number in range(4)] == [2, 1, 1, 1]
    assert [metrics["panewise_lag_messages", str(number)] for number in range(4)] == [0, 1, 1, 1]
    last_row = metrics["panewise_last_row_timestamp_seconds", None]
    assert last_row - metrics["panewise_lag_seconds", None] == pytest.approx(1_700_000_040, abs=60)
    assert [get(port, path)[0] for path in ["/healthz", "/other"]] == [200, 404]
    second = start(f"{cluster.url('in')} {SUM} --listen 127.0.0.1:{port}")
    assert second.wait() == 75
    run.terminate()
    assert run.wait() == 0


def test_health_fails_while_the_brokers_are_gone(start, tmp_path):
    cluster = Cluster()
    cluster.send("in", [{"t": 1, "x": 1}] * 4)
    (tmp_path / "impatient").write_text("message.timeout.ms=8000")
    port = free_port()
    start(f"{cluster.url('in')} {SUM} --listen 127.0.0.1:{port} --kafka-config impatient")
    wait_until(lambda: scrape(port).get(("panewise_rows_total", None)))
    del cluster
    wait_until(lambda: get(port, "/healthz")[0] == 503)


def test_the_name_of_a_partition_stays_text_in_a_label(start):
    port, name = free_port(), 'a"} 1\nb\\'
    run = start(f"- {SUM} --position p,o --listen 127.0.0.1:{port}")
    print(json.dumps({"t": 1, "x": 1, "p": name, "o": 6}), file=run.stdin, flush=True)
    wait_until(lambda: scrape(port).get(("panewise_next_offset", name)) == 7)


def write_certificate(path):
    """One for 127.0.0.1 that has signed itself, after its key. It gives the key."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, path.name)])
    now = dt.datetime.now(dt.timezone.utc)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - dt.timedelta(1), now + dt.timedelta(1))
    builder = builder.add_extension(
        x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(private + builder.sign(key, hashes.SHA256()).public_bytes(pem))


def test_tls_works_in_and_out_and_a_stranger_is_refused(cli, start, cluster, tmp_path):
    for name in ["own.pem", "other.pem"]:
        write_certificate(tmp_path / name)
    url = f"kafka://127.0.0.1:{TlsDoor(cluster, tmp_path / 'own.pem').port}"
    cluster.send("in", [{"t": 1, "x": 2}] * 4)
    run = f"{url}/in {SUM} --stop-at-end --kafka-config tls -o {url}/out"
    (tmp_path / "tls").write_text(
        "\ufeff# As Notepad saves it.\r\nsecurity.protocol = ssl\r\nssl.ca.location=own.pem\r\n"
    )
    cli(run)
    assert [json.loads(value)["total"] for value in cluster.values("out")] == [8]

    (tmp_path / "tls").write_text("security.protocol=ssl\nssl.ca.location=other.pem\n")
    refused = start(run)
    assert refused.wait() == 1 and "certificate verify failed" in refused.stderr.read()


def test_no_password_reaches_a_message_the_stats_or_a_checkpoint(start, cluster, registry, tmp_path):
    number = registry.register("in-value", record({"name": "t", "type": "long"}, {"name": "x", "type": "long"}))
    cluster.send("in", [registry.encode(number, {"t": 1, "x": 1})] * 4)
    registry.user = f"ann:{PASSWORD}".encode()
    sasl = f"sasl.mechanism=PLAIN\nsasl.username=ann\nsasl.password={PASSWORD}\nssl.key.password={PASSWORD}\n"
    topic, with_user = cluster.url("in"), registry.url.replace("//", f"//ann:{PASSWORD}@")
    for status, words, settings in [
        (0, f"{topic} --schema-registry {with_user}", sasl),
        (0, f"{topic} --schema-registry {registry.url}", f"basic.auth.user.info=ann:{PASSWORD}\ndebug=all"),
        (1, f"{topic} --schema-registry {registry.url}", f"basic.auth.user.info=bob:{PASSWORD}"),
        (1, f"{topic} --schema-registry {with_user}/wrong", ""),
        (2, f"{topic} --schema-registry {with_user} --schema-registry {with_user}/other", ""),
        (2, f"{topic} --schema-registry http://ann:1/{PASSWORD}@127.0.0.1", ""),
        # The mock has no SASL.
        (1, topic, sasl + "security.protocol=sasl_plaintext"),
        (2, topic, f"sasl.jaas.config=org.apache.PlainLoginModule required password='{PASSWORD}';"),
        (2, topic, f"sasl.password={PASSWORD}\nsecurity.protocol={PASSWORD}"),
        (2, topic, f"sasl.pasword={PASSWORD}"),
        (2, topic, f"sasl.password: {PASSWORD}"),
        (2, topic, f"{PASSWORD}=="),
        (2, topic.replace("//", f"//ann:{PASSWORD}@"), ""),
        (2, f"{topic}?sasl.password={PASSWORD}", ""),
        (2, f"{topic} --schema-registry {with_user} --late-output {cluster.url('late')}?password={PASSWORD}", ""),
    ]:
        (tmp_path / "settings").write_text(settings)
        run = start(
            f"{words} {SUM} --kafka-config settings --stop-at-end --no-flush --checkpoint state --stats stats.json "
            f"-o {cluster.url('out')} --log-format json"
        )
        said = "".join(run.communicate())
        assert (run.returncode, PASSWORD in said) == (status, False), said
        (tmp_path / "settings").unlink()
        kept = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
        assert len(kept) > 2 and not any(PASSWORD.encode() in content for content in kept)


def test_the_service_of_the_docs_runs_stops_and_goes_on(cluster, tmp_path):
    page = (ROOT / "docs/service.md").read_text()
    job, unit = (re.search(f"```{kind}\n(.*?)```", page, re.DOTALL)[1] for kind in ["toml", "ini"])
    port = free_port()
    (tmp_path / "readings.toml").write_text(job.replace("9464", str(port)))
    settings = dict(line.split("=", 1) for line in unit.splitlines() if "=" in line)
    words = settings["ExecStart"].replace("/etc/panewise", str(tmp_path)).split()[1:]
    environment = {"BROKERS": f"127.0.0.1:{cluster.port}", "STATE_DIRECTORY": str(tmp_path)}
    assert settings["Environment"].startswith("BROKERS=") and "StateDirectory" in settings

    now = dt.datetime.now(dt.timezone.utc).replace(second=0, microsecond=0)
    for rounds, minutes in enumerate([[-9, -8], [-7]], 1):
        times = [(now + dt.timedelta(minutes=minute, seconds=30)).isoformat() for minute in minutes]
        cluster.send(
            "readings", [{"ts": time, "room": "hall", "celsius": 20 + at} for time in times for at in range(4)]
        )
        run = subprocess.Popen([sys.executable, "-m", "panewise", *words], env=environment, stderr=subprocess.PIPE)
        try:
            wait_until(lambda: scrape(port).get(("panewise_windows_total", None)) == rounds)  # noqa: B023
            run.send_signal(signal.SIGTERM)
            assert (run.communicate()[1], run.returncode) == (b"", 0)
        finally:
            run.kill()
    assert [json.loads(value)["mean"] for value in cluster.values("rooms")] == [21.5, 21.5]


def test_python_reads_and_writes_topics(cluster, tmp_path):
    cluster.send("in", [{"t": t, "x": t} for t in range(40)])
    job = {"time": "t", "time_unit": "s", "size": "10s", "metrics": "sum(x) as total", "stop_at_end": True}
    totals = [sum(range(start, start + 10)) for start in range(0, 40, 10)]
    assert [row["total"] for row in panewise.aggregate(cluster.url("in"), **job).to_dicts()] == totals
    for rows in (40, 0):
        stats = panewise.run(cluster.url("in"), cluster.url("out"), **job, checkpoint=tmp_path / "state")
        assert stats["rows"] == rows
    assert sorted(json.loads(value)["total"] for value in cluster.values("out")) == totals


def test_a_python_stream_follows_a_topic_until_it_is_left(cluster):
    cluster.send("in", [{"t": t} for t in range(40)])
    windows = panewise.stream(cluster.url("in"), time="t", time_unit="s", size="10s", metrics="count(*) as n")
    assert next(windows).to_dicts()[0]["n"] == 10
    windows.close()
    with pytest.raises(panewise.JobError, match="stop_at_end"):
        panewise.aggregate(cluster.url("in"), time="t", time_unit="s", size="10s", metrics="count(*)")
