"""Running cells in the code interpreter."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from support.http import Http, events, route
from support.patience import patience

LANGUAGES = ["python", "javascript", "bash"]
# Cells that do the same in each language. `count` prints 1 the first time in a context, then 2, and so on.
CELLS = {
    "python": {
        "count": "n = globals().get('n', 0) + 1; print(n)",
        "spin": "print('begun')\nwhile True: pass",
        "wait": "import os, time; print('begun')\nwhile not os.path.exists('FILE'): time.sleep(0.02)\nprint('over')",
        "fail": "1 / 0",
        "die": "import os; os.kill(os.getpid(), 9)",
    },
    "javascript": {
        "count": "var n = (n ?? 0) + 1; console.log(n)",
        "spin": "console.log('begun'); for (;;);",
        "wait": "console.log('begun'); while (!fs.existsSync('FILE')) await new Promise(go => setTimeout(go, 20));"
        "console.log('over')",
        "fail": "null.x",
        "die": "process.kill(process.pid, 9)",
    },
    "bash": {
        "count": "n=$((n + 1)); echo $n",
        "spin": "spin() { while :; do :; done; }; echo begun; spin; echo after",
        "wait": "echo begun; until [ -e FILE ]; do sleep 0.02; done; echo over",
        "fail": "false",
        "die": "kill -9 $$",
    },
}


@dataclass(frozen=True)
class Context:
    sandbox: Any
    id: str

    def run(self, code: str, **options: Any) -> Any:
        return self.sandbox.interpreter.run(code, context=self.id, **{"timeout_ms": int(patience(60_000)), **options})

    def ok(self, code: str, **options: Any) -> Any:
        execution = self.run(code, **options)
        assert (execution["status"], execution["error"], execution["lostBytes"]) == ("ok", None, 0), execution
        return execution

    def printed(self, code: str) -> str:
        return str(self.ok(code)["stdout"]).strip()

    def value(self, code: str) -> str | None:
        """The text of a cell's final value."""
        return next((result["data"]["text/plain"] for result in self.ok(code)["results"] if result["main"]), None)

    def state(self) -> str:
        return str(next(one for one in self.sandbox.interpreter.contexts.list() if one["id"] == self.id)["state"])

    @contextmanager
    def stream(
        self, http: Http, code: str, headers: Mapping[str, str] | None = None, **fields: Any
    ) -> Iterator[Iterator[Any]]:
        """Yields a cell's events, and hangs up afterwards."""
        body = {"code": code, "context": self.id, "stream": True, "timeoutMs": 0, **fields}
        with http.open("POST", route(self.sandbox, "/interpreter:run"), body, headers=headers) as reply:
            yield events(reply)


def until_printed(stream: Iterator[Any], text: str = "begun\n") -> None:
    seen = ""
    while text not in seen:
        event = next(stream)
        assert event["k"] in ("queued", "start", "stdout"), event
        seen += event.get("text", "")


def execution_of(stream: Iterator[Any]) -> Any:
    *_, last = stream
    assert last["k"] == "execution", last
    return last["execution"]
