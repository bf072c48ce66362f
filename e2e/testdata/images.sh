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
echo "[$(image 1.33.4 etcd:3.4.16 "${components[@]/%/:v1.33.4}"),$(image 1.34.3 "${components[@]/%/:v1.34.3}")]" >"$tree/manifest.json"
tar -C "$tree" -cf "$1" manifest.json layer.tar 1.33.4.json 1.34.3.json
