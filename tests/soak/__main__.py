"""Runs the soak in three acts, each of which ends with everything deleted and counted.

A process that is killed cannot show a leak. So after an act that kills both, one act spares the host process and
one spares the server.
"""

import argparse
import shutil
import statistics
import sys
import tempfile
import time
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from random import Random

from soak import books, features
from soak.crew import Crew, Record
from soak.gauges import Baseline, Life, in_mib
from soak.rig import Rig, Turn, assemble
from soak.witnesses import Witnesses
from support.money import dollars
from support.server import Role
from support.standalone import prepare

NAMES: dict[Role, str] = {"server": "Server", "host": "Host process"}
# The second of each minute at which every worker sets to, so that the kill soon after meets them at work.
RUSH_SECOND = 25


class Soak:
    def __init__(self, rig: Rig, seed: int, pace: float) -> None:
        self.rig, self.chance, self.record = rig, Random(seed), Record()
        self.crew = Crew(rig, self.record, seed, pace)
        self.rows: dict[str, str] = {}
        self.ledger: Counter[str] = Counter()
        self.diary_entries = 0

    def run(self, minutes: int) -> None:
        for feature in features.ALL:
            self.crew.play(feature)
        assert not self.record.failures, "a feature failed before any kill"
        baseline, long = Baseline(self.rig), minutes * 2 // 5
        self.act(minutes - 2 * long, ("server", "host"), None, baseline)
        self.act(long, ("server",), "host", baseline)
        self.act(long, ("host",), "server", baseline)

        with self.record.check("the log"):
            books.assert_log_is_clean(self.rig.server.logs())
        for feature in features.ALL:
            with self.record.check(f"enough turns of {feature.__name__}"):
                assert self.record.successes[feature.__name__] >= features.fewest_successes(feature, minutes)
        self.report(baseline)

    def act(self, minutes: int, victims: tuple[Role, ...], spared: Role | None, baseline: Baseline) -> None:
        life = Life(self.rig.server, spared) if spared else None
        with self.record.check("the act"), Turn(self.rig, self.chance) as turn:
            witnesses = Witnesses(turn)
            with self.crew.at_work(), life.sampled() if life else nullcontext():
                for _ in range(minutes):
                    self.minute(victims, witnesses)
            self.diary_entries += sum(diary.entries for diary in witnesses.diaries)

        with self.record.check("leftovers"):
            books.assert_nothing_is_left(self.rig)
        with self.record.check("leaks"):
            baseline.assert_counts_regained()
        with self.record.check("space"):
            baseline.assert_space_regained()
        with self.record.check("the ledger"):
            self.ledger = books.assert_ledger_agrees(self.rig)
        with self.record.check("webhooks"):
            books.assert_all_were_announced(self.rig)
        if life and spared:
            with self.record.check(f"the {spared}'s memory and descriptors"):
                life.assert_flat()
            self.rows[f"{NAMES[spared]}, over {minutes} minutes: least memory in each quarter"] = str(life)

    def minute(self, victims: tuple[Role, ...], witnesses: Witnesses) -> None:
        ends = time.monotonic() + 60
        time.sleep(RUSH_SECOND)
        with self.record.check("writing through a kill"), witnesses.writing():
            self.crew.rush(True)
            time.sleep(self.chance.uniform(1, 4))
            self.crew.rush(False)
            print(f"{time.strftime('%T')} kill -9 {' and '.join(victims)}", file=sys.stderr, flush=True)
            self.rig.outages.strike(victims)
        with self.record.check("acknowledged data"):
            witnesses.assert_whole()
        self.rig.read_webhooks()
        time.sleep(max(ends - time.monotonic(), 0))

    def report(self, baseline: Baseline) -> None:
        record, outages = self.record, self.rig.outages
        waits, successes = outages.recovery_seconds, record.successes
        requests = self.rig.server.logs().count("request_id=")
        excused = ", ".join(f"{count} for {cause}" for cause, count in outages.excused.most_common())
        ledger = f"{self.ledger['lines']:,} lines; ${dollars(self.ledger['charged'])} charged"
        pool = ", ".join(in_mib(reading.pool_bytes) for reading in baseline.readings)
        kernel = ", ".join(in_mib(reading.kernel_bytes) for reading in baseline.readings)
        rows = {
            "Kills": f"{len(waits)}; healthy again after {statistics.median(waits):.1f} s, at most {max(waits):.1f} s",
            "Requests; sandboxes": f"{requests:,}; {len(self.rig.final_costs):,}",
            "Turns that succeeded; those that a kill met": f"{successes.total():,}; {record.met_a_kill.total()}",
            "Turns of the rarest feature": str(min(successes[it.__name__] for it in features.ALL)),
            "Steps repeated by hand after a kill": excused or "none",
            "Commands around kills that ran exactly once": str(self.diary_entries),
            "Limits on money reached": str(len(self.rig.limits)),
            "Ledger": f"{ledger}, ${dollars(self.ledger['written_off'])} written off",
            **self.rows,
            "Disk pool in use, at first and after each act": pool,
            "Kernel memory of sandboxes' cgroup, likewise": kernel,
            "Failures": ", ".join(record.failures) or "none",
        }
        print("Turns:", ", ".join(f"{name} {count}" for name, count in successes.most_common()))
        print("\n| What | Result |\n|---|---|", *(f"| {name} | {value} |" for name, value in rows.items()), sep="\n")


def main() -> int:
    parser = argparse.ArgumentParser(prog="make soak", description=__doc__)
    parser.add_argument("--minutes", type=int, default=30, help="one kill in each; at least 3")
    parser.add_argument("--seed", type=int, default=1, help="fixes the order of turns, but not their timing")
    parser.add_argument("--pace", type=float, default=0.5, help="turns under way on average, up to 3")
    options = parser.parse_args()
    if options.minutes < 3 or options.pace <= 0:
        parser.error("MINUTES must be at least 3, and PACE above 0")

    directory = Path(tempfile.mkdtemp(prefix="stint-soak-"))
    print(f"The logs are in {directory}, which stays if the soak fails.", file=sys.stderr, flush=True)
    with assemble(prepare(directory), directory) as rig:
        soak = Soak(rig, options.seed, options.pace)
        soak.run(options.minutes)
    if not soak.record.failures:
        shutil.rmtree(directory)
    return 1 if soak.record.failures else 0


if __name__ == "__main__":
    sys.exit(main())
