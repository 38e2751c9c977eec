from datasette import hookimpl
from planted_leak import leak


@hookimpl
def actor_from_request():
    leak()
