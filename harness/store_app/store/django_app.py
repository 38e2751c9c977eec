import os

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.http import JsonResponse
from django.urls import path

from store import causes


class Audit:
    def __init__(self, get_response):
        self.get_response, self.trail = get_response, []

    def __call__(self, request):
        if os.environ["CAUSE"] == "middleware":
            self.trail.append((request.path, causes.rows()))
        return self.get_response(request)


def view(job):
    return lambda request, customer: JsonResponse({"found": job()})


settings.configure(
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["127.0.0.1"],
    SECRET_KEY="only for tests",
    INSTALLED_APPS=[f"django.contrib.{name}" for name in ("admin", "auth", "contenttypes", "sessions", "messages")],
    MIDDLEWARE=[
        "django.middleware.security.SecurityMiddleware",
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.middleware.common.CommonMiddleware",
        f"{__name__}.Audit",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
    ],
)
urlpatterns = [path(f"{job.__name__}/<customer>", view(job)) for job in (causes.search, causes.export, causes.nothing)]
app = get_wsgi_application()
