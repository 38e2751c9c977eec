"""The suite's app for tornado: see app.py."""

import tornado.web
from app import answer, with_async_pauses


class Handler(tornado.web.RequestHandler):
    async def get(self):
        headers, parts = answer(self.request.path)
        for name, value in headers.items():
            self.set_header(name, value)
        async for part in with_async_pauses(parts):
            self.write(part)
            await self.flush()

    post = get


app = tornado.web.Application([(".*", Handler)])
