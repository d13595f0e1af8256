# From the repository's root:
#   docker build -f deploy/Dockerfile -t longtalk:cpu --build-arg TORCH_INDEX=URL .
#   docker build -f deploy/Dockerfile -t longtalk:cuda --build-arg TORCH=cuda .
# URL is the index of PyTorch's CPU builds, which its install page gives, or your mirror of it.
ARG TORCH=cpu

FROM python:3.11-slim AS base
ENV PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1
COPY requirements.txt /tmp/pins.txt

FROM base AS cpu
ARG TORCH_INDEX
RUN pip install "$(grep '^torch==' /tmp/pins.txt)" --index-url "${TORCH_INDEX:?names no index of CPU builds}"

# On Linux, torch's default build brings its own CUDA 13 libraries, which need NVIDIA driver 580 or later.
FROM base AS cuda
RUN pip install -c /tmp/pins.txt torch

FROM ${TORCH}
COPY pyproject.toml README.md LICENSE /src/
COPY protos /src/protos
COPY client /src/client
COPY actors /src/actors
# Unless ray_bootstrap_config.yaml is in HOME, Ray asks cloud metadata addresses where it runs.
RUN pip install -c /tmp/pins.txt "/src[server,postgres]" && rm -r /src \
    && useradd --uid 1000 --create-home longtalk \
    && echo {} > /home/longtalk/ray_bootstrap_config.yaml \
    && install -d -o longtalk /data /models
USER 1000
# With usage statistics off, `ray start` still reports that they are, unless it has no URL to report to.
ENV LONGTALK_DATA=/data HF_HOME=/models RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=nowhere
EXPOSE 8000 50051
CMD ["longtalk", "serve", "--host", "0.0.0.0"]
