#!/usr/bin/env bash
# Fuzzes the readers and the emulator's PTX with cargo-fuzz, on stable Rust.
#
#   fuzz/run.sh [SECONDS [TARGET...]]     600 seconds for each of text, images, containers and kernels
#
# The fuzz package is assembled under target/fuzz: a second package with binaries in the repository
# would break `cargo install --git`. The corpus stays there, and so do any failing inputs.
set -euo pipefail
root=$(realpath "$(dirname "$0")/..")
seconds=${1:-600}
readers=(text images containers)
chosen=("${@:2}")
((${#chosen[@]})) || chosen=("${readers[@]}" kernels)
package=$root/target/fuzz
fixtures=$root/tests/fixtures
needed='anyhow|cpp_demangle|encoding_rs|foldhash|gimli|half|libc|lz4_flex|mem|miniz_oxide|object'
needed+='|rustc-demangle|serde|strsim|twox-hash|zstd'

mkdir -p "$package"
cd "$package"
cp -n "$root/Cargo.lock" .
cat >Cargo.toml <<EOF
[package]
name = "offload-fuzz"
edition = "2024"
metadata.cargo-fuzz = true

[workspace]

[lib]
name = "readers"
path = "lib.rs"

[profile.release]
opt-level = 1

[dependencies]
libfuzzer-sys = "0.4"
whole = { package = "offload", path = "$root", features = ["internals"], optional = true }
$(grep -E "^($needed)\w* =" "$root/Cargo.toml")
EOF
# Their targets build only the readers: instrumenting the emulator too takes minutes.
for module in error.rs text.rs vectors/mod.rs image/mod.rs arch/mod.rs; do
  printf '#[path = "%s"]\npub mod %s;\n' "$root/src/$module" "${module%%[./]*}"
done >lib.rs
printf '#[path = "%s"]\npub mod parsers;\nuse error::fail;\n' "$root/fuzz/parsers.rs" >>lib.rs
for target in "${readers[@]}"; do
  printf '\n[[bin]]\nname = "%s"\npath = "%s.rs"\n' "$target" "$target" >>Cargo.toml
  cat >"$target.rs" <<EOF
#![no_main]
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| readers::parsers::$target(bytes));
EOF
  mkdir -p "corpus/$target"
done
printf '\n[[bin]]\nname = "kernels"\npath = "kernels.rs"\nrequired-features = ["whole"]\n' >>Cargo.toml
cat >kernels.rs <<EOF
#![no_main]
use whole::internals;
#[path = "$root/fuzz/kernels.rs"]
mod kernels;
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    kernels::run(bytes);
});
EOF
mkdir -p corpus/kernels

seed() {
  (cd "$fixtures" && find . -regextype egrep -regex ".*\.($2)" -size -32k \
    -exec cp --parents -t "$package/corpus/$1" {} +)
}
seed images 'hsaco|cubin'
seed text 'ptx|json'
seed kernels ptx
seed containers 'fatbin|bundle|offload|o|so|a|dll|host'
grep -oh '_Z[A-Za-z0-9_]*' "$fixtures/formats/kernels-sm_80.ptx" | sort -u | while read -r name; do
  printf %s "$name" >"corpus/text/$name"
done

# The readers are safe Rust, so overflow checks and assertions find more than a sanitizer would.
for target in "${chosen[@]}"; do
  features=()
  [[ $target != kernels ]] || features=(--features whole)
  cargo fuzz run --fuzz-dir . --sanitizer none --codegen-units 16 "${features[@]}" "$target" -- \
    -max_total_time="$seconds" -max_len=32768 -timeout=60 -rss_limit_mb=512 -print_final_stats=1
done
