import os
import random
import time

import pytest
from withruntime import RuntimeError as ApiError

from support.checks import eventually

ROUNDS = int(os.environ.get("IMAGE_KILLS", "6"))


def test_kills_during_pulls_and_builds_lose_and_leak_nothing(make_server, small):
    server, chance = make_server(network_reachable="127.0.0.1"), random.Random(5)
    runtime = server.client(max_retries=2)
    with pytest.raises(ApiError, match="default-registry"):
        runtime.images.build(image="small", on_log=lambda _: None)

    def request(number):
        steps = {"dockerfile": f"FROM {small}\nRUN echo {number} >/n"}
        return {**({"image": small} if number % 2 else steps), "env": {"N": str(number)}}

    began = time.monotonic()
    made = {runtime.images.build(**request(0), on_log=lambda _: None)["id"]: 0}
    span = time.monotonic() - began
    built_in = set(server.data_dir.glob("images/*.ext4"))
    held = runtime.images.create(dockerfile=f"FROM {small}\nRUN sleep 600")["id"]
    for number in range(1, ROUNDS + 1):
        made[runtime.images.create(**request(number))["id"]] = number
        time.sleep(chance.uniform(0, span))
        server.kill(*chance.choice([["server"], ["server", "host"]]))
        server.start()

    assert "The server stopped during the build" in runtime.images.get(held)["error"]
    files = set()
    for image_id, number in made.items():
        image = runtime.images.get(image_id)
        if image["state"] == "ready":
            sandbox = runtime.sandboxes.create(image=image_id)
            assert sandbox.exec("echo $N").stdout == f"{number}\n"
            sandbox.delete()
            files.add(server.data_dir / f"images/v1-{image['rootfsSha256']}.ext4")
        else:
            assert "The server stopped during the build" in image["error"]

    def leftovers():
        snapshots = [one["name"] for one in runtime.snapshots.list() if not one["name"].startswith("build-step-")]
        strays = {*server.data_dir.glob("images/*.ext4"), *server.data_dir.glob("images/.*")} - files - built_in
        return [*snapshots, *strays, *runtime.sandboxes.list(include_stopped=True)]

    eventually(lambda: not leftovers(), "the interrupted builds to be cleared away")
