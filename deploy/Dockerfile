# From the top of the checkout:
#   docker build -f deploy/Dockerfile --target cpu -t scalek:cpu .
#   docker build -f deploy/Dockerfile --target cuda -t scalek:cuda .
FROM python:3.13-slim AS base
# The wheels of rasterio, for GeoTIFF, link to the system's libexpat.
RUN apt-get update && apt-get install -y --no-install-recommends libexpat1 && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 1000 --create-home scalek
# Kernels compile on first use, for the processor that they find. Any user may write the caches.
ENV NUMBA_CACHE_DIR=/tmp/numba CUPY_CACHE_DIR=/tmp/cupy TRITON_CACHE_DIR=/tmp/triton \
    MPLCONFIGDIR=/tmp/matplotlib PIP_NO_CACHE_DIR=1
COPY . /src
WORKDIR /home/scalek

# The CUDA libraries come as wheels, and the driver from the host's NVIDIA container runtime.
FROM base AS cuda
RUN pip install "/src[distributed,formats,cuda12]" "cupy-cuda12x[ctk]" dask-cuda
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000
CMD ["scalek", "info"]

FROM base AS cpu
RUN pip install "/src[distributed,formats]"
USER 1000
CMD ["scalek", "info"]
