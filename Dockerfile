# docker build --build-arg TRITON_TAG=26.10 -t stencil .
ARG TRITON_TAG=26.10
FROM nvcr.io/nvidia/tritonserver:${TRITON_TAG}-vllm-python-py3

COPY pyproject.toml README.md /opt/stencil/
COPY src /opt/stencil/src
COPY docker/install.sh /opt/stencil/docker/
RUN /opt/stencil/docker/install.sh /opt/tritonserver/backends
