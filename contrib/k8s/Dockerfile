# From the repository's root:  docker build -f contrib/k8s/Dockerfile -t watchdog-sidecar .
ARG BASE=python:3.13-slim

FROM $BASE AS build
# Such as [statsd].
ARG EXTRAS=""
COPY pyproject.toml README.md LICENSE /source/
COPY src /source/src
COPY contrib/ruby /source/contrib/ruby
RUN python -m venv --without-pip /venv
RUN python -m pip --python /venv/bin/python install --no-cache-dir "/source$EXTRAS"

# The app of deployment.yaml, which does not have the package:
#   docker build -f contrib/k8s/Dockerfile --target example -t watchdog-example .
FROM $BASE AS example
RUN python -m venv --without-pip /venv
RUN python -m pip --python /venv/bin/python install --no-cache-dir gunicorn uvicorn
COPY contrib/k8s/example.py /app/
ENV PATH=/venv/bin:$PATH PYTHONPATH=/app
USER 10001:10001

FROM $BASE
COPY --from=build /venv /venv
ENV PATH=/venv/bin:$PATH
# A number, so that the kubelet can check runAsNonRoot.
USER 10001:10001
ENTRYPOINT ["watchdog"]
CMD ["--config", "/etc/watchdog-sidecar/watchdog.yaml"]
