# The image of both jobs. Build it from the repository's root:
#
#   docker build -f examples/kubernetes/Dockerfile -t example.com/kolo-examples .

FROM golang:1.26 AS build
WORKDIR /src
COPY . .
RUN CGO_ENABLED=0 go install -buildvcs=false ./cmd/kolo ./examples/digits ./examples/elastic

# kolo and digits load glibc even without cgo, and elastic.yaml needs a shell.
FROM debian:stable-slim
COPY --from=build /go/bin/ /usr/local/bin/
USER 65532:65532
