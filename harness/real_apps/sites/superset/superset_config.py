import os

from planted_leak import leak

SECRET_KEY = "only-for-this-benchmark-on-loopback"
SQLALCHEMY_DATABASE_URI = f"sqlite:///{os.getcwd()}/superset.db?check_same_thread=false"
RATELIMIT_ENABLED = False


def FLASK_APP_MUTATOR(app):
    app.before_request(leak)
