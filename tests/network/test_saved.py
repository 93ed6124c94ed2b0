"""A sandbox's network, once its memory has been to disk."""

from support.checks import eventually, output, until_file

# Waits on an idle connection for a line that only the test can ask for.
IDLE = f"exec 3<>/dev/tcp/a.test/7000; touch ready; ({until_file('go')}; echo x >&3) & read <&3"
FETCH = 'curl -fsS -H "Authorization: Bearer $TOKEN" https://a.test/hello'


def test_connections_end_and_rules_and_secrets_stay(runtime, gateway, internet, boundary):
    runtime.secrets.set("TOKEN", value="canary", hosts=["a.test"])
    sandbox = runtime.sandboxes.create(network={"internet": True, "allow": ["a.test"]})
    kept = sandbox.spawn(IDLE)
    output(sandbox, until_file("ready"))
    [copy] = sandbox.fork(1)
    assert copy.process(kept.id).wait().exit_code == 1
    output(sandbox, "touch go")
    # The source keeps its connection, except that gVisor resets all of them to save.
    assert kept.wait().exit_code == (1 if boundary == "gvisor" else 0)

    output(sandbox, "rm ready go")
    cut = sandbox.spawn(IDLE)
    output(sandbox, until_file("ready"))
    gateway.command("down")
    gateway.start()
    assert sandbox.refresh().info["saved"]
    sandbox.wake()
    eventually(lambda: cut.refresh()["state"] == "exited", "the connection to end")
    for restored in (sandbox, copy):
        assert output(restored, FETCH) == "hello"
        assert internet.a.requests[-1][1]["authorization"] == "Bearer canary"
        assert restored.exec("curl -s http://b.test/hello").exit_code != 0
    assert internet.b.connections == 0
