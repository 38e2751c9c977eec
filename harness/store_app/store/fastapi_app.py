import os

from fastapi import APIRouter, FastAPI

from store import causes


class Audit:
    def __init__(self, app):
        self.app, self.trail = app, []

    async def __call__(self, scope, receive, send):
        if os.environ["CAUSE"] == "middleware":
            self.trail.append((scope.get("path"), causes.rows()))
        await self.app(scope, receive, send)


app, exports = FastAPI(), APIRouter()
app.add_middleware(Audit)


@app.post("/search/{customer}")
async def search(customer: str):
    return causes.search()


@app.post("/nothing/{customer}")
async def nothing(customer: str):
    return causes.nothing()


@exports.post("/{customer}")
def export(customer: str):
    return causes.export()


app.include_router(exports, prefix="/export")
