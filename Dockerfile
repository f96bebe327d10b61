# Two images, on amd64 and arm64. `full` holds all of Joulie. `node` holds only the packages that
# the agent and the guard need, because the agent runs as root on every node. The base has glibc
# and its loader, which the nvidia-smi that the NVIDIA runtime brings in is linked against.
ARG BASE=docker.io/library/python:3.11-slim

FROM ${BASE} AS wheel
WORKDIR /src
COPY . .
RUN python -m venv --without-pip backend \
    && python -m pip --python backend/bin/python install --no-cache-dir --require-hashes \
    --only-binary :all: --requirement requirements-build.lock \
    && backend/bin/python -m hatchling build --target wheel --directory dist \
    && cp tools/check_image.py dist/

# The root file system is read-only, so whatever is not compiled here is compiled at every start.
# Bytecode is matched to its source by a hash, since copying between layers may round the times.
FROM ${BASE} AS runtime
RUN python -m compileall -q -f -j 0 --invalidation-mode checked-hash -x '/(site-packages|tests?)/' \
    "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" \
    && ln -s /opt/joulie/bin/joulie /usr/local/bin/joulie
# The link above is for an emulated agent, which has a PATH of its own.
ENV PATH=/opt/joulie/bin:${PATH}
USER 65532:65532
ENTRYPOINT ["joulie"]

FROM ${BASE} AS node-packages
WORKDIR /src
COPY requirements-node.lock ./
RUN python -m venv --without-pip /opt/joulie \
    && python -m pip --python /opt/joulie/bin/python install --no-cache-dir --no-compile \
    --require-hashes --only-binary :all: --requirement requirements-node.lock
COPY --from=wheel /src/dist dist
RUN python -m pip --python /opt/joulie/bin/python install --no-cache-dir --no-compile --no-index \
    --no-deps dist/*.whl \
    && python -m compileall -q -f -j 0 --invalidation-mode checked-hash /opt/joulie/lib \
    && /opt/joulie/bin/python -I dist/check_image.py node

FROM runtime AS node
COPY --from=node-packages /opt/joulie /opt/joulie

FROM ${BASE} AS full-packages
WORKDIR /src
# The whole lock is fetched, to check its hashes. The install takes only what Joulie needs of it.
COPY requirements.lock ./
RUN python -m pip download --no-cache-dir --require-hashes --no-deps --only-binary :all: \
    --requirement requirements.lock --dest wheels
COPY --from=wheel /src/dist dist
RUN python -m venv --without-pip /opt/joulie \
    && python -m pip --python /opt/joulie/bin/python install --no-cache-dir --no-compile \
    --no-index --find-links wheels dist/*.whl \
    && python -m compileall -q -f -j 0 --invalidation-mode checked-hash /opt/joulie/lib \
    && /opt/joulie/bin/python -I dist/check_image.py full

FROM runtime AS full
COPY --from=full-packages /opt/joulie /opt/joulie
