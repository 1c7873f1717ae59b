# Adds Railyard to an image, and turns it on. From the top of the source tree:
#   docker build -f packaging/Dockerfile --build-arg BASE_IMAGE=YOUR_IMAGE .
# The base image needs glibc 2.28 and a shell. Nothing else is installed in it, and its own libfabric,
# if new enough, is the one used. BUILD_IMAGE must be Debian 12 or later.
ARG BUILD_IMAGE=debian:12
ARG BASE_IMAGE=nvidia/cuda:13.0.1-runtime-ubuntu24.04

FROM ${BUILD_IMAGE} AS build
COPY --from=mambaorg/micromamba /bin/micromamba /usr/local/bin/micromamba
WORKDIR /src
COPY . /src
RUN scripts/release --arch "$(uname -m)" --kind tarball /packages && \
    tar -C /opt -xf /packages/railyard-*.tar.gz

FROM ${BASE_IMAGE}
COPY --from=build /opt/railyard /opt/railyard
ENV PATH=/opt/railyard/bin:${PATH}
ENV LD_LIBRARY_PATH=/opt/railyard/lib${LD_LIBRARY_PATH:+:${LD_LIBRARY_PATH}}
ENV NCCL_NET_PLUGIN=railyard
RUN railyard --version
