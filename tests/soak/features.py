"""Every kind of turn, and how often it comes."""

from collections.abc import Callable, Iterator
from itertools import count
from random import Random

from soak import limits, reach, state, work
from soak.rig import Turn

Feature = Callable[[Turn], None]


def gvisor(turn: Turn) -> None:
    turn.boundary = "gvisor"
    kinds = [work.commands, work.streams, state.pause_to_disk, state.forks, state.restart, reach.network]
    turn.chance.choice(kinds)(turn)


def microvm(turn: Turn) -> None:
    turn.boundary = "microvm"
    state.assert_files(turn, state.marked(turn).pause().wake())


# In each round.
COMMON: list[Feature] = [
    *[work.lifecycle] * 20,
    *[work.commands, work.streams, work.processes, work.terminals, gvisor] * 2,
    *[work.files, work.links, work.watches, work.interpreter, work.mcp],
    *[state.pause, state.pause_to_disk, state.restart, state.resize, state.volumes, state.images],
    *[state.disk_snapshots, state.memory_snapshots, state.forks],
    *[reach.network, reach.previews, reach.console],
    *[limits.daily_limit, limits.budget, limits.credit, limits.cost_cap, limits.policy],
]
# These take turns, one in each round, since they are dear.
RARE: list[Feature] = [work.desktop, microvm]
ALL = list(dict.fromkeys([*COMMON, *RARE]))


def rounds(chance: Random) -> Iterator[Feature]:
    for number in count():
        features = [*COMMON, RARE[number % len(RARE)]]
        chance.shuffle(features)
        yield from features


def fewest_successes(feature: Feature, minutes: int) -> int:
    """With the one before the first kill."""
    return 1 + minutes // (15 if feature in RARE else 6)
