"""Times the console's list and overview on a large installation and on a small one, side by side."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from support.console import Person
from support.http import Response
from support.money import assert_balanced
from support.seed import seed, start_live
from support.server import Server, binary_under_test

SMALL = (50, 1_000)
Requests = dict[str, Callable[[], Response]]


def install(cleanup: ExitStack, live: int, ended: int) -> tuple[Server, Requests]:
    directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="stint-scale-")))
    server = Server(binary_under_test(), directory, "container", max_running=live + 10, max_kept=live + 10)
    cleanup.callback(server.purge)
    # Stopped first, so that the purge does not begin by saving every sandbox to disk.
    cleanup.callback(server.stop)
    keys = seed(server.start(), ended)
    start_live(server, keys, live)
    person, http = Person.sign_in(server), server.http(next(iter(keys.values())))
    account = person.account()
    assert person.get(f"{account}/overview").ok()["now"]["running"] == live

    def search(**query: str) -> Callable[[], Response]:
        return lambda: person.get(f"{account}/sandboxes", **query)

    def create_and_delete() -> Response:
        return http.request("DELETE", f"/v1/sandboxes/{http.post('/v1/sandboxes').ok()['id']}")

    return server, {
        "Overview, 30 days": lambda: person.get(f"{account}/overview"),
        "List: live": search(),
        "List: live, by name": search(q="worker"),
        "List: all": search(show="all"),
        "List: ended, a common label": search(show="ended", label="team:platform"),
        "List: all, a rare label": search(show="all", label="task:7"),
        "List: all, a name that none has": search(show="all", q="no-such-name"),
        "Keys": lambda: person.get(f"{account}/keys"),
        "A key's create and delete": create_and_delete,
    }


def milliseconds(request: Callable[[], Response]) -> float:
    start = time.perf_counter()
    reply = request()
    taken = time.perf_counter() - start
    reply.ok()
    return taken * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--live", type=int, default=1_000)
    parser.add_argument("--ended", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=40)
    options = parser.parse_args()
    with ExitStack() as cleanup:
        (_, small), (server, large) = install(cleanup, *SMALL), install(cleanup, options.live, options.ended)
        print(f"Small: {SMALL[0]} live, {SMALL[1]} ended. Large: {options.live} live, {options.ended} ended.\n")
        print(
            "| Request | Small, median | Large, median | Ratio | Large, slowest | Large, reply |\n" + "|---" * 6 + "|"
        )
        for name in small:
            # In turns, so that both meet the same noise.
            pairs = [(milliseconds(small[name]), milliseconds(large[name])) for _ in range(options.rounds)]
            base, scaled = (statistics.median(times) for times in zip(*pairs, strict=True))
            slowest, kib = max(taken for _, taken in pairs), len(large[name]().body) / 1024
            figures = f"{base:.1f} ms | {scaled:.1f} ms | {scaled / base:.1f} | {slowest:.0f} ms | {kib:.0f} KiB"
            print(f"| {name} | {figures} |", flush=True)
        assert_balanced(server)


if __name__ == "__main__":
    main()
