# From the repository's root: docker build --file k8s/Dockerfile --target cpu --tag REPOSITORY:0.1.0-cpu .

FROM rust:1.95-slim-bookworm AS wheel
RUN apt-get update \
    && apt-get install --yes --no-install-recommends build-essential pkg-config libssl-dev zlib1g-dev python3-venv
RUN python3 -m venv /opt/build
COPY . /source
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/source/target \
    /opt/build/bin/pip wheel --no-deps --wheel-dir /wheel /source
# The images get the versions that the tests ran with; ONNX Runtime's two wheels share theirs.
RUN sed '/^onnxruntime==/{p;s/==/-gpu==/}' /source/training/requirements.txt >/wheel/constraints.txt

FROM python:3.11-slim-bookworm AS base
# PyTorch and Matplotlib want a home to write to, and only /tmp is writable.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates libssl3 zlib1g \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 65532 --user-group --home-dir /tmp --no-create-home flowseer \
    && python -m venv /opt/flowseer
ENV PATH=/opt/flowseer/bin:$PATH HOME=/tmp PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1
WORKDIR /tmp
ENTRYPOINT ["flowseer"]
CMD ["run"]

FROM base AS train
# LightGBM, which `flowseer compare` uses, links to OpenMP.
RUN apt-get update && apt-get install --yes --no-install-recommends libgomp1 && rm -rf /var/lib/apt/lists/*
RUN --mount=from=wheel,source=/wheel,target=/wheel \
    pip install --constraint /wheel/constraints.txt "$(echo /wheel/*.whl)[cpu,train]"
USER 65532:65532

# CUDA 13 and cuDNN 9 come as the wheels that ONNX Runtime asks for. The driver comes from the node.
FROM base AS cuda
RUN --mount=from=wheel,source=/wheel,target=/wheel \
    pip install --constraint /wheel/constraints.txt "$(echo /wheel/*.whl)[gpu]" 'onnxruntime-gpu[cuda,cudnn]' \
    && ls -d /opt/flowseer/lib/python*/site-packages/nvidia/*/lib >/etc/ld.so.conf.d/cuda.conf \
    && ldconfig
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 65532:65532

FROM base AS cpu
RUN --mount=from=wheel,source=/wheel,target=/wheel \
    pip install --constraint /wheel/constraints.txt "$(echo /wheel/*.whl)[cpu]"
USER 65532:65532
