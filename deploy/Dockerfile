# From the top of the repository: docker build -f deploy/Dockerfile -t tidings .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked -p tidings

FROM debian:bookworm-slim
# The certificates are for JWKS and moderation URLs; curl is for health checks.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 10001 tidings \
    && install -d -o tidings -m 700 /data
COPY --from=build /source/target/release/tidings /usr/local/bin/
USER 10001
# It starts only when given a certificate, or TIDINGS_TLS_ENDS_UPSTREAM=true.
ENV TIDINGS_DATA=/data TIDINGS_LISTEN=0.0.0.0:7700 TIDINGS_API_LISTEN=0.0.0.0:7701 TIDINGS_LOG_FORMAT=json
VOLUME /data
EXPOSE 7700 7700/udp 7701 7702
ENTRYPOINT ["tidings"]
CMD ["serve"]
