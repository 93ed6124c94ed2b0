"""Managing webhooks, and what their deliveries look like."""

import stat
import uuid

import pytest
from withruntime import WebhookVerificationError

from support.checks import eventually, refused, settles
from support.receivers import receiving


def log(runtime, hook, **filters):
    return runtime.webhooks.deliveries(hook["id"], **filters)["data"]


def test_the_sdk_verifies_deliveries_over_tls_and_they_equal_the_listed_events(runtime, authority):
    with receiving(authority[1]) as receiver:
        hook = runtime.webhooks.create(url=f"{receiver.url}/hook?token=1")
        runtime.sandboxes.create(labels={"note": "naïve 日本"}).pause()
        posts = receiver.wait(3)
        settles(lambda: [delivery["state"] for delivery in log(runtime, hook)], ["succeeded"] * 3)

        # The certificate does not name this host.
        runtime.webhooks.update(hook["id"], url=receiver.url.replace("127.0.0.1", "localhost"))
        assert "TLS failed" in runtime.webhooks.test(hook["id"])["lastError"]

    listed = {event["id"]: event for event in runtime.events.list()["data"]}
    assert {post.headers["Runtime-Webhook-Id"]: post.event(hook["secret"]) for post in posts} == listed
    logged = {delivery["id"]: delivery for delivery in log(runtime, hook)}
    for post in posts:
        delivery = logged[post.headers["Runtime-Delivery-Id"]]
        assert (post.path, post.headers["Runtime-Delivery-Attempt"]) == ("/hook?token=1", "1")
        assert post.headers["Runtime-Event-Type"] == delivery["eventType"] == listed[delivery["eventId"]]["type"]
        assert (delivery["endpointId"], delivery["lastStatus"], delivery["nextAttemptAt"]) == (hook["id"], 204, None)
    with pytest.raises(WebhookVerificationError):
        posts[0].event("whsec_other")


def test_a_webhook_gets_the_types_that_it_names_while_it_is_enabled(runtime, receiver):
    hook = runtime.webhooks.create(url=receiver.url, events=["sandbox.paused"], description="pauses")
    sandbox = runtime.sandboxes.create()
    sandbox.pause()
    receiver.wait(1)
    changed = runtime.webhooks.update(hook["id"], events=["sandbox.woken", "sandbox.stopped"], enabled=False)
    assert (changed["description"], changed["url"], "secret" in changed) == ("pauses", hook["url"], False)
    sandbox.wake()
    with refused(409, "invalid_state"):
        runtime.webhooks.test(hook["id"])
    runtime.webhooks.update(hook["id"], enabled=True)
    sandbox.stop()
    assert [delivery["eventType"] for delivery in log(runtime, hook)] == ["sandbox.stopped", "sandbox.paused"]

    runtime.webhooks.delete(hook["id"])
    assert runtime.webhooks.list()["data"] == []
    with refused(404, "not_found"):
        runtime.webhooks.get(hook["id"])


def test_both_secrets_sign_until_a_rotation_ends(runtime, receiver):
    hook = runtime.webhooks.create(url=receiver.url)
    secrets = [hook["secret"]]

    def signers():
        assert runtime.webhooks.test(hook["id"])["state"] == "succeeded"
        accepted = []
        for index, secret in enumerate(secrets):
            try:
                assert receiver.posts[-1].event(secret)["type"] == "webhook.test"
                accepted.append(index)
            except WebhookVerificationError:
                pass
        return accepted

    def rotate(**options):
        secrets.append(runtime.webhooks.rotate_secret(hook["id"], **options)["secret"])

    rotate()
    assert signers() == [0, 1]
    assert runtime.webhooks.get(hook["id"])["secretHint"] == secrets[1][-4:]
    rotate(keep_previous_seconds=0)
    assert signers() == [2]
    rotate(keep_previous_seconds=1)
    settles(lambda: runtime.webhooks.get(hook["id"])["previousSecretExpiresAt"], None)
    assert signers() == [3]
    with refused(400, "invalid_request"):
        rotate(keep_previous_seconds=604_801)


def test_a_failing_endpoint_gets_ten_attempts_and_one_more_on_request(runtime, receiver):
    receiver.status = 500
    hook = runtime.webhooks.create(url=receiver.url, events=["sandbox.created"])
    runtime.sandboxes.create()
    [failed] = eventually(lambda: log(runtime, hook, state="failed"), "the last attempt", 60)
    assert (failed["attempts"], failed["maxAttempts"], failed["lastStatus"]) == (10, 10, 500)
    assert [int(post.headers["Runtime-Delivery-Attempt"]) for post in receiver.posts] == list(range(1, 11))
    assert {post.event(hook["secret"])["id"] for post in receiver.posts} == {failed["eventId"]}
    assert runtime.webhooks.get(hook["id"])["failingSince"]

    receiver.status = 200
    retried = runtime.webhooks.retry(failed["id"])
    assert (retried["state"], retried["attempts"], retried["lastError"]) == ("succeeded", 11, None)
    assert runtime.webhooks.get(hook["id"])["failingSince"] is None


