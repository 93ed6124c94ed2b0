"""Serves noVNC on the sandbox's localhost, and joins its WebSocket to the X server's VNC socket."""

import asyncio
import os
import secrets
import socket
from contextlib import closing, suppress
from pathlib import Path

from aiohttp import WSMsgType, web

from . import Failed

NOVNC = Path("/usr/share/novnc")
PAGE = Path("view").absolute()
CHUNK_BYTES = 64 << 10
# view.js knows it.
WRONG_KEY = 4001


async def serve(port: int, key: str, vnc: Path) -> None:
    async def page(_: web.Request) -> web.StreamResponse:
        return web.FileResponse(PAGE / "index.html", headers={"Cache-Control": "no-cache"})

    async def connect(request: web.Request) -> web.StreamResponse:
        viewer = web.WebSocketResponse(compress=False)
        await viewer.prepare(request)
        # The preview's token is not enough: pages in the desktop's own browser reach this port without one.
        if secrets.compare_digest(request.query.get("key", "").encode(errors="replace"), key.encode()):
            with suppress(OSError):
                await relay(viewer, vnc)
        else:
            await viewer.close(code=WRONG_KEY)
        return viewer

    app = web.Application()
    app.add_routes([web.get("/", page), web.get("/socket", connect), web.static("/view", PAGE)])
    app.add_routes([web.static("/novnc", NOVNC)])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    # gVisor would let this listener shadow one that is bound to every address.
    with socket.socket() as probe:
        if probe.connect_ex(("127.0.0.1", port)) == 0:
            raise Failed(f"the live view needs port {port}, on which another program listens")
    try:
        await web.TCPSite(runner, "127.0.0.1", port).start()
    except OSError as error:
        raise Failed(f"the live view needs port {port}: {os.strerror(error.errno or 0)}") from error


async def relay(viewer: web.WebSocketResponse, vnc: Path) -> None:
    from_screen, to_screen = await asyncio.open_unix_connection(vnc)

    async def show() -> None:
        with suppress(OSError):
            while chunk := await from_screen.read(CHUNK_BYTES):
                await viewer.send_bytes(chunk)
        await viewer.close()

    showing = asyncio.create_task(show())
    try:
        with closing(to_screen):
            async for message in viewer:
                if message.type == WSMsgType.BINARY:
                    to_screen.write(message.data)
                    await to_screen.drain()
    finally:
        showing.cancel()
