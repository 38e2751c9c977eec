"""The test app for tornado: see app.py."""

import asyncio
import os

import tornado.web
from app import STREAMED, pauses


class Handler(tornado.web.RequestHandler):
    async def get(self):
        path = self.request.path
        self.write(str(os.getpid()))
        for pause in pauses(path):
            if path in STREAMED:
                self.write(" ")
                try:
                    await self.flush()
                except tornado.iostream.StreamClosedError:
                    return
            await asyncio.sleep(pause)
        self.write("\n")

    post = get


app = tornado.web.Application([(".*", Handler)])
