# shellcheck shell=bash
# Downloads a program from its project's own releases, for machines without conda.

# install_release NAME VERSION DIR leaves the program at DIR/bin/NAME.
install_release() {
  local name=$1 version=$2 dir=$3 os arch url archive
  os=$(uname -s | tr '[:upper:]' '[:lower:]')
  arch=$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
  mkdir -p "$dir/bin"

  case $os/$name in
    linux/kube-* | */kubectl)
      url=https://dl.k8s.io/release/v$version/bin/$os/$arch/$name
      download_verified "$url" "$url.sha256" "$dir/bin/$name"
      ;;
    linux/etcd)
      url=https://github.com/etcd-io/etcd/releases/download/v$version
      archive=etcd-v$version-$os-$arch
      download_verified "$url/$archive.tar.gz" "$url/SHA256SUMS" "$dir/archive"
      tar -xzOf "$dir/archive" "$archive/etcd" >"$dir/bin/$name"
      ;;
    */helm)
      url=https://get.helm.sh/helm-v$version-$os-$arch.tar.gz
      download_verified "$url" "$url.sha256sum" "$dir/archive"
      tar -xzOf "$dir/archive" "$os-$arch/helm" >"$dir/bin/$name"
      ;;
    */promtool)
      url=https://github.com/prometheus/prometheus/releases/download/v$version
      archive=prometheus-$version.$os-$arch
      download_verified "$url/$archive.tar.gz" "$url/sha256sums.txt" "$dir/archive"
      tar -xzOf "$dir/archive" "$archive/promtool" >"$dir/bin/$name"
      ;;
    *)
      die "no checksummed release of $name is known for $os:" \
        "install micromamba, or put $name in the directory that KUBEBUILDER_ASSETS names"
      ;;
  esac
  rm -f "$dir/archive"
  chmod +x "$dir/bin/$name"
}

# download_verified URL CHECKSUM_URL FILE. The checksum is a bare digest, or lines of "digest file".
download_verified() {
  local url=$1 sums=$2 file=$3 want got
  want=$(download "$sums" | awk -v file="${url##*/}" 'NF == 1 || $2 == file { print $1 }') ||
    die "cannot download $sums"
  [[ $want ]] || die "$sums has no checksum for ${url##*/}"
  download "$url" >"$file" || die "cannot download $url"
  got=$(sha256 <"$file")
  [[ $got == "$want" ]] || die "$url has SHA-256 $got, but $sums says $want"
}

download() { curl --fail --silent --show-error --location --connect-timeout 20 --speed-time 60 "$1"; }

sha256() {
  if has sha256sum; then sha256sum; else shasum -a 256; fi | cut -d' ' -f1
}
