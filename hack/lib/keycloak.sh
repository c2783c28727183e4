# shellcheck shell=bash
# Installs Keycloak for the tests. What makes its first start slow is done here, once: the build of
# the server, and the creation of its database.

keycloak_sha256=77657f30b7e90d70f727712ce1c967f430fd6a5e9f458d32d8c6df0635345f47
# A short life does not repay the optimising compiler or a parallel collector.
keycloak_jvm='-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xms512m -Xmx1g -XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote'

# install_keycloak VERSION DIR leaves a launcher at DIR/bin/keycloak.
install_keycloak() {
  local version=$1 dir=$2 archive=$2/keycloak-quarkus-dist-$1.tar.gz got
  local packages=(openjdk=25.0.2)
  has mvn || packages+=(maven=3.9.16)
  install_conda "$dir" "${packages[@]}" || die "Keycloak needs micromamba, mamba or conda, for a JDK"
  (
    cd "$dir" || exit
    # The machine's own Maven comes first, because it knows the machine's mirrors and CAs.
    local mvn=(mvn)
    has mvn || mvn=(env "JAVA_HOME=$dir/lib/jvm" bin/mvn)
    quietly "${mvn[@]}" --batch-mode "-Dmaven.repo.local=$dir/maven" \
      org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy \
      "-Dartifact=org.keycloak:keycloak-quarkus-dist:$version:tar.gz" "-DoutputDirectory=$dir"
    got=$(sha256 <"$archive")
    [[ $got == "$keycloak_sha256" ]] || die "Keycloak $version has SHA-256 $got, but $keycloak_sha256 is pinned"
    tar -xzf "$archive"
    rm -rf "$archive" "$dir/maven"

    local home=$dir/keycloak-$version
    export JAVA_HOME=$dir/lib/jvm JAVA_OPTS=$keycloak_jvm
    quietly "$home/bin/kc.sh" build --db=dev-file --features=client-secret-rotation
    SECRET='admin' quietly "$home/bin/kc.sh" bootstrap-admin service --optimized --client-id=admin --client-secret:env=SECRET
    keycloak_launcher "$home" >bin/keycloak
    chmod +x bin/keycloak
  ) || exit
}

# keycloak_launcher HOME prints a script that becomes the JVM, so that killing it ends Keycloak.
# kc.sh would leave the JVM running.
keycloak_launcher() {
  cat <<LAUNCHER
#!/usr/bin/env bash
# Usage: keycloak DIR [OPTION...] starts Keycloak on loopback, with a new database in DIR.
# The client admin of the realm master, whose secret is admin, may do everything.
set -e
home=$(printf %q "$1")
mkdir -p "\$1"
cp "\$home/data/h2/keycloakdb.mv.db" "\$1"
exec "\$home/../lib/jvm/bin/java" $keycloak_jvm \\
  --add-opens=java.base/java.{lang,security,util,util.concurrent}=ALL-UNNAMED --enable-native-access=ALL-UNNAMED \\
  -Djava.util.concurrent.ForkJoinPool.common.threadFactory=io.quarkus.bootstrap.forkjoin.QuarkusForkJoinWorkerThreadFactory \\
  -Djava.util.logging.manager=org.jboss.logmanager.LogManager -Duser.language=en \\
  "-Djava.io.tmpdir=\$1" "-Dkc.home.dir=\$home" "-Djboss.server.config.dir=\$home/conf" \\
  -cp "\$home/lib/quarkus-run.jar" io.quarkus.bootstrap.runner.QuarkusEntryPoint \\
  start --optimized --cache=local --http-host=127.0.0.1 --http-management-host=127.0.0.1 \\
  "--db-url=jdbc:h2:file:\$1/keycloakdb;NON_KEYWORDS=VALUE" "\${@:2}"
LAUNCHER
}
