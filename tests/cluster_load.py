"""Measures what hosts ask of PostgreSQL, for docs/cluster.md. Run it as root; STINT_BIN names the binary."""

import os
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from support import host
from support.checks import concurrently
from support.cluster import Cluster, Services
from support.server import binary_under_test

HOSTS, IDLE_SECONDS, LIFECYCLES, CLIENTS, COMMANDS = 3, 30, 120, 8, 200
FIGURES = """
    SELECT COALESCE(SUM(calls) FILTER (WHERE query LIKE 'BEGIN%'), 0),
           COALESCE(SUM(calls) FILTER (WHERE query LIKE '%advisory_xact_lock(%'), 0),
           COALESCE(SUM(calls) FILTER (WHERE query ~ '^(SELECT|INSERT|UPDATE|DELETE)'
                                         AND query !~ 'advisory|set_config'), 0),
           COALESCE(SUM(wal_bytes), 0)
    FROM pg_stat_statements WHERE query NOT LIKE '%pg_stat_statements%'"""


def database_cpu_ms(cluster: Cluster) -> float:
    """Of the server and all of its processes, those that have ended too."""
    server = int((cluster.services.postgres.home / "data/postmaster.pid").read_text().split()[0])
    family = [server, *map(int, host.read(f"/proc/{server}/task/{server}/children").split())]
    ticks = sum(
        int(tick) for pid in family for tick in host.read(f"/proc/{pid}/stat").rpartition(")")[2].split()[11:15]
    )
    return ticks * 1000 / os.sysconf("SC_CLK_TCK")


def measure(cluster: Cluster, work: Callable[[], object]) -> tuple[float, list[float]]:
    cluster.query("SELECT pg_stat_statements_reset()")
    began, cpu = time.monotonic(), database_cpu_ms(cluster)
    work()
    seconds, cpu = time.monotonic() - began, database_cpu_ms(cluster) - cpu
    return seconds, [*map(float, cluster.query(FIGURES)[0].split("|")), cpu]


def report(cluster: Cluster) -> None:
    runtime = cluster.hosts[0].client()

    def lifecycles(count: int) -> None:
        for _ in range(count):
            with runtime.sandboxes.create() as sandbox:
                sandbox.exec("true")

    concurrently(CLIENTS, lambda _: lifecycles(3))
    seconds, idle = measure(cluster, lambda: time.sleep(IDLE_SECONDS))
    idle = [figure / seconds for figure in idle]
    print("| Work | Transactions | Under a lock | Statements | WAL bytes | Database CPU, ms | A second |")
    print("| An idle host, for a second |", *(f"{figure / HOSTS:.2f} |" for figure in idle), "|")

    def row(name: str, count: int, work: Callable[[], object]) -> None:
        seconds, figures = measure(cluster, work)
        own = ((figure - rate * seconds) / count for figure, rate in zip(figures, idle, strict=True))
        print(f"| {name} |", *(f"{figure:.2f} |" for figure in own), f"{count / seconds:.1f} |")

    row("Create, exec, delete", LIFECYCLES, lambda: concurrently(CLIENTS, lambda _: lifecycles(LIFECYCLES // CLIENTS)))
    sandbox = runtime.sandboxes.create(labels=cluster.hosts[1].pin)
    row("An exec", COMMANDS, lambda: [sandbox.exec("true") for _ in range(COMMANDS)])
    row("A pause and a wake", 50, lambda: [(sandbox.pause(), sandbox.wake()) for _ in range(50)])
    print("Connections:", *cluster.query("SELECT COUNT(*) FROM pg_stat_activity WHERE application_name = 'stint'"))


def main() -> None:
    os.environ.update(STINT_KVM="0", NO_PROXY="127.0.0.1", no_proxy="127.0.0.1")
    with ExitStack() as cleanup:
        directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        cluster = Cluster(Services(cleanup), binary_under_test(), "container", directory, cleanup)
        cluster.query("CREATE EXTENSION pg_stat_statements")
        for number in range(HOSTS):
            cluster.add(f"host-{number}")
        report(cluster)


if __name__ == "__main__":
    main()
