"""
A forking web server that costs little to emulate:  prefork.py PORT WORKERS [QUERY FOR THE MASTER]

Workers take requests in turn and obey their queries (see leaks.py). On TERM, a worker finishes its request first.
"""

import _signal as signal
import _socket as socket
import os
import sys

from leaks import obey


def work(listener):
    signal.signal(signal.SIGTERM, lambda *_: listener.close())
    while True:
        try:
            connection, _ = listener._accept()
        except OSError:
            os._exit(0)
        path = os.read(connection, 4096).decode().split()[1]
        obey(path.partition("?")[2])
        os.write(connection, b"HTTP/1.0 200 OK\r\n\r\nok\n")
        os.close(connection)


def main(port, workers, query=""):
    listener = socket.socket()
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.bind(("127.0.0.1", int(port)))
    listener.listen(128)
    obey(query)
    running = 0
    while True:
        if running == int(workers):
            os.wait()
            running -= 1
        if os.fork() == 0:
            work(listener)
        running += 1


main(*sys.argv[1:])
