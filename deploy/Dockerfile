# From the top of the tree:
#   docker buildx build --platform linux/amd64,linux/arm64 -f deploy/Dockerfile -t REGISTRY/ttft:0.1.0 --push .
FROM debian:12-slim AS build
WORKDIR /src
COPY Makefile README.md LICENSE ./
COPY scripts scripts
RUN apt-get -qq update && apt-get -qq install -y --no-install-recommends make && \
	scripts/setup.sh install package && scripts/install-cupti.sh
COPY bpf bpf
COPY cupti cupti
COPY user user
COPY deploy deploy
COPY docs docs
COPY packaging packaging
RUN make deb && mv build/ttft_*.deb /ttft.deb

FROM debian:12-slim
COPY --from=build /ttft.deb /tmp/
RUN apt-get -qq update && apt-get -qq install -y --no-install-recommends /tmp/ttft.deb \
	ca-certificates libcurl4 libdw1 libmicrohttpd12 && rm -rf /tmp/ttft.deb /var/lib/apt/lists/*
ENTRYPOINT ["ttft"]
