# bpre serve, with its model. Build it from the checkout's top folder; docs/container.md tells how.

# cpu, cuda12, cuda13, jetpack6 or jetpack7
ARG TARGET=cpu
# onnxruntime has no build for a later Python.
ARG PYTHON_IMAGE=docker.io/library/python:3.14-slim-trixie
ARG JETPACK6_IMAGE=nvcr.io/nvidia/l4t-jetpack:r36.4.0
ARG JETPACK7_IMAGE=nvcr.io/nvidia/tensorrt:25.08-py3


FROM ${PYTHON_IMAGE} AS wheel
COPY . /source
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /wheel /source && cp /source/constraints.txt /wheel/


# The only stage with torch. Its downloads are kept for the next build.
FROM ${PYTHON_IMAGE} AS exporter
RUN --mount=type=bind,from=wheel,source=/wheel,target=/wheel --mount=type=cache,target=/root/.cache \
    pip install --no-compile -c /wheel/constraints.txt "$(echo /wheel/*.whl)[cpu,export]"
ARG EXPORT_OPTIONS
RUN --mount=type=cache,target=/root/.cache bpre export --out /model ${EXPORT_OPTIONS}

# With --build-context model=BUNDLE, that folder takes this stage's place, and nothing is exported.
FROM scratch AS model
COPY --from=exporter /model /


FROM ${PYTHON_IMAGE} AS cpu
ENV BPRE_EXTRA=cpu BPRE_DEVICE=cpu
RUN python3 -m venv /opt/bpre

# CUDA, cuDNN and TensorRT come as wheels, and the driver from the host. `video` is its hardware decoder.
FROM cpu AS cuda13
ENV BPRE_EXTRA=gpu BPRE_DEVICE=tensorrt NVIDIA_DRIVER_CAPABILITIES=compute,utility,video

FROM cuda13 AS cuda12
ENV BPRE_EXTRA=gpu-cu12

# On a Jetson they come with the base, whose packages the environment must therefore see.
FROM ${JETPACK6_IMAGE} AS jetpack6
ENV BPRE_EXTRA=jetson BPRE_DEVICE=tensorrt
RUN apt-get update && apt-get install -y --no-install-recommends python3-venv && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv --system-site-packages /opt/bpre \
    && /opt/bpre/bin/pip install --no-cache-dir --upgrade pip "numpy>=1.26,<2" \
    && /opt/bpre/bin/pip install --no-cache-dir "onnxruntime-gpu>=1.23" --index-url https://pypi.jetson-ai-lab.io/jp6/cu126

FROM ${JETPACK7_IMAGE} AS jetpack7
ENV BPRE_EXTRA=jetson BPRE_DEVICE=tensorrt
RUN apt-get update && apt-get install -y --no-install-recommends python3-venv && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv --system-site-packages /opt/bpre


# Buildah 1.28 needs the default here too.
FROM ${TARGET:-cpu}
ENV PATH=/opt/bpre/bin:${PATH}
COPY --from=model --chmod=555 / /model
RUN test -f /model/bundle.json || { echo "The model has no bundle.json. Give a folder that bpre export wrote." >&2; exit 1; }
ARG EXTRAS=serve
RUN --mount=type=bind,from=wheel,source=/wheel,target=/wheel \
    pip install --no-cache-dir -c /wheel/constraints.txt "$(echo /wheel/*.whl)[${BPRE_EXTRA},${EXTRAS}]" \
    && useradd --uid 10001 --user-group --home-dir /data bpre && install -d -o bpre -g bpre -m 700 /data
COPY --chmod=555 deploy/start.sh deploy/health.py examples/site.yaml examples/sample.mp4 /opt/bpre/container/

# The site, what it learns, and under .cache its engines are all in the one volume.
ENV HOME=/data BPRE_HOST=0.0.0.0 BPRE_PORT=8750
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 8750
# A first start encodes every prompt, and may build engines.
HEALTHCHECK --interval=15s --timeout=10s --start-period=30m CMD ["python3", "/opt/bpre/container/health.py"]
ENTRYPOINT []
CMD ["/opt/bpre/container/start.sh"]
