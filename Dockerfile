# docker build --tag registry.example.com/hostmark:0.1.0 .
FROM docker.io/library/rust:1.95-bookworm AS build
RUN apt-get update && apt-get install --yes --no-install-recommends jq nghttp2-client
WORKDIR /src
COPY . .
RUN binary=$(hack/build) && cp "$binary" /hostmark
RUN hack/notices /notices && cp /usr/share/doc/ca-certificates/copyright /notices/ca-certificates.txt

FROM scratch
# For calls to GitLab and Keycloak, unless a provider names its own caFile.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /src/LICENSE /LICENSE
COPY --from=build /notices /notices
COPY --from=build /hostmark /usr/local/bin/hostmark
# The chart's runAsUser and runAsGroup.
USER 65532:65532
EXPOSE 8080 9443
ENTRYPOINT ["/usr/local/bin/hostmark"]
