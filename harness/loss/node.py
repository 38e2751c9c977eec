"""Node's rows, under the load of the web rows. The app closes its server on TERM and INT, as Node's guides teach."""

from functools import partial

from harness.loss import web
from harness.loss.rows import Mode
from harness.node_servers import Http2NodeCluster, NodeCluster, Pm2, SingleNode
from harness.sandbox import Sandbox
from harness.web_servers import WebServer

PM2_LIMIT = "--max-memory-restart"


def start(kind: type, sandbox: Sandbox, mode: Mode, **options: object) -> WebServer:
    limit = {"max_memory_restart": "10M"} if mode is Mode.BUILT_IN else {}
    return kind(sandbox, adapter=mode is Mode.OURS, **limit, **options)


ROWS = [
    *web.both("Node cluster", partial(start, NodeCluster), share=0.5),
    web.row("Node cluster", partial(start, Http2NodeCluster), clients=web.HTTP2, share=web.SLOW),
    *web.both("Node, one process", partial(start, SingleNode), share=0.5),
    *web.both("Node, pm2 cluster mode", partial(start, Pm2), PM2_LIMIT, share=0.5),
    *web.both("Node, pm2 fork mode", partial(start, Pm2, exec_mode="fork"), PM2_LIMIT, share=0.5),
]
