# From the top of the checkout: docker build -f config/Dockerfile -t klamm .
FROM debian:trixie-slim AS build
COPY . /src
RUN /src/scripts/package

FROM debian:trixie-slim
# The id is fixed, so that a volume keeps its owner from one image to the next.
RUN --mount=from=build,source=/src/dist,target=/dist \
    useradd --uid 1000 --user-group --home-dir /var/lib/klamm klamm \
    && apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libsasl2-modules-gssapi-mit \
        /dist/klamm_*.deb \
    && rm -rf /var/lib/apt/lists/* \
    && chmod 0755 /etc/klamm \
    && install -d -o klamm -g klamm /var/lib/klamm
COPY config/package/container.properties /etc/klamm/server.properties
USER 1000:1000
VOLUME /var/lib/klamm
EXPOSE 9092 9404
ENTRYPOINT ["klamm"]
CMD ["/etc/klamm/server.properties"]
