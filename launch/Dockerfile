# From the top of the checkout:
#
#   docker build -f launch/Dockerfile -t detection-harness:0.1.0 .
#   docker run --gpus all -v "$PWD:/data" detection-harness:0.1.0 train --pipeline pipeline.config
#
# The gpu extra brings the CUDA libraries, so the host needs only its driver.
# For another pair than the locked one, add: --build-arg PYTHON=3.13 --build-arg TENSORFLOW=2.22
ARG PYTHON=3.12
FROM python:${PYTHON}-slim
ARG TENSORFLOW

WORKDIR /src
COPY pyproject.toml requirements.lock README.md ./
COPY launch/build_hook.py launch/install.py launch/
COPY harness harness
RUN if [ -n "$TENSORFLOW" ]; then \
      pip install --no-cache-dir "tensorflow[and-cuda]==$TENSORFLOW.*" \
      && PIP_NO_CACHE_DIR=1 python launch/install.py gcs; \
    else \
      pip install --no-cache-dir --constraint requirements.lock ".[gpu,gcs]"; \
    fi \
    && useradd --create-home --uid 1000 trainer

ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000
WORKDIR /data
ENTRYPOINT ["harness"]
CMD ["--help"]
