# The image that the Helm chart runs. From the top of the source:
#
#   docker build --file deploy/Dockerfile --tag example.com/stint:0.1.0 .
#
# Both base images must be of the same Debian release.
ARG RUST_IMAGE=rust:1-bookworm
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${RUST_IMAGE} AS package
# A sparse index that stands in for Cargo's default, such as https://example.com/index/
ARG CARGO_MIRROR=
WORKDIR /source
COPY . .
RUN if [ -n "$CARGO_MIRROR" ]; then \
        mkdir -p /.cargo && \
        printf '[source.crates-io]\nreplace-with = "mirror"\n[source.mirror]\nregistry = "sparse+%s"\n' \
            "$CARGO_MIRROR" >/.cargo/config.toml; \
    fi && \
    make dist

FROM ${BASE_IMAGE} AS installed
# Such as http://example.com/debian. Hosts also build their default image from it, so it stays in the image.
ARG DEBIAN_MIRROR=
RUN if [ -n "$DEBIAN_MIRROR" ]; then \
        . /etc/os-release && rm -f /etc/apt/sources.list.d/* && \
        echo "deb $DEBIAN_MIRROR $VERSION_CODENAME main" >/etc/apt/sources.list; \
    fi
# The libraries are CRIU's. apt's lists stay, because Stint finds its mirror through them.
RUN --mount=from=package,source=/source/target/dist,target=/mnt \
    apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        /mnt/stint_*.deb iproute2 libnet1 libnl-3-200 libprotobuf-c1 && apt-get clean

# Building CRIU needs a compiler, which stays in this stage.
FROM installed AS helpers
RUN export STINT_CACHE_DIR=/usr/lib/stint && /usr/share/stint/scripts/criu.sh && /usr/share/stint/scripts/runsc.sh

FROM installed
# "true" adds QEMU and a guest kernel, on x86-64.
ARG MICROVM=false
RUN if [ "$MICROVM" = true ]; then STINT_CACHE_DIR=/usr/lib/stint /usr/share/stint/scripts/microvm.sh && apt-get clean; fi
COPY --from=helpers /usr/lib/stint /usr/lib/stint
COPY deploy/entrypoint.sh /usr/local/bin/stint-entrypoint
ENV STINT_LISTEN=0.0.0.0:7420
EXPOSE 7420 7421
ENTRYPOINT ["stint-entrypoint"]
