"""`python restarter.py COUNT PORT COMMAND...` keeps COUNT copies of a command alive, as systemd would.

Unless PORT is 0, it also listens there, and hands that socket to each as descriptor 3, as a socket unit would.
"""

import os
import socket
import sys

count, port, command = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]
if port:
    listener = socket.create_server(("127.0.0.1", port), backlog=1024)
    assert listener.fileno() == 3
    listener.set_inheritable(True)
while True:
    for _ in range(count):
        if os.fork() == 0:
            activation = {"LISTEN_FDS": "1", "LISTEN_PID": str(os.getpid())} if port else {}
            os.execvpe(command[0], command, os.environ | activation)
    os.wait()
    count = 1
