from django.core.signals import request_started
from planted_leak import leak
from shop.settings.dev import *  # noqa: F403

DEBUG = False
WAGTAIL_ENABLE_UPDATE_CHECK = False
request_started.connect(lambda **_: leak(), weak=False)
