FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -ldflags="-s -w" -o /out/hopguard ./cmd/hopguard \
 && install -d -m 0700 /out/state/hopguard

FROM gcr.io/distroless/static-debian12:nonroot
COPY --from=build /out/hopguard /usr/bin/hopguard
COPY --from=build --chown=65532:65532 /out/state /var/lib
# Commands find hopguard.yaml here. It should say `data: /var/lib/hopguard`.
WORKDIR /etc/hopguard
USER 65532:65532
VOLUME /var/lib/hopguard
EXPOSE 8700 8701
ENTRYPOINT ["hopguard"]
CMD ["serve"]
