# From the repository's root: docker build -f deploy/Dockerfile -t relay .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -ldflags "-s -w -X main.version=$VERSION" -o /out/relay ./cmd/relay \
 && mkdir /out/data

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/relay /usr/bin/relay
COPY --from=build --chown=65532:65532 /out/data /data
USER 65532:65532
ENV PATH=/usr/bin RELAY_DATA_DIR=/data
WORKDIR /data
VOLUME /data
EXPOSE 7070 7071 7080 7081
# Status finds either role on its default admin port, and takes RELAY_ADMIN_TOKEN from the container.
# It passes while the link is down, as it should: a restart would not mend the link.
HEALTHCHECK --interval=10s --timeout=5s --start-period=10s CMD ["relay", "status"]
ENTRYPOINT ["relay"]
CMD ["--help"]
