#!/bin/bash
# Builds one archive with the control plane's images for kubeadm. Each holds the stand-in from e2e/controlplane.
#   images.sh FILE PROGRAM
set -euo pipefail
tree=$(mktemp -d)
trap 'rm -r "$tree"' EXIT
components=(kube-apiserver kube-controller-manager kube-scheduler)
install -D "$2" "$tree/layer/bin/etcd"
for name in "${components[@]}"; do ln -s etcd "$tree/layer/bin/$name"; done
tar -C "$tree/layer" -cf "$tree/layer.tar" bin
layer=$(sha256sum <"$tree/layer.tar" | cut -c-64)
image() { # VERSION TAG...
  printf '{"architecture":"amd64","os":"linux","config":{"Env":["PATH=/bin","VERSION=%s"]},"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' "$1" "$layer" >"$tree/$1.json"
  printf '{"Config":"%s.json","Layers":["layer.tar"],"RepoTags":[%s]}' "$1" "$(printf '"localhost/%s",' "${@:2}" | sed 's/,$//')"
}
images=$(image etcd etcd:3.4.16)
for version in 1.31.4 1.32.3 1.33.4 1.34.3; do images+=,$(image $version "${components[@]/%/:v$version}"); done
echo "[$images]" >"$tree/manifest.json"
(cd "$tree" && tar -cf "$1" ./*.json layer.tar)
