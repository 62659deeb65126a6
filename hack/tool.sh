#!/usr/bin/env bash
# Prints the path of a program that `make e2e` needs: the one on PATH, else one that it installs
# into target/ from conda-forge or Debian. Chromium needs system libraries, so .ci/run installs it.
set -euo pipefail

program=$1
command -v "$program" && exit

case $program in
  etcd | prometheus | promtool | valkey-server) package=$program ;;
  kube-apiserver | kube-controller-manager) package=kubernetes-server=1.34 ;;
  kubectl) package=kubernetes-client ;;
  helm) package=kubernetes-helm ;;
  chromium) echo "chromium is not on PATH; on Debian: apt-get install chromium" >&2 && exit 1 ;;
  *) echo "hack/tool.sh does not know $program" >&2 && exit 1 ;;
esac
tools="$(cd "$(dirname "$0")/.." && pwd)/target/tools"
folder="$tools/${package%=*}"

missing() {
  echo "$program is not on PATH, and installing it takes $1" >&2
  exit 1
}

mkdir -p "$tools"
exec 9>"$tools/lock"
flock 9 # tests ask at the same time
if [[ ! -x "$folder/bin/$program" ]]; then
  rm -rf "$folder"
  if [[ $program == promtool ]]; then
    # conda-forge's Prometheus comes without it.
    mkdir -p "$folder"
    (cd "$folder" && apt-get download -qq prometheus >&2) || missing "Debian's package lists"
    dpkg --extract "$folder"/*.deb "$folder"
    ln -s usr/bin "$folder/bin"
  else
    command -v micromamba >/dev/null || missing micromamba
    micromamba create -y -q -p "$folder" -c conda-forge "$package" >&2
  fi
fi
echo "$folder/bin/$program"
