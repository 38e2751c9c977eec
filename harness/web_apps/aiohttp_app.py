"""The test app for aiohttp: see app.py."""

import asyncio
import os

from aiohttp import web
from app import STREAMED, mark, pauses


async def handle(request):
    await request.read()
    if request.path not in STREAMED:
        for pause in pauses(request.path):
            await asyncio.sleep(pause)
        return web.Response(text=f"{os.getpid()}\n")
    response = web.StreamResponse()
    await response.prepare(request)
    await response.write(b"%d" % os.getpid())
    for pause in pauses(request.path):
        await response.write(b" ")
        await asyncio.sleep(pause)
    await response.write_eof(b"\n")
    return response


async def shut_down(_):
    mark("shut-down")


app = web.Application()
for route in ("/hold", "/endless", "/silent", "/{path:.*}"):
    app.router.add_route("*", route, handle)
app.on_cleanup.append(shut_down)
