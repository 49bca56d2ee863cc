# From the repository's root: docker build -f deploy/Dockerfile -t relay .
# It uses nothing that needs BuildKit.
FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
# The build has no .git, so the version names a commit only with --build-arg COMMIT=1a2b3c4.
ARG COMMIT
# relay dev needs /tmp. COPY keeps its mode only if it copies the directory above it.
RUN CGO_ENABLED=0 go build -trimpath -ldflags "-s -w -X main.commit=$COMMIT" -o /out/usr/bin/relay ./cmd/relay \
 && mkdir -m 1777 /out/tmp && mkdir /empty

# "make image" builds this stage alone, around a ready binary. If it copies more, add that to deploy/build-image.
FROM scratch
COPY --from=build /out/ /
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build --chown=65532:65532 /empty /data
USER 65532:65532
ENV PATH=/usr/bin RELAY_DATA_DIR=/data
WORKDIR /data
VOLUME /data
EXPOSE 7070 7071 7080 7081
# "relay status" finds either role on its default admin port, and takes RELAY_ADMIN_TOKEN from the container.
# The check passes while the link is down, because a restart would not fix the link.
HEALTHCHECK --interval=10s --timeout=5s --start-period=10s CMD ["relay", "status"]
ENTRYPOINT ["relay"]
CMD ["--help"]
