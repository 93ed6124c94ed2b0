"""Turns that cross the network, and those that only read."""

from functools import partial

from soak.outages import Cut, uncut
from soak.rig import Turn
from support.previews import PORT, Visitor, start_app


def network(turn: Turn) -> None:
    """Rules and secrets, against the test hosts."""
    turn.use_new_key()
    value = f"secret-{turn.word}"
    turn.runtime.secrets.set("TOKEN", value=value, hosts=["a.test"])
    sandbox = turn.sandbox(network={"internet": True, "allow": ["a.test"]})

    def curl(host: str) -> str:
        return f'curl -fsS -m 40 -H "Authorization: Bearer $TOKEN" "https://{host}/?{turn.word}"'

    def fetch(host: str) -> None:
        # The gateway's connections end with the host process.
        if (result := sandbox.exec(curl(host))).exit_code != 0:
            raise Cut(result.stderr)

    def credentials_at(requests: list[tuple[str, dict[str, str]]]) -> set[str]:
        return {headers["authorization"] for path, headers in requests if turn.word in path}

    turn.outlast(partial(fetch, "a.test"))
    assert credentials_at(turn.rig.internet.a.requests) == {f"Bearer {value}"}
    assert sandbox.exec(curl("b.test")).exit_code != 0
    assert not credentials_at(turn.rig.internet.b.requests)

    sandbox.network.set(internet=True, allow=["b.test"])
    turn.outlast(partial(fetch, "b.test"))
    [placeholder] = credentials_at(turn.rig.internet.b.requests)
    assert value not in placeholder


def previews(turn: Turn) -> None:
    visitor = Visitor(turn.rig.server.url, start_app(turn.sandbox()).previews.create(PORT))
    for _ in range(5):
        assert b"The app" in turn.outlast(lambda: uncut(visitor.get("/"))).body
    assert turn.outlast(lambda: uncut(visitor.get("/", headers={}))).status == 401


def console(turn: Turn) -> None:
    sandbox, person = turn.sandbox(), turn.rig.person
    account = f"/accounts/{turn.runtime.me()['orgId']}"

    def read(page: str) -> bytes:
        reply = turn.outlast(lambda: uncut(person.get(f"{account}/{page}")))
        assert reply.status == 200, (page, reply.body)
        return reply.body

    assert sandbox.id.encode() in read("sandboxes")
    for page in ("overview", "keys", "storage", f"sandboxes/{sandbox.id}", f"sandboxes/{sandbox.id}/timeline"):
        read(page)
