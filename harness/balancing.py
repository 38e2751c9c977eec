"""Stands in for a balancer in front of servers that each have a port."""

import http.client
import random


class BalancedConnection(http.client.HTTPConnection):
    """It tries the next port only if it cannot connect. A request is never sent twice."""

    def __init__(self, ports):
        super().__init__("127.0.0.1", timeout=120)
        self._ports = ports

    def connect(self):
        *others, last = random.sample(self._ports, len(self._ports))
        for self.port in others:
            try:
                return super().connect()
            except ConnectionError:
                continue
        self.port = last
        return super().connect()
