# From the top of the tree: docker build -f deploy/Dockerfile -t REGISTRY/ttft:0.1.0 .
FROM debian:12-slim AS build
WORKDIR /src
COPY Makefile ./
COPY scripts scripts
RUN apt-get -qq update && apt-get -qq install -y --no-install-recommends make && scripts/setup.sh install
COPY bpf bpf
COPY cupti cupti
COPY user user
RUN make -j"$(nproc)"

FROM debian:12-slim
RUN apt-get -qq update && apt-get -qq install -y --no-install-recommends \
	ca-certificates libbpf1 libcurl4 libelf1 libjson-c5 libmicrohttpd12 libmpack0 libnghttp2-14 zlib1g && \
	rm -rf /var/lib/apt/lists/*
COPY --from=build /src/build/ttft /usr/local/bin/ttft
ENTRYPOINT ["ttft"]
