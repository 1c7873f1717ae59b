# Adds Railyard to an image. From the top of the source tree:
#   docker build -f packaging/Dockerfile --build-arg BASE_IMAGE=YOUR_IMAGE .
# Both images must use apt and have libfabric 1.17 or later (Ubuntu 24.04, Debian 12), and the
# base image's C library must be no older than the build image's.
ARG BUILD_IMAGE=nvidia/cuda:13.0.1-devel-ubuntu24.04
ARG BASE_IMAGE=nvidia/cuda:13.0.1-runtime-ubuntu24.04

FROM ${BUILD_IMAGE} AS build
RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        autoconf automake gcc help2man libc6-dev libfabric-dev libhwloc-dev libjansson-dev \
        libmicrohttpd-dev libtool libxml2-dev make pkg-config
WORKDIR /src
COPY . /src
RUN autoreconf -i && ./configure && make -j"$(nproc)" tarball && \
    tar -C /opt -xf railyard-*-linux-*.tar.gz

FROM ${BASE_IMAGE}
# A libfabric that the image already has, such as a vendor's, stays the only one.
RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        libhwloc15 libjansson4 libmicrohttpd12 libxml2 \
        $(ldconfig -p | grep -q libfabric.so.1 || echo libfabric1) && \
    rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/railyard /opt/railyard
ENV PATH=/opt/railyard/bin:${PATH}
ENV LD_LIBRARY_PATH=/opt/railyard/lib${LD_LIBRARY_PATH:+:${LD_LIBRARY_PATH}}
ENV NCCL_NET_PLUGIN=railyard
RUN railyard settings >/dev/null
