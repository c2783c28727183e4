# shellcheck shell=bash
# How a release is built, for hack/dist and hack/bench. The Dockerfile builds in the same way.

# build_static CARGO_FLAG...
# Prints the path of the program that the flags name.
#
# glibc rather than musl, whose allocator has one lock for all threads. From 2.34 glibc has its
# hosts-file and DNS resolvers built in, so a static binary finds names in an empty root.
build_static() {
  local flags='-C target-feature=+crt-static'
  has_glibc 2.34 || die "this needs Linux with glibc 2.34 or later, or a static binary cannot resolve names"
  # Unpacked, the relocations are 1.6 MB that every start reads into memory.
  if has_glibc 2.36; then flags+=' -C link-arg=-Wl,-z,pack-relative-relocs'; fi
  # Naming a target keeps the flags from procedural macros, which cannot be static.
  RUSTFLAGS=$flags cargo build --release --locked --manifest-path "${hack:?}/../Cargo.toml" "$@" \
    --target host-tuple --message-format json-render-diagnostics |
    jq -r '.executable // empty'
}

has_glibc() {
  local found
  found=$(getconf GNU_LIBC_VERSION 2>/dev/null) &&
    printf '%s\n' "glibc $1" "$found" | sort --version-sort --check=quiet
}
