#!/usr/bin/env bash
# Uses the crates as a newcomer would: from their packages, and from the last commit through a git URL.
# Then runs the first release's README programs and examples on them.
set -euo pipefail
root=$(realpath "$(dirname "$0")/..")
cd "$root"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
release=1f58b04
readmes=$root
libraries=(hal kcache primitives blas dnn sparse)
version=$(cargo pkgid --package wavelane-hal | sed 's/.*[#@]//')
# These match the workspace's dependencies, so that all builds share them.
export CARGO_TARGET_DIR=$root/target CARGO_INCREMENTAL=0
export CARGO_PROFILE_DEV_OPT_LEVEL=0 CARGO_PROFILE_DEV_DEBUG=false
export WAVELANE_CACHE_DIR=$scratch/cache

code_in_readme() {
  sed -n '/^```[a-z]/,/^```$/{/^```/!p}' "$readmes/crates/$1/README.md"
}

# Each library gets a project with no other dependency. They are built together, to save time.
run_examples() {
  local folder=$scratch/$1 source=$2
  for library in "${libraries[@]}"; do
    mkdir -p "$folder/$library/src"
    code_in_readme "$library" >"$folder/$library/src/main.rs"
    cat >"$folder/$library/Cargo.toml" <<END
package = { name = "first-$library", edition = "2024" }
dependencies.wavelane-$library = $source
END
  done
  # This one asks of log and syn what the command line does, which can then reuse the libraries' builds.
  mkdir -p "$folder/features/src"
  touch "$folder/features/src/lib.rs"
  cat >"$folder/features/Cargo.toml" <<END
package = { name = "features", edition = "2024" }
dependencies = { clap_derive = "4", log = { version = "0.4", features = ["std"] } }
END
  echo "workspace = { resolver = '3', members = [$(printf "'%s', " "${libraries[@]}" features)] }" >"$folder/Cargo.toml"
  cp "$root/Cargo.lock" "$folder"
  (cd "$folder" && cargo build --quiet)
  for library in "${libraries[@]}"; do "$CARGO_TARGET_DIR/debug/first-$library"; done
}

install_and_run() {
  local folder=$scratch/$1
  cargo install --quiet --debug --locked --root "$folder" "${@:2}" \
    --features "$(echo wavelane-{kcache,blas,dnn,sparse}/default)"
  code_in_readme cli | grep -v demo | PATH=$folder/bin:$PATH bash -e
}

# Cargo would verify against copies that it unpacked and built before, since the version is the same.
rm -rf "${CARGO_HOME:-$HOME/.cargo}"/registry/{cache,src}/-*/wavelane-*-"$version"{,.crate}
for sources in $(grep -ls /registry/src/- target/debug/deps/wavelane_*.d); do
  rm -rf target/debug/.fingerprint/"$(basename "$sources" .d | tr _ -)"
done
cargo package --quiet --workspace --allow-dirty --locked --no-verify
cargo package --quiet --package 'wavelane-*' --allow-dirty --locked

mkdir -p "$scratch/packaged/.cargo" "$scratch/unpacked"
for crate in "${libraries[@]}" cli; do
  tar -xf "target/package/wavelane-$crate-$version.crate" -C "$scratch/unpacked" --touch
  echo "patch.crates-io.wavelane-$crate.path = '$scratch/unpacked/wavelane-$crate-$version'"
done | grep -v wavelane-cli >"$scratch/packaged/.cargo/config.toml"
run_examples packaged "'$version'"
install_and_run packaged --config "$scratch/packaged/.cargo/config.toml" \
  --path "$scratch/unpacked/wavelane-cli-$version"

git clone --quiet "$root" "$scratch/wavelane.git"
run_examples git "{ git = 'file://$scratch/wavelane.git' }"
# An install from git follows the workspace's profiles, and would build again what they optimise.
sed -n 's/^\([a-z0-9-]*\.opt-level\) = .*/profile.dev.package.\1 = 0/p' Cargo.toml >"$scratch/unoptimised.toml"
install_and_run git --config "$scratch/unoptimised.toml" --git "file://$scratch/wavelane.git" wavelane-cli

readmes=$scratch/wavelane.git
git -C "$readmes" checkout --quiet $release -- 'crates/*/README.md' 'crates/*/examples/*'
run_examples git "{ git = 'file://$scratch/wavelane.git' }"
code_in_readme cli | grep -v demo | PATH=$scratch/git/bin:$PATH bash -e
# Examples that are as they were have been built beside the tests.
if [ ! -x target/debug/examples/train ] || ! git -C "$readmes" diff --quiet HEAD -- 'crates/*/examples/*'; then
  (cd "$readmes" && CARGO_PROFILE_DEV_OPT_LEVEL=1 cargo build --quiet --workspace --examples --bin xtask)
fi
target/debug/examples/train >/dev/null
# Built in the usual place, the simulator would replace the one that tests may be loading.
CARGO_TARGET_DIR=$root/target/aside target/debug/xtask sim --arch gfx942 -- \
  target/debug/examples/own_kernel >/dev/null
echo "The packages, the git dependency and the first release's programs work."
