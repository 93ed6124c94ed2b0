"""The network of a sandbox that went to disk, and of a fork."""

from support.checks import eventually, output
from support.internet import HOST_B, SINK_PORT

SETTINGS = "save-after-seconds = 1"
WITH_SECRET = 'curl -fsS -H "Authorization: $TOKEN" https://a.test/hello'


def test_a_saved_sandbox_wakes_under_its_latest_rules_and_with_its_secret(runtime, internet):
    runtime.secrets.set("TOKEN", value="the real value", hosts=["a.test"])
    sandbox = runtime.sandboxes.create()
    dial = f"for _ in range(5000): socket.create_connection(('{HOST_B}', {SINK_PORT})).close(); time.sleep(.01)"
    sandbox.spawn(["python3", "-c", f"import socket, time\n{dial}"])
    eventually(lambda: internet.b.connections, "a connection")
    sandbox.pause()
    eventually(lambda: sandbox.refresh().info["saved"], "the save", 60)
    sandbox.network.set(internet=True, allow=["a.test"])
    internet.forget()
    output(sandbox, WITH_SECRET)
    assert internet.a.requests[0][1]["authorization"] == "the real value"
    assert internet.b.connections == 0


def test_a_fork_has_the_rules_of_its_source(runtime, internet):
    [copy] = runtime.sandboxes.create(network={"internet": True, "allow": ["a.test"]}).fork(1)
    assert output(copy, "curl -fsS http://a.test/hello") == "hello\n"
    assert copy.exec(f"curl -fsS http://{HOST_B}/hello").exit_code != 0
    assert internet.b.connections == 0
