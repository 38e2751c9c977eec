"""A client that connects while a draining server closes its only listener is served or refused, and never reset."""

import asyncio
import socket
import time

import pytest

from harness.programs import need_module
from watchdog_sidecar.adapters.asgi import stop_accepting


class Greeter(asyncio.Protocol):
    def connection_made(self, transport):
        transport.write(b"served")
        transport.close()


async def fate_of_a_client(turn, seconds_a_turn):
    loop = asyncio.get_running_loop()
    server = await loop.create_server(Greeter, "127.0.0.1", 0)
    address = server.sockets[0].getsockname()
    stopping = loop.create_task(stop_accepting([server]))
    for _ in range(turn):
        time.sleep(seconds_a_turn)  # as the app's handlers would
        await asyncio.sleep(0)
    try:
        with socket.create_connection(address) as client:
            client.setblocking(False)
            await stopping
            return (await asyncio.wait_for(loop.sock_recv(client, 100), 30)).decode()
    except ConnectionRefusedError:
        return "refused"
    finally:
        await stopping


@pytest.mark.parametrize("seconds_a_turn", [0, 0.002])
@pytest.mark.parametrize("library", ["asyncio", "uvloop"])
def test_no_turn_of_the_loop_is_a_bad_one_to_connect_in(library, seconds_a_turn):
    need_module(library)
    run = __import__(library).run
    fates = [run(fate_of_a_client(turn, seconds_a_turn)) for turn in range(10)]
    assert fates[0] == "served"
    assert set(fates) <= {"served", "refused"}
