"""A Kafka cluster, a schema registry and a door with TLS, all on loopback."""

import base64
import contextlib
import io
import json
import socket
import ssl
import struct
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fastavro
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Producer, TopicPartition

PARTITIONS = 4


def wait_until(is_so):
    began = time.monotonic()
    while not is_so():
        assert time.monotonic() - began < 60
        time.sleep(0.02)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Cluster:
    """librdkafka's mock, which makes a topic of four partitions when it is first written to."""

    def __init__(self):
        self.producer = Producer({"test.mock.num.brokers": 1, "log_level": 3})
        (broker,) = self.producer.list_topics(timeout=30).brokers.values()
        self.port = broker.port

    def url(self, topic):
        return f"kafka://127.0.0.1:{self.port}/{topic}"

    def send(self, topic, values):
        """The values go to the partitions in turn. One that is not bytes is sent as JSON."""
        for number, value in enumerate(values):
            encoded = value if isinstance(value, bytes) else json.dumps(value)
            self.producer.produce(topic, encoded, partition=number % PARTITIONS)
        assert self.producer.flush(30) == 0

    def values(self, topic):
        settings = {"bootstrap.servers": f"127.0.0.1:{self.port}", "group.id": "test", "enable.partition.eof": True}
        with contextlib.closing(Consumer({**settings, "fetch.wait.max.ms": 5})) as consumer:
            consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in range(PARTITIONS)])
            values, ended = [], 0
            while ended < PARTITIONS:
                message = consumer.poll(30)
                if message.error() is None:
                    values.append(message.value())
                else:
                    assert message.error().code() == KafkaError._PARTITION_EOF
                    ended += 1
            return values


class Registry(ThreadingHTTPServer):
    """The three requests of Confluent's API that Panewise makes."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), RegistryHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.schemas = []
        self.subjects = {}
        self.user = None
        # So many of the next requests fail.
        self.failures = 0
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def register(self, subject, schema):
        if schema not in self.schemas:
            self.schemas.append(schema)
        self.subjects[subject] = self.schemas.index(schema) + 1
        return self.subjects[subject]

    def encode(self, number, record):
        body = io.BytesIO()
        fastavro.schemaless_writer(body, self.schemas[number - 1], record)
        return struct.pack(">bI", 0, number) + body.getvalue()

    def decode(self, value):
        magic, number = struct.unpack(">bI", value[:5])
        assert magic == 0
        return fastavro.schemaless_reader(io.BytesIO(value[5:]), self.schemas[number - 1])


class RegistryHandler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, body):
        text = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", len(text))
        self.end_headers()
        self.wfile.write(text)

    def do_GET(self):
        registry = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if registry.failures:
            registry.failures -= 1
            return self.answer(500, {"error_code": 50001, "message": "Error in the backend data store"})
        if registry.user and self.headers["Authorization"] != "Basic " + base64.b64encode(registry.user).decode():
            return self.answer(401, {"error_code": 401, "message": "Unauthorized"})
        match self.command, self.path.split("?")[0].split("/")[1:]:
            case "POST", ["subjects", subject, "versions"]:
                return self.answer(200, {"id": registry.register(subject, json.loads(json.loads(body)["schema"]))})
            case "GET", ["subjects", subject, "versions", "latest"] if subject in registry.subjects:
                number = registry.subjects[subject]
            case "GET", ["schemas", "ids", text] if 0 < int(text) <= len(registry.schemas):
                number = int(text)
            case _, ["subjects" | "schemas" as kind, *_]:
                return self.answer(404, {"error_code": 40401 if kind == "subjects" else 40403, "message": "Not found"})
            case _:
                return self.answer(404, {"error_code": 404, "message": "HTTP 404 Not Found"})
        self.answer(200, {"schema": json.dumps(registry.schemas[number - 1])})

    do_POST = do_GET


class TlsDoor:
    """TLS in front of the cluster, which has none. Where the broker names its own port, that of the door is put."""

    def __init__(self, cluster, certificate):
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.load_cert_chain(certificate)
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        self.inner_port = cluster.port
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self.relay, args=[self.listener.accept()[0]], daemon=True).start()

    def relay(self, client):
        inner, outer = (b"127.0.0.1" + struct.pack(">i", port) for port in [self.inner_port, self.port])
        with (
            contextlib.suppress(OSError, struct.error),
            self.context.wrap_socket(client, server_side=True) as client,
            socket.create_connection(("127.0.0.1", self.inner_port)) as broker,
        ):
            requests, answers = client.makefile("rb"), broker.makefile("rb")
            while True:
                broker.sendall(frame(requests))
                client.sendall(frame(answers).replace(inner, outer))


def frame(stream):
    length = stream.read(4)
    return length + stream.read(*struct.unpack(">i", length))
