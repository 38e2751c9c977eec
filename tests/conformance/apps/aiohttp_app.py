"""The suite's app for aiohttp: see app.py."""

from aiohttp import web
from app import answer, with_async_pauses


async def handle(request):
    await request.read()
    headers, parts = answer(request.path)
    response = web.StreamResponse(headers=headers)
    async for part in with_async_pauses(parts):
        await response.prepare(request)
        await response.write(part)
    return response


app = web.Application()
app.router.add_route("*", "/{path:.*}", handle)
