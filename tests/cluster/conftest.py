import pytest

from support.checks import settles


@pytest.fixture(scope="module")
def three_hosts(make_cluster):
    with make_cluster() as made:
        for name in "abc":
            made.add(name, save_after_seconds=1, host_lost_seconds=12, longest_window_seconds=8)
        yield made


@pytest.fixture
def cluster(three_hosts):
    """Three active hosts. A test may kill or drain them."""
    yield three_hosts
    for member in three_hosts.hosts:
        if not member.pid("server"):
            member.start()
        member.command("host", "resume", check=False)
    settles(three_hosts.states, dict.fromkeys("abc", "active"))


@pytest.fixture
def key(cluster):
    made = cluster.hosts[0].create_key()
    yield made
    for member in cluster.hosts:
        if not member.pid("server"):
            member.start()
    for left in cluster.hosts[0].client(made, max_retries=8).sandboxes.list(include_stopped=True).to_list():
        left.delete()


@pytest.fixture
def runtime(cluster, key):
    """Goes through host `a`, and retries as the SDK's users do."""
    with cluster.hosts[0].client(key, max_retries=8, wait_for_capacity=30) as client:
        yield client
