ARG BASE=python:3.12-slim

FROM ${BASE} AS build
COPY pyproject.toml README.md /src/
COPY webhook /src/webhook
COPY manifests /src/manifests
COPY examples /src/examples
RUN python3 -m venv /opt/muster && /opt/muster/bin/pip install --no-cache-dir /src

FROM ${BASE}
COPY --from=build /opt/muster /opt/muster
USER 65532
ENTRYPOINT ["/opt/muster/bin/muster"]
