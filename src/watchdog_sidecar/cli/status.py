import json
import re
import sys
from http.client import HTTPException
from urllib.error import HTTPError, URLError
from urllib.request import ProxyHandler, build_opener

import click

from watchdog_sidecar import __version__
from watchdog_sidecar.cli.common import config_option, given_config, plain_errors
from watchdog_sidecar.config.load import load
from watchdog_sidecar.config.model import DEFAULT_LISTEN, show_address
from watchdog_sidecar.report.status_text import show_status

_TIMEOUT = 10
_MAX_BYTES = 64 * 2**20
_LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_URL = re.compile(
    r"(?P<scheme>https?://)?(?P<host>\[[\da-f:.]+\]|[\w.-]*)(?::(?P<port>\d{1,5}))?"
    r"(?P<prefix>/[!-~]*?)??(?:/(?:metrics|status\.json|all)?)?(?:[?#].*)?",
    re.IGNORECASE | re.ASCII,
)


def base_url(url: str | None, config: str | None) -> str:
    if url and config:
        raise click.UsageError("Give a URL or --config, not both.")
    if url:
        text = url.strip()
        found = _URL.fullmatch(f":{text}" if text.isdecimal() else text)
        if not found or not (found["host"] or found["port"]) or int(found["port"] or 0) > 65535:
            raise click.UsageError(f"{url!r} is not an address. Write it like 127.0.0.1:10393 or http://host:10393")
        if found["host"].endswith((".yaml", ".yml")) or (found["host"] in (".", "..")):
            raise click.UsageError(f"{url} looks like a file. Write --config {url}")
        port = found["port"] or (None if found["scheme"] else DEFAULT_LISTEN[1])
        host = (found["host"] or DEFAULT_LISTEN[0]) + (f":{port}" if port else "")
        return f"{(found['scheme'] or 'http://').lower()}{host}{found['prefix'] or ''}"
    with plain_errors():
        address = load(config).listen if config else DEFAULT_LISTEN
    if not address:
        raise click.UsageError(f"{config} has `listen: off`, so there is nothing to ask. Try `watchdog ps`.")
    return f"http://{show_address((_LOOPBACK.get(address[0], address[0]), address[1]))}"


@click.command("status")
@click.argument("url", required=False)
@config_option
@click.option("--all", "everything", is_flag=True, help="List every worker, and every recycle that is remembered.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with everything.")
def command(url: str | None, config: str | None, everything: bool, as_json: bool) -> None:
    """Ask a running watchdog: pools, workers, holds and recent recycles.

    It is found at URL, else at the `listen` address of the config, else at 127.0.0.1:10393.
    """
    base = base_url(url, given_config(config))
    version = __version__
    try:
        # No proxy: one that the environment names for the internet cannot reach this machine's loopback.
        with build_opener(ProxyHandler({})).open(f"{base}/status.json", timeout=_TIMEOUT) as reply:
            status = json.loads(reply.read(_MAX_BYTES))
        version = status["version"] if "pools" in status else version
        text = "\n".join(show_status(status, everything))
    except HTTPError as error:
        sys.exit(f"{base} answers with status {error.code}. Is it a watchdog's `listen` address?")
    except OSError as error:
        cause = error.reason if isinstance(error, URLError) else error
        why = getattr(cause, "strerror", None) or cause
        sys.exit(f"no watchdog answers at {base}: {why}. If it listens elsewhere, give its URL or its --config")
    except (HTTPException, ValueError, LookupError, TypeError):
        if version == __version__:
            sys.exit(f"what answers at {base} is not a watchdog")
        sys.exit(
            f"the watchdog at {base} is of version {version!r}, which {__version__} cannot read. "
            "Restart it after an upgrade, or open that address in a browser"
        )
    encoding = sys.stdout.encoding
    click.echo(json.dumps(status, indent=2) if as_json else text.encode(encoding, "replace").decode(encoding))
