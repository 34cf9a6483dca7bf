#!/usr/bin/env bash
# Builds a wheel and a tarball into target/dist, for any Linux with glibc 2.28 or later, and tries both.
# Needs Rust, readelf, and Python with venv. Zig is the linker, because it can link against an older glibc.
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD
glibc=2.28
dist=$root/target/dist
tools=$root/target/release-tools
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

python3 -m venv "$tools"
"$tools/bin/pip" install -q maturin==1.17.3 ziglang==0.17.1
rm -rf "$dist"
PATH=$tools/bin:$PATH maturin build --release --zig --compatibility "manylinux_${glibc/./_}" --out "$dist"

# The tarball takes its binaries from the installed wheel, so that both hold the same bytes.
cd "$scratch"
python3 -m venv installed
installed/bin/pip install -q --no-index "$dist"/*.whl
name=offload-$(installed/bin/offload --version | cut -d' ' -f2)-$(uname -m)-linux
install -Dt "$name/bin" installed/bin/offload{,-info,-run}
install -Dm644 -t "$name/share/man/man1" "$root"/man/*.1
install -Dm644 -t "$name/share/doc/offload" "$root"/{README.md,CHANGELOG.md,LICENSE-*}
install -Dm644 -t "$name/share/zsh/site-functions" "$root/completions/_offload"
# Bash and fish load a completion file by the name of the command, and one file serves all three.
for program in offload{,-info,-run}; do
  install -Dm644 "$root/completions/offload.bash" "$name/share/bash-completion/completions/$program"
  install -Dm644 "$root/completions/offload.fish" "$name/share/fish/vendor_completions.d/$program.fish"
done
tar --owner=0 --group=0 --sort=name -czf "$dist/$name.tar.gz" "$name"

mkdir unpacked
tar -xzf "$dist/$name.tar.gz" -C unpacked --strip-components=1
for bin in installed/bin unpacked/bin; do
  newest=$(readelf --version-info "$bin"/offload* | grep -oP 'GLIBC_\K[0-9.]+' | sort -V | tail -1)
  if ! printf '%s\n' "$newest" "$glibc" | sort -VC; then
    echo "error: the binaries need glibc $newest, which is newer than $glibc" >&2
    exit 1
  fi
  "$bin/offload-run" "$root/examples/dynshared.hsaco" -d emu --dyn-shared 256 | grep -F 'changed): 42,'
  "$bin/offload-run" "$root/examples/dynshared.ptx" -d emu --dyn-shared 256 out:1xi32 --expect out=42
  "$bin/offload-info" -d emu:gfx90a --get warp_size | grep -x 64
done
cd "$dist"
sha256sum -- * | tee "$scratch/SHA256SUMS"
mv "$scratch/SHA256SUMS" .
