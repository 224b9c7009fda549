#!/usr/bin/env bash
# intel_gpu.sh FOLDER
#
# Unpacks Intel's current GPU compiler and Level Zero driver into FOLDER, from Debian sid. Nothing
# is installed. The packages need sid's C library, so FOLDER/run starts a program with that.
set -euo pipefail
folder=$1
packages=(intel-ocloc libigc2 libze-intel-gpu1 libze1)
headers=(libdrm-dev)

fail() {
  echo "Intel's GPU compiler and driver could not be had from Debian sid: $1." >&2
  exit 1
}

command -v apt-get > /dev/null || fail "this system has no apt-get"
codename=$(. /etc/os-release && [ "$ID" = debian ] && echo "${VERSION_CODENAME:-sid}") || true
mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --no-release-info --format '$(REPO_URI)' \
  "Release: $codename" 'Component: main' | sed -n 1p)}
[ -n "$mirror" ] || fail "this system is not Debian. Set DEBIAN_MIRROR, and install debian-archive-keyring"

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$scratch"/{lists,cache/archives}/partial
touch "$scratch/status"
echo "deb [arch=amd64 signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror sid main" \
  > "$scratch/sources.list"
apt() {
  apt-get -qq -o Dir::Etc::sourcelist="$scratch/sources.list" -o Dir::Etc::sourceparts=- \
    -o Dir::State::lists="$scratch/lists" -o Dir::State::status="$scratch/status" \
    -o Dir::Cache="$scratch/cache" -o Acquire::Languages=none -o APT::Sandbox::User="$(id -un)" "$@"
}
apt update --error-on=any || fail "$mirror gave no list that debian-archive-keyring can verify"
apt install --download-only --no-install-recommends "${packages[@]}" || fail "see apt's message"
(cd "$scratch/cache/archives" && apt download "${headers[@]}") || fail "see apt's message"

rm -rf "$folder"
mkdir -p "$folder"
for package in "$scratch"/cache/archives/*.deb; do dpkg-deb -x "$package" "$folder"; done
ln -s usr/lib/x86_64-linux-gnu "$folder/libraries"
ln -sr "$folder"/usr/bin/ocloc* "$folder/ocloc"
cat > "$folder/run" << 'END'
#!/bin/sh
libraries=${0%/*}/libraries
exec "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" "$@"
END
chmod +x "$folder/run"
for name in "${packages[@]}"; do
  dpkg-deb --show --showformat '${Package} ${Version}\n' "$scratch/cache/archives/$name"_*.deb
done > "$scratch/versions"
mv "$scratch/versions" "$folder"
