# The cpu and cuda images unpack the package, which comes from a build context of its own:
#
#   ./bazelw build //deploy:package
#   docker build --build-context package=bazel-bin/deploy --target cpu --tag moegate:cpu deploy
#   docker build --build-context package=bazel-bin/deploy --target cuda --tag moegate:cuda deploy
#
# The serve image installs the wheel, from a folder that holds only one:
#
#   pip wheel --no-deps --wheel-dir dist .
#   docker build --build-context wheel=dist --target serve --tag moegate:serve deploy

FROM debian:12-slim AS files
RUN --mount=from=package,source=moegate.tar.gz,target=/moegate.tar.gz \
    mkdir /opt/moegate /model && tar -xzf /moegate.tar.gz -C /opt/moegate

FROM nvidia/cuda:13.0.1-base-ubuntu24.04 AS cuda
RUN apt-get update && apt-get install --yes --no-install-recommends libcublas-13-0 \
    && rm -rf /var/lib/apt/lists/*
COPY --from=files /opt/moegate /opt/moegate
COPY --from=files --chown=65532:65532 /model /model
ENV PATH=/opt/moegate/bin:$PATH MOEGATE_MODEL=/model MOEGATE_LISTEN=0.0.0.0:7070 MOEGATE_METRICS=0.0.0.0:7071
USER 65532:65532
HEALTHCHECK --interval=10s --timeout=5s --start-period=30m CMD ["moegate", "health"]
ENTRYPOINT ["moegate"]

# For the front end, `moegate serve`. With torch and its CUDA libraries, it is several gigabytes.
FROM python:3.12-slim AS serve
RUN --mount=from=wheel,target=/wheel \
    pip install --no-cache-dir "$(echo /wheel/moegate-*.whl)[serve]"
COPY --chmod=644 serve_health.py /serve_health.py
# The user has no entry in /etc/passwd, where torch would otherwise look for its name.
ENV HOME=/tmp USER=moegate
USER 65532:65532
HEALTHCHECK --interval=10s --timeout=5s --start-period=30m CMD ["python3", "/serve_health.py"]
ENTRYPOINT ["moegate"]

# For routers, the balancer and experts on the CPU. It is last, and so the default.
FROM debian:12-slim AS cpu
COPY --from=files /opt/moegate /opt/moegate
COPY --from=files --chown=65532:65532 /model /model
ENV PATH=/opt/moegate/bin:$PATH MOEGATE_MODEL=/model MOEGATE_LISTEN=0.0.0.0:7070 MOEGATE_METRICS=0.0.0.0:7071
USER 65532:65532
HEALTHCHECK --interval=10s --timeout=5s --start-period=30m CMD ["moegate", "health"]
ENTRYPOINT ["moegate"]
