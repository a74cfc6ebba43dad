# From the project's root: docker build -f deploy/Dockerfile -t dense .
ARG BASE=debian:bookworm-slim
FROM ${BASE}

RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates python3 python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --home-dir /data dense \
    && install -d -o dense -g dense -m 700 /data /keys /var/cache/dense

COPY . /source
RUN python3 -m venv /opt/dense \
    && /opt/dense/bin/pip install --no-cache-dir --constraint /source/constraints.txt '/source[gtfs,kafka,mqtt]' \
    && install -m 755 /source/deploy/dense.sh /usr/local/bin/dense

USER 10001
WORKDIR /data
ENV PATH=/usr/local/bin:/opt/dense/bin:$PATH HOME=/data NUMBA_CACHE_DIR=/var/cache/dense PYTHONUNBUFFERED=1
# Compile now. On another kind of CPU, a container compiles again at its first start.
RUN /opt/dense/bin/python -c 'from dense.deploy.trial import try_release; try_release()'

EXPOSE 8750 8850
ENTRYPOINT ["dense"]
CMD ["node", "--data", "/data/node", "--http", "0.0.0.0:8750", "--listen", "0.0.0.0:8850"]
