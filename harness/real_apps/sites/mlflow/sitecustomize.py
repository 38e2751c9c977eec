"""MLflow has no hook for a request, so the leak is in each use of its database."""

from planted_leak import leak
from sqlalchemy import Engine, event

event.listen(Engine, "engine_connect", leak)
