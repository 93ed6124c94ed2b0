"""Runs the X server, the window manager and the live view, and takes requests on a Unix socket.

The working directory is the session's own. It prints `ready` once it is.
"""

import asyncio
import fcntl
import os
import secrets
import signal
import sys
from pathlib import Path
from typing import Any

from aiohttp import web

from . import Failed, Invalid, live_view, screen
from .programs import Programs

CONTROL = Path("control").absolute()
VNC = Path("vnc").absolute()
MAX_REQUEST_BYTES = 4 << 20


class Session:
    def __init__(self, display: str, width: int, height: int) -> None:
        self.ended = asyncio.Event()
        self.programs = Programs(display)
        self.screen = screen.Screen(display, width, height)
        self.key = secrets.token_urlsafe(24)
        # One action at a time, so that two callers' keys do not mingle.
        self.turn = asyncio.Lock()

    async def run(self, port: int) -> None:
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self.ended.set)
        await live_view.serve(port, self.key, VNC)
        await self.programs.start_x(self.screen.width, self.screen.height, VNC, self.ended.set)
        await asyncio.to_thread(self.screen.prepare)
        await self.programs.start_window_manager(self.screen.is_managed)

        control = web.Application(client_max_size=MAX_REQUEST_BYTES)
        control.router.add_post("/", self.handle)
        runner = web.AppRunner(control, access_log=None)
        await runner.setup()
        await web.UnixSite(runner, str(CONTROL)).start()
        print("ready", flush=True)
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        await self.ended.wait()

    async def end(self) -> None:
        CONTROL.unlink(missing_ok=True)
        await self.programs.end()

    async def handle(self, call: web.Request) -> web.StreamResponse:
        try:
            return await self.answer(call, await call.json())
        except Invalid as error:
            return web.json_response({"field": error.field, "problem": error.problem}, status=400)
        except Failed as error:
            return web.json_response({"problem": str(error)}, status=500)

    async def answer(self, call: web.Request, request: dict[str, Any]) -> web.StreamResponse:
        match request.pop("action"):
            case "status":
                return web.json_response({"width": self.screen.width, "height": self.screen.height, "key": self.key})
            case "stop":
                await self.end()
                response = done({})
                await response.prepare(call)
                await response.write_eof()
                self.ended.set()
                return response
            case "screenshot":
                return web.Response(body=await asyncio.to_thread(self.screen.capture, **request))
            case "launch":
                return done({"pid": self.programs.launch(request["argv"], request["env"])})
            case "open":
                await self.programs.open(request["url"], request["env"], self.screen.has_window_of)
                return done({})
            case "cursor" | "windows" as action:
                return done(await asyncio.to_thread(self.screen.act, action, request))
            case action:
                async with self.turn:
                    if call.transport is None:
                        raise Failed("the caller gave up before its turn")
                    return done(await asyncio.to_thread(self.screen.act, action, request))


def done(answer: dict[str, Any]) -> web.Response:
    return web.json_response({"ok": True, **answer})


async def main(display: str, width: int, height: int, port: int) -> None:
    session = Session(display, width, height)
    try:
        await session.run(port)
    except Failed as error:
        print(error, file=sys.stderr)
    finally:
        await session.end()


with open("session.lock", "w") as lock:
    # Waits for a session that is ending.
    fcntl.flock(lock, fcntl.LOCK_EX)
    asyncio.run(main(sys.argv[1], *map(int, sys.argv[2:])))
