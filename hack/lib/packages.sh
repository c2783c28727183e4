# shellcheck shell=bash
# The names that hack/dist gives and hack/try-dist expects. Run these in the checkout.

crate_version() {
  cargo metadata --no-deps --format-version 1 | jq -r '.packages[] | select(.name == "hostmark").version'
}

# archive_name VERSION
archive_name() { echo "hostmark-$1-linux-$(uname -m)"; }
