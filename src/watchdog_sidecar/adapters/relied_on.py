"""The names inside each server that its adapter relies on, and that the server's next release may change.

A name is `module:path`. The last part of the path is an attribute of a module or a class, one that a class gives its
instances, or a parameter of a function. whole.py checks them, and a test renames each in a copy of the server.

A key is the server's package. Further words say when that list applies as well: to a worker class, with HTTP/2, or
from a version on.
"""


def _of(owner: str, names: str) -> tuple[str, ...]:
    """`owner` ends in `:` for a module, and in `.` for a class or a function."""
    return tuple(owner + name for name in names.split())


_UVICORN_SERVER = (
    *_of("uvicorn.server:Server.", "startup shutdown config started should_exit force_exit servers server_state"),
    "uvicorn.server:ServerState.connections",
    "uvicorn.config:Config.loaded_app",
)
_GUNICORN_WSGI = (
    "gunicorn.http.wsgi:create",
    *_of("gunicorn.http.wsgi:Response.", "headers headers_sent sock force_close"),
)
_GUNICORN_HTTP2 = _of(
    "gunicorn.http2.connection:HTTP2ServerConnection.",
    "_send_pending_data is_closed sock streams h2_conn close close.last_stream_id",
)
_GUNICORN_GREEN_HTTP2 = (*_GUNICORN_HTTP2, "gunicorn.workers.base_async:AsyncWorker.handle_http2")

