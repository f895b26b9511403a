# From the top of the checkout:
#
#   docker build -f launch/Dockerfile -t detection-harness:0.1.0 .
#   docker run --gpus all --shm-size=1g --user "$(id -u):$(id -g)" -v "$PWD:/data" \
#     detection-harness:0.1.0 train --pipeline pipeline.config
#
# --user lets it write to your folder, and --shm-size gives NCCL the shared memory that it needs.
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
      pip install --no-cache-dir "tensorflow==$TENSORFLOW.*" \
      && PIP_NO_CACHE_DIR=1 python launch/install.py gcs gpu; \
    else \
      pip install --no-cache-dir --constraint requirements.lock ".[gpu,gcs]"; \
    fi \
    && useradd --create-home --uid 1000 trainer \
    && chmod 1777 /home/trainer

# Any --user gets this home, for the cache.
ENV HOME=/home/trainer NVIDIA_DRIVER_CAPABILITIES=compute,utility
# GKE mounts the driver here, and leaves it to the image to find it.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 PATH=$PATH:/usr/local/nvidia/bin
USER 1000
WORKDIR /data
ENTRYPOINT ["harness"]
CMD ["--help"]
