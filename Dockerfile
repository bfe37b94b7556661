# The digest is that of an index with images for amd64 and arm64.
ARG BASE=python:3.12-slim@sha256:aa943ce411423c7582288f18707ff66eddcbaeb510502d747a72aeb34f30d159

FROM ${BASE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_ONLY_BINARY=:all:
COPY requirements /src/requirements
RUN python3 -m venv /opt/build && /opt/build/bin/pip install --require-hashes -r /src/requirements/build.txt
RUN python3 -m venv /opt/muster && /opt/muster/bin/pip install --require-hashes -r /src/requirements/image.txt
COPY pyproject.toml README.md /src/
COPY webhook /src/webhook
COPY manifests /src/manifests
COPY examples /src/examples
WORKDIR /src
# With no index, the install fails if the lock lacks anything that muster needs.
RUN /opt/build/bin/hatchling build --target wheel --directory /wheels \
    && /opt/muster/bin/pip install --no-index --find-links /wheels 'kube-muster[server]'

FROM ${BASE}
COPY --from=build /opt/muster /opt/muster
USER 65532
ENTRYPOINT ["/opt/muster/bin/muster"]
