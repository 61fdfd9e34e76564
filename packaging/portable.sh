#!/usr/bin/env bash
# portable.sh ARCHITECTURE PROFILE [TARGET…]: builds both programs, or Cargo's other targets, for x86_64 or aarch64 and
# glibc 2.28. Zig is the C compiler and the linker, since it can link against an older C library than this machine's.
set -euo pipefail
cd "$(dirname "$0")/.."
target=$1-unknown-linux-gnu profile=$2 tools=$PWD/target/portable

if [ ! -x "$tools/zig/bin/cargo-zigbuild" ]; then
  PATH=/usr/bin:/bin python3 -m venv "$tools/zig"
  "$tools/zig/bin/pip" install --quiet ziglang==0.14.1 cargo-zigbuild==0.24.1 auditwheel
fi
export PATH=$tools/zig/bin:$PATH

# Without `rustup target add`, the standard library is built from conda-forge's copy of its source.
standard_library=()
if [ ! -d "$(rustc --print target-libdir --target "$target")" ]; then
  version=$(rustc --version | cut -d' ' -f2)
  [ -d "$tools/$version" ] ||
    micromamba create --quiet --yes --no-deps --prefix "$tools/$version" --channel conda-forge "rust-src=$version"
  export RUSTC_BOOTSTRAP=1 __CARGO_TESTS_ONLY_SRC_ROOT=$tools/$version/lib/rustlib/src/rust/library
  standard_library=("-Zbuild-std=std,panic_abort,panic_unwind")
fi

[ $# -gt 2 ] || set -- "$@" -p touba -p touba-sandbox
cargo zigbuild "${standard_library[@]}" --target "$target.2.28" --profile "$profile" --locked "${@:3}"
