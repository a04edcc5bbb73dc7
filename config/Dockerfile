# From the top of the checkout: docker build -f config/Dockerfile -t klamm .
FROM debian:trixie-slim AS build
COPY . /src
RUN /src/scripts/package /dist && /src/scripts/image-root /dist/*.tar.gz /image

FROM scratch
COPY --from=build /image/ /
# The user id and the directories are those of Apache Kafka's image, so that its volumes carry over.
# The group is root, for platforms that choose a user id of their own.
RUN mkdir -p /var/lib/kafka/data /var/lib/klamm /bitnami/kafka/data /etc/kafka/secrets /tmp /var/tmp \
    && chown -R 1000:0 /var/lib/kafka /var/lib/klamm /bitnami /etc/kafka/secrets \
    && chmod -R g+w /var/lib/kafka /var/lib/klamm /bitnami \
    && chmod 1777 /tmp /var/tmp
ENV PATH=/bin:/opt/kafka/bin
USER 1000:1000
VOLUME /var/lib/kafka/data
EXPOSE 9092 9404
CMD ["/etc/kafka/docker/run"]
