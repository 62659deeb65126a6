# From the repository's root: docker build -f hack/Dockerfile -t podpick:0.1.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
COPY config config
COPY docs/examples docs/examples
COPY src src
ARG PODPICK_COMMIT=""
RUN cargo build --release --locked --bin podpick

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/target/release/podpick /usr/local/bin/podpick
USER 65532:65532
EXPOSE 9002 9003 9090
ENTRYPOINT ["/usr/local/bin/podpick"]
