# shellcheck shell=bash disable=SC2034
# Where the lab keeps its downloads, images and running state.
HERE=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
LAB=${KUBELET_SWITCH_LAB:-/var/tmp/kubelet-switch-lab}
K8S=$LAB/k8s
RUN=$LAB/run
KUBELETS="1.17.5 1.18.8 1.20.3 1.21.2 1.22.4 1.23.6 1.24.3 1.25.3 1.29.4 1.30.3 1.31.4 1.32.3 1.33.4 1.34.3"
SERVERS="1.20.3 1.29.4 1.30.3 1.31.4 1.32.3 1.33.4 1.34.3"

die() { echo "lab: $*" >&2; exit 1; }