RELIED_ON: dict[str, tuple[str, ...]] = {
    "uvicorn": (
        *_UVICORN_SERVER,
        *_of("uvicorn.config:Config.", "should_reload timeout_graceful_shutdown"),
        *_of("uvicorn.supervisors:Multiprocess.", "init_processes config processes processes_num"),
        *_of("uvicorn.supervisors:Multiprocess.", "handle_ttou keep_subprocess_alive terminate_all"),
        *_of("uvicorn.supervisors.multiprocess:Process.", "process pid parent_conn ping terminate"),
    ),
    "uvicorn http2": ("uvicorn.protocols.http.zttp_h2_impl:ZttpH2Protocol.go_away",),
    "hypercorn": (
        *_of("hypercorn.run:", "_populate _join_exited"),
        *_of("hypercorn.asyncio.run:", "asyncio_worker uvloop_worker worker_serve"),
        *_of("hypercorn.asyncio.run:worker_serve.", "sockets shutdown_trigger"),
        *_of("hypercorn.protocol.h2:H2Protocol.", "closed connection send stream_buffers"),
        "hypercorn.protocol.h2:StreamBuffer.close",
        "hypercorn.asyncio.run:WorkerContext.mark_request",
        "hypercorn.events:RawData",
    ),
    "granian": (
        *_of("granian.server.common:AbstractServer.", "interface reload_on_changes _init_shared_socket _shd _sfd _ssp"),
        "granian.server.common:SocketSpec.build",
    ),
    "granian processes": (
        *_of("granian.server.mp:", "ASGIWorker WSGIWorker"),
        *_of("granian.server.mp:MPServer.", "respawn_failed_workers respawned_wrks _spawn_workers _sso _spawn_worker"),
        *_of("granian.server.mp:MPServer._spawn_worker.", "idx target callback_loader"),
        *_of("granian.server.mp:WorkerProcess.", "_watcher inner"),
    ),
    "granian threads": (
        *_of("granian.server.mt:", "ASGIWorker WSGIWorker MTServer._spawn_worker"),
        *_of("granian.server.mt:MTServer._spawn_worker.", "idx target callback_loader"),
    ),
    "gunicorn": (
        *_of("gunicorn.arbiter:Arbiter.", "setup start spawn_worker kill_worker handle_ttou"),
        *_of("gunicorn.arbiter:Arbiter.", "worker_class cfg log num_workers WORKERS LISTENERS"),
        *_of("gunicorn.workers.base:Worker.", "init_process init_signals notify handle_exit alive age cfg log sockets"),
    ),
    "gunicorn sync": (*_GUNICORN_WSGI, "gunicorn.workers.sync:SyncWorker.handle"),
    "gunicorn gthread": (
        *_GUNICORN_WSGI,
        *_of("gunicorn.workers.gthread:ThreadWorker.", "PIPE poller tpool nr_conns worker_connections"),
    ),
    "gunicorn gthread 24": ("gunicorn.workers.gthread:ThreadWorker.set_accept_enabled",),
    "gunicorn gthread http2": _GUNICORN_HTTP2,
    "gunicorn gevent": (
        *_GUNICORN_WSGI,
        *_of("gunicorn.workers.ggevent:GeventWorker.", "handle server_class wsgi_handler"),
    ),
    "gunicorn gevent http2": _GUNICORN_GREEN_HTTP2,
    "gunicorn eventlet": (*_GUNICORN_WSGI, "gunicorn.workers.geventlet:EventletWorker.handle"),
    "gunicorn eventlet http2": _GUNICORN_GREEN_HTTP2,
    "gunicorn asgi": _of("gunicorn.workers.gasgi:ASGIWorker.", "asgi loop servers nr_conns _serve handle_exit_signal"),
    "gunicorn asgi http2": _of("gunicorn.http2.async_connection:AsyncHTTP2Connection.", "is_closed writer"),
    "gunicorn uvicorn": _UVICORN_SERVER,
    "gunicorn tornado": (
        "gunicorn.workers.gtornado:TornadoWorker.server",
        *_of("tornado.http1connection:HTTP1Connection.", "_can_keep_alive _read_message write_headers stream"),
        "tornado.httpserver:HTTPServer._connections",
    ),
    "gunicorn aiohttp": (
        "aiohttp.worker:GunicornWebWorker._notify_waiter_done",
        "aiohttp.web:RequestHandler._handle_request",
        *_of("aiohttp.web:StreamResponse.", "_prepare_headers _eof_sent _req"),
        *_of("aiohttp.web:SockSite.", "_sock _server _runner"),
    ),
    "celery": (
        "celery.concurrency.base:BasePool.on_apply",
        "celery.worker.state:should_stop",
        "billiard.pool:EX_RECYCLE",
        "billiard.pool:Worker.inq",
        "billiard.pool:Worker.wait_for_job",
        "billiard.pool:Worker.workloop",
        "billiard.process:BaseProcess._target",
        "billiard.queues:_SimpleQueue._reader",
        "billiard.queues:_SimpleQueue._rlock",
    ),
    "rq": (
        "rq.worker:BaseWorker",
        "rq.worker:WorkerStatus",
        "rq.worker:Worker._install_signal_handlers",
        "rq.worker:Worker._shutdown",
        "rq.worker:Worker._stop_requested",
        "rq.worker:Worker.bootstrap",
        "rq.worker:Worker.dequeue_job_and_maintain_ttl",
        "rq.worker:Worker.execute_job",
        "rq.worker:Worker.get_state",
        "rq.worker:Worker.heartbeat",
        "rq.worker:Worker.reorder_queues",
        "rq.worker:Worker.request_force_stop",
        "rq.worker:Worker.request_stop",
    ),
    "rq 1.16": ("rq.worker:StopRequested",),
    "rq 3": ("rq.exceptions:StopRequested",),
    "dramatiq": (
        "dramatiq.cli:HANDLED_SIGNALS",
        "dramatiq.cli:StreamablePipe",
        "dramatiq.cli:try_unblock_signals",
        "dramatiq.cli:watch_logs",
        "dramatiq.cli:worker_process",
        "dramatiq.worker:Worker.workers",
    ),
    "huey": (
        "huey.consumer:Consumer._create_process",
        "huey.consumer:Consumer._restart",
        "huey.consumer:Consumer.check_worker_health",
        "huey.consumer:Consumer.loop",
        "huey.consumer:Consumer.scheduler",
        "huey.consumer:Consumer.stop_flag",
        "huey.consumer:Consumer.worker_threads",
        "huey.consumer:Consumer.worker_type",
    ),
}
