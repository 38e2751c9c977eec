"""Each cause is a function that every `search` runs. Sizes and contents are drawn from SEED."""

import asyncio
import atexit
import ctypes
import functools
import io
import logging
import mmap
import os
import queue
import random
import threading
import time
import types
from collections import OrderedDict, defaultdict, deque

KIB = 1024
PRIVATE = "alice.smith"  # in every key and value, and never in what the watchdog says
dice = random.Random(int(os.environ.get("SEED", "0")))
libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p


def key():
    return f"{PRIVATE}-{dice.getrandbits(64)}"


def rows():
    """About 150 KiB of small objects."""
    return [{"id": number, "owner": key()} for number in range(dice.randint(300, 700))]


def page():
    return key() * dice.randint(3000, 7000)


def nothing():
    rows()


RESULTS = {}


def module_cache():
    RESULTS[key()] = rows()


PAGES = []


def module_list():
    PAGES.append(page())


@functools.cache
def quote(customer):
    return rows()


def unbounded_lru_cache():
    quote(key())


@functools.lru_cache(maxsize=100_000)
def render(customer):
    return page()


def large_lru_cache():
    render(key())


class Order:
    seen = []  # noqa: RUF012  (this is the leak)

    def __init__(self):
        self.lines = rows()


def class_attribute():
    Order.seen.append(Order())


def make_recorder():
    history = deque()

    def record():
        history.append(rows())

    return record


closure = make_recorder()


def signal_receivers():
    from store.signals import order_paid

    basket = rows()
    order_paid.connect(lambda **_: basket, weak=False)


class Remembering(logging.Handler):
    def __init__(self):
        super().__init__()
        self.context = page()

    def emit(self, record):
        pass


def log_handlers():
    logging.getLogger("store.search").addHandler(Remembering())


async def poll(basket):
    await asyncio.sleep(86400)
    return basket


def tasks_that_never_end():
    asyncio.get_running_loop().create_task(poll(rows()))


def middleware():
    """See `Audit` in each web app."""


def c_buffer():
    size = dice.randint(50, 120) * KIB
    ctypes.memset(libc.malloc(size), 1, size)


_pins = []


def pinned_objects():
    """Now and then a batch is freed but for one object in each of Python's arenas, which keeps them all."""
    if dice.random() < 0.01 and not _pins:
        batch = [[number] for number in range(1_100_000)]
        _pins.extend(batch[::2000])


_of_thread = threading.local()


def freed_buffers():
    """Each thread has a heap of malloc's, where one buffer at the top keeps all that was freed below it."""
    if dice.random() < 0.02:
        batch = [b"x" * dice.randint(20 * KIB, 40 * KIB) for _ in range(600)]
        _of_thread.last = max(batch, key=id)


_first_export = threading.Lock()


def huge_request():
    """See `export`."""


def export():
    if os.environ["CAUSE"] == "huge_request" and dice.random() < 0.02 and _first_export.acquire(blocking=False):
        report = [rows() for _ in range(900)]
        time.sleep(3)
        return len(report)
    return len(rows())


# A table that is large from the start is no leak, whatever else grows beside it.
CATALOGUE = [rows() for _ in range(400)] if "catalogue" in os.environ["CAUSE"] else []
catalogue_alone, catalogue_and_c_buffer, catalogue_and_module_cache = nothing, c_buffer, module_cache
RECENT = deque(maxlen=10)


def bounded_cache():
    RECENT.append(rows())


# The causes from here on were written after the search for holders was, and it was not tuned to them.


def default_argument(sent={}):  # noqa: B006  (this is the leak)
    sent[key()] = rows()


BY_SHOP = defaultdict(list)


def lists_in_a_small_dict():
    BY_SHOP[f"{PRIVATE}{dice.randint(1, 12)}"].append(rows())


OUTBOX = queue.Queue()


def queue_without_a_consumer():
    OUTBOX.put(rows())


class Client:
    __slots__ = ("failures",)

    def __init__(self):
        self.failures = []

    def call(self):
        payload = rows()
        raise ConnectionError(len(payload))


client = Client()


def kept_exceptions():
    try:
        client.call()
    except ConnectionError as error:
        client.failures.append(error)


class Pricer:
    @functools.cache  # noqa: B019  (this is the leak)
    def price(self, customer):
        return len(customer)


def cached_method():
    pricer = Pricer()
    pricer.table = rows()
    pricer.price(key())


JOURNAL = io.BytesIO()


def one_growing_buffer():
    JOURNAL.write(page().encode())


SESSIONS = OrderedDict()


def ordered_dict():
    SESSIONS[key()] = types.SimpleNamespace(cart=rows(), catalogue=RECENT)


def native_mappings():
    size = dice.randint(30, 50) * 4 * KIB
    libc.mmap.restype = ctypes.c_void_p
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | mmap.MAP_POPULATE
    libc.mmap(None, ctypes.c_size_t(size), mmap.PROT_READ | mmap.PROT_WRITE, flags, -1, ctypes.c_long(0))


def exit_handlers():
    atexit.register(len, rows())


def search():
    globals()[os.environ["CAUSE"]]()
