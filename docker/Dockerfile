# One target for each cluster: tcp, host-rdma and soft-roce. The context is the repository.
ARG BASE=debian:12-slim
ARG BUILDER=rust:1.95-slim-bookworm

FROM $BUILDER AS build
# A folder of the context that packaging/prefix has filled. Without one, the source is built.
ARG PREBUILT=
WORKDIR /source
COPY . .
RUN if [ -n "$PREBUILT" ]; then mv "$PREBUILT" /opt/farwin; \
    else cargo build --release --locked && packaging/prefix target/release /opt/farwin; fi

FROM $BASE AS system
ENV PATH=/opt/farwin/bin:/opt/farwin/examples/bin:/opt/farwin/docker:$PATH
RUN useradd --create-home --uid 7471 farwin && install -d -o farwin -m 700 /token

FROM system AS tcp
COPY --from=build /opt/farwin /opt/farwin
COPY docker/coordinator docker/node /opt/farwin/docker/
USER farwin

FROM system AS verbs
RUN apt-get update && apt-get install -y --no-install-recommends ibverbs-providers \
    && rm -r /var/lib/apt/lists/*

FROM verbs AS host-rdma
COPY --from=tcp /opt/farwin /opt/farwin
USER farwin

FROM verbs AS soft-roce
ENV RXE_KERNEL=/opt/kernel
COPY rig /opt/rig
RUN apt-get update \
    && apt-get install -y --no-install-recommends busybox-static cpio iproute2 kmod qemu-system-x86 xz-utils \
    && /opt/rig/get-kernel $RXE_KERNEL && rm -r /var/lib/apt/lists/*
COPY --from=tcp /opt/farwin /opt/farwin
USER farwin