def test_a_redirect_is_a_failure_and_is_not_followed(runtime, receiver):
    receiver.status = 307
    delivery = runtime.webhooks.test(runtime.webhooks.create(url=receiver.url)["id"])
    assert (delivery["state"], delivery["lastStatus"]) == ("failed", 307)
    assert [post.path for post in receiver.posts] == ["/"]


def test_a_silent_endpoint_times_out_and_holds_up_no_other(runtime, receiver):
    with receiving() as silent:
        silent.answering.clear()
        slow = runtime.webhooks.create(url=silent.url)
        runtime.webhooks.create(url=receiver.url)
        sandbox = runtime.sandboxes.create()
        for _ in range(20):
            sandbox.pause()
            sandbox.wake()
        # In one queue, these would wait for 100 seconds of timeouts.
        receiver.wait(42)
        tried = eventually(lambda: [one for one in log(runtime, slow) if one["attempts"]], "a timeout")
        assert (tried[0]["state"], tried[0]["lastError"]) == ("pending", "No answer came within 10 seconds.")
        runtime.webhooks.delete(slow["id"])


def test_no_delivery_is_lost_when_the_server_is_killed(make_server, receiver):
    server = make_server(network_reachable="127.0.0.1", notify_retry_speedup=600)
    receiver.answering.clear()
    with server.client() as runtime:
        hook = runtime.webhooks.create(url=receiver.url)
        sandbox = runtime.sandboxes.create()
        for _ in range(5):
            sandbox.pause()
            sandbox.wake()
    # Some are on the wire, and the rest are queued behind them.
    receiver.wait(1)
    server.kill("server")
    receiver.answering.set()
    receiver.posts.clear()
    with server.start().client() as runtime:
        events = {event["id"] for event in runtime.events.list()["data"]}
        assert len(events) == 12
        settles(lambda: {one["eventId"] for one in log(runtime, hook, state="succeeded")}, events)
    assert {post.event(hook["secret"])["id"] for post in receiver.posts} == events


def test_a_target_is_checked_at_create_and_again_at_each_send_and_no_proxy_is_used(make_server, receiver):
    with receiving() as proxy:
        env = {"http_proxy": proxy.url, "HTTP_PROXY": proxy.url, "no_proxy": "", "NO_PROXY": ""}
        server = make_server(env=env, network_reachable="127.0.0.1")
        with server.client() as runtime:
            hook = runtime.webhooks.create(url=receiver.url)
            assert runtime.webhooks.test(hook["id"])["state"] == "succeeded"
        assert proxy.posts == []
    del server.settings["network_reachable"]
    server.restart()
    with server.client() as runtime:
        assert "network-reachable" in runtime.webhooks.test(hook["id"])["lastError"]
        with refused(400, "invalid_request"):
            runtime.webhooks.create(url=receiver.url)
        with refused(400, "invalid_request"):
            runtime.webhooks.update(hook["id"], url=receiver.url)
    assert len(receiver.posts) == 1


def test_a_retried_request_gets_the_same_secret_which_is_stored_nowhere(server, http, receiver):
    def twice(path, body):
        once = uuid.uuid4().hex
        first = http.post(path, body, once=once).ok()
        assert http.post(path, body, once=once).ok() == {**first, "replayed": True}
        return first

    made = twice("/v1/webhooks", {"url": f"{receiver.url}/private-path"})
    rotated = twice(f"/v1/webhooks/{made['id']}:rotate-secret", {})
    assert len(http.get("/v1/webhooks").ok()["data"]) == 1
    receiver.status = 500
    http.post(f"/v1/webhooks/{made['id']}:test").ok()

    stored = b"".join(file.read_bytes() for file in server.data_dir.glob("stint.db*"))
    told = server.logs().encode() + http.get("/v1/audit").body
    assert made["id"].encode() in stored
    assert made["id"].encode() in told
    assert b"private-path" not in told
    assert not any(hook["secret"].encode() in stored + told for hook in (made, rotated))
    assert stat.S_IMODE((server.data_dir / "secret.key").stat().st_mode) == 0o600


def test_bad_fields_are_named_and_an_account_has_sixteen(http, receiver):
    for field, value in [
        ("url", "nowhere"),
        ("url", receiver.url.replace("//", "//user:password@")),
        ("events", []),
        ("events", ["sandbox.*"]),
        ("description", "x" * 501),
    ]:
        error = http.post("/v1/webhooks", {"url": receiver.url, field: value}).error(400, "invalid_request")
        assert field in error["message"]
    made = [http.post("/v1/webhooks", {"url": receiver.url}).ok() for _ in range(16)]
    http.post("/v1/webhooks", {"url": receiver.url}).error(409, "quota_exceeded")
    http.post(f"/v1/webhooks/{made[0]['id']}:delete").ok()
    http.post("/v1/webhooks", {"url": receiver.url}).ok()
