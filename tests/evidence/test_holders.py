"""The walk of a heap, in a process of its own."""

import json
import sys

import pytest

WALK = """
import json, threading
from watchdog_sidecar.adapters.evidence.holders import largest_holders
from watchdog_sidecar.adapters.evidence.walk import Walk
import shop
walk = Walk(lambda: False, enough=1e12)
assert walk.run()
holders = largest_holders(walk)
print(json.dumps([holders, getattr(shop, "CALLS", [])]))
"""
MIB = 2**20


def walked(sandbox, shop):
    sandbox.write("shop.py", shop)
    process = sandbox.start([sys.executable, sandbox.write("walk.py", WALK)])
    assert process.wait() == 0, process.log.read_text()
    assert "alice" not in process.log.read_text()
    return json.loads(process.log.read_text())


@pytest.mark.parametrize(
    ("shop", "name", "entries"),
    [
        ("TRAIL = [bytes(1000) + b'%d' % n for n in range(20_000)]", "shop.TRAIL", 20_000),
        ("BY_USER = {'alice': [bytes(1000) + b'%d' % n for n in range(20_000)]}", "shop.BY_USER", 20_000),
        ("FILES = {f'alice{n}': bytearray(2**21) for n in range(10)}", "shop.FILES", 10),
        ("class Cart:\n  seen = {bytes(1000) + b'%d' % n for n in range(20_000)}", "shop.Cart.seen", 20_000),
        (
            "class Box: pass\nbox = Box()\nfor n in range(300): setattr(box, f'alice{n}', bytes(70_000))",
            "shop.box",
            None,
        ),
    ],
    ids=["list", "under a key", "few and large", "class attribute", "attributes as a table"],
)
def test_a_holder_is_named_and_measured_without_its_keys(sandbox, shop, name, entries):
    [holder], _ = walked(sandbox, shop)
    assert (holder["name"], holder["size"]) == (name, pytest.approx(20 * MIB, rel=0.2))
    assert entries in (None, holder["entries"])


def test_what_all_entries_share_counts_once(sandbox):
    [holder], _ = walked(sandbox, "ROWS = (lambda big: [(big, n) for n in range(5000)])(bytes(2**23))")
    assert 8 * MIB < holder["size"] < 10 * MIB


SPY = """
import sys, types
CALLS = []
def spy(name):
    def called(*arguments):
        CALLS.append(name)
        raise RuntimeError(name)
    return called
HOOKS = "__getattribute__ __getattr__ __len__ __iter__ __getitem__ __sizeof__ __eq__ __bool__ __repr__".split()
spies = {name: spy(name) for name in HOOKS} | {"__class__": property(spy("__class__"))}
Meta = type("Meta", (type,), spies | {"__hash__": spy("__hash__")})
ProxyList, ProxyDict = (Meta("Proxy", (base,), spies) for base in (list, dict))
Proxy = Meta("Proxy", (), spies | {"__dict__": property(spy("__dict__"))})
lazy = Proxy()
object.__setattr__(lazy, "rows", ProxyList(ProxyDict({n: bytes(10_000)}) for n in range(1000)))
sys.modules["lazy_module"] = type("Lazy", (types.ModuleType,), spies)("lazy_module")
"""


def test_none_of_the_apps_code_runs(sandbox):
    [holder], calls = walked(sandbox, SPY)
    assert calls == []
    assert holder["name"].startswith("shop.lazy") and holder["size"] > 8 * MIB
