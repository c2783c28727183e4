# shellcheck shell=bash
# How a release is built, for hack/build and hack/bench.

# build_release NAME CARGO_FLAG...
# Prints the path of the contender NAME, built with a profile of its work on the recorded reviews.
#
# Little of a review's code is still in the CPU's caches when the next review comes, so it pays to
# have that code close together.
build_release() {
  local name=$1 profdata instrumented profile
  shift
  need curl h2load jq openssl perl
  profdata=$(rustc --print target-libdir)/../bin/llvm-profdata
  [[ -x $profdata ]] || rustup component add llvm-tools >&2 || die "this needs Rust's llvm-tools"

  instrumented=$(build_static profile-generate "$@") || exit
  # A new profile makes cargo build every crate again, so one is kept while its inputs are the same.
  profile=$instrumented-$(cat "$instrumented" "${hack:?}"/../tests/{bench/config.yaml,fixtures/*.json} |
    sha256sum | cut -c1-12).profdata
  [[ -f $profile ]] || (train "$name" "$instrumented" "$profdata" "$profile") >&2 || exit
  build_static "profile-use=$profile" "$@"
}

# train NAME PROGRAM LLVM_PROFDATA PROFILE sends 8 MB of each review over HTTP/1.1, and again over HTTP/2.
train() {
  local review http1 count pid
  local "$1=$2"
  open_sandbox
  make_bench_keys
  export LLVM_PROFILE_FILE=${work:?}/%p.profraw
  "start_$1" "${hack:?}/../tests/bench/config.yaml"
  for review in "$hack"/../tests/fixtures/*.json; do
    count=$((8000000 / $(wc -c <"$review")))
    for http1 in --h1 ''; do
      h2load ${http1:+"$http1"} --clients 8 --requests "$count" --data "$review" \
        --header 'content-type: application/json' "${url[$1]:?}" >"$work/report"
      grep -q "status codes: $count 2xx" "$work/report" || die_with_log "$1" "$1 did not answer $review"
    done
  done
  # The program writes its profile as it exits, so it must not be killed outright.
  pid=$(<"$work/$1.pid")
  { kill "$pid" && wait "$pid"; } || die_with_log "$1" "$1 did not end cleanly"
  "$3" merge --output "$4" "$work"/*.profraw
}

# build_static CODEGEN_OPTION CARGO_FLAG...
# Prints the path of the program that the flags name.
#
# glibc rather than musl, whose allocator has one lock for all threads. From 2.34 glibc has its
# hosts-file and DNS resolvers built in, so a static binary finds names in an empty root.
build_static() {
  local flags=(-C target-feature=+crt-static)
  has_glibc 2.34 || die "this needs Linux with glibc 2.34 or later, or a static binary cannot resolve names"
  # Unpacked, the relocations are 1.6 MB that every start reads into memory.
  if has_glibc 2.36; then flags+=(-C 'link-arg=-Wl,-z,pack-relative-relocs'); fi
  flags+=(-C "$1")
  # Naming a target keeps the flags from procedural macros, which cannot be static. Encoded flags
  # may hold a path with spaces.
  CARGO_ENCODED_RUSTFLAGS=$(IFS=$'\x1f' && echo "${flags[*]}") \
    cargo build --release --locked --manifest-path "$hack/../Cargo.toml" "${@:2}" \
    --target host-tuple --message-format json-render-diagnostics |
    jq -r '.executable // empty'
}

has_glibc() {
  local found
  found=$(getconf GNU_LIBC_VERSION 2>/dev/null) &&
    printf '%s\n' "glibc $1" "$found" | sort --version-sort --check=quiet
}
