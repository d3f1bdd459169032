"""`flink.py FOLDER MODE QUERY` prints the seconds that Flink takes for a query, in `streaming` or `batch` mode.

It needs `apache-flink` from PyPI and Java 17. The time is Flink's own for the job, without starting Java or planning.
"""

import os
import sys

from pyflink.common import Configuration
from pyflink.table import EnvironmentSettings, TableDescriptor, TableEnvironment
from queries import QUERIES, TABLES

os.environ.setdefault("JVM_ARGS", "-Xmx12g")

SETTINGS = {
    "parallelism.default": str(os.cpu_count()),
    "pipeline.object-reuse": "true",
    "taskmanager.memory.managed.size": "4g",
    "taskmanager.memory.network.min": "512m",
    "taskmanager.memory.network.max": "512m",
    "table.exec.mini-batch.enabled": "true",
    "table.exec.mini-batch.allow-latency": "2s",
    "table.exec.mini-batch.size": "50000",
    "table.local-time-zone": "UTC",
}


def seconds(folder: str, mode: str, number: int) -> float:
    configuration = Configuration()
    for name, value in (SETTINGS | {"execution.runtime-mode": mode}).items():
        configuration.set_string(name, value)
    flink = TableEnvironment.create(EnvironmentSettings.new_instance().with_configuration(configuration).build())
    for table, columns in TABLES.items():
        if table != "codes":
            columns += ", arrived as proctime()" if number == 12 else ", watermark for ts as ts - interval '4' second"
        source = f"'connector' = 'filesystem', 'format' = 'csv', 'path' = '{folder}/{table}.rows'"
        flink.execute_sql(f"create table {table} ({columns}) with ({source})")
    query = QUERIES[number]
    sink = TableDescriptor.for_connector("blackhole").build()
    job = flink.sql_query(query.flink or query.duckdb).execute_insert(sink).get_job_client()
    return float(job.get_job_execution_result().result().get_net_runtime()) / 1000


if __name__ == "__main__":
    print(seconds(sys.argv[1], sys.argv[2], int(sys.argv[3])))
