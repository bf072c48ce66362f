#!/bin/bash
# Builds the packages and images that turn the guest into a deb node or a Flatcar node. They contain real kubelets,
# and imitate the packages of pkgs.k8s.io and the images of Flatcar's sysext bakery.
#   nodes.sh mirror DIR KUBELET VERSION     put the kubelet under DIR, at the same path as on dl.k8s.io
#   nodes.sh deb|squashfs|erofs FILE KUBELET VERSION
#   nodes.sh apt DIR KUBELET VERSION        add the packages kubelet, kubeadm and kubectl to the apt repository in DIR
# The kubeadm beside KUBELET, if there is one, goes into a mirror, an image or a repository too. A mirror also gets the
# components of the control plane.
set -euo pipefail
kind=$1 out=$2 kubelet=$3 version=$4
kubeadm=$(dirname "$kubelet")/kubeadm
if [[ $kind == mirror ]]; then
  dir=$out/release/v$version/bin/linux/amd64
  install -D "$kubelet" "$dir/kubelet"
  for program in "$(dirname "$kubelet")"/kube{adm,-apiserver,-controller-manager,-scheduler}; do
    [[ ! -e $program ]] || ln -sf "$program" "$dir/"
  done
  for program in "$dir"/kube{let,adm,-apiserver,-controller-manager,-scheduler}; do
    [[ ! -e $program ]] || sha256sum <"$program" | cut -c-64 | tr -d '\n' >"$program.sha256"
  done
  echo "v$version" >"$out/release/stable-${version%.*}.txt"
  exit
fi
tree=$(mktemp -d)
trap 'rm -r "$tree"' EXIT
chmod 755 "$tree"
put() { install -D -m "${2:-644}" /dev/stdin "$tree/$1"; }
install -D "$kubelet" "$tree/usr/bin/kubelet"
units=usr/lib/systemd/system
put $units/kubelet.service <<'END'
[Unit]
Wants=containerd.service
After=containerd.service
StartLimitIntervalSec=0
[Service]
ExecStart=/usr/bin/kubelet
Restart=always
RestartSec=10
[Install]
WantedBy=multi-user.target
END
extra=/etc/sysconfig/kubelet before='ExecStartPre=/usr/bin/cp /usr/local/share/kubernetes-version /etc/kubernetes-version'
[[ $kind != deb && $kind != apt ]] || extra=/etc/default/kubelet before=''
put $units/kubelet.service.d/10-kubeadm.conf <<END
[Service]
Environment="KUBELET_KUBECONFIG_ARGS=--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf --kubeconfig=/etc/kubernetes/kubelet.conf"
Environment="KUBELET_CONFIG_ARGS=--config=/var/lib/kubelet/config.yaml"
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
EnvironmentFile=-$extra
ExecStart=
$before
ExecStart=/usr/bin/kubelet \$KUBELET_KUBECONFIG_ARGS \$KUBELET_CONFIG_ARGS \$KUBELET_KUBEADM_ARGS \$KUBELET_EXTRA_ARGS
END
pack() { # PACKAGE FILE
  printf 'Package: %s\nVersion: %s-1.1\nArchitecture: amd64\nMaintainer: lab\nDescription: a test package\n' "$1" "$version" | put DEBIAN/control
  dpkg-deb -Znone --root-owner-group --build "$tree" "$2" >/dev/null
}
publish() { # PACKAGE
  local file=${1}_$version.deb
  pack "$1" "$out/$file"
  { cat "$tree/DEBIAN/control"; printf 'Filename: ./%s\nSize: %s\nSHA256: %s\n\n' "$file" "$(stat -c %s "$out/$file")" "$(sha256sum <"$out/$file" | cut -c-64)"; } >>"$out/Packages"
  rm -r "${tree:?}"/*
}
if [[ $kind == deb || $kind == apt ]]; then
  echo 'KUBELET_EXTRA_ARGS=' | put etc/default/kubelet
  echo /etc/default/kubelet | put DEBIAN/conffiles
fi
# The single package restarts the kubelet. Those in the repository leave that to the operator, as the upgrade guide expects.
if [[ $kind == deb ]]; then
  printf '#!/bin/sh\nsystemctl daemon-reload; systemctl -q enable kubelet; systemctl restart kubelet\n' | put DEBIAN/postinst 755
  pack kubelet "$out"
  exit
fi
if [[ $kind == apt ]]; then
  mkdir -p "$out"
  printf '#!/bin/sh\nsystemctl -q enable kubelet\n' | put DEBIAN/postinst 755
  publish kubelet
  publish kubectl # empty: the tests run kubectl beside the guest
  [[ ! -e $kubeadm ]] || { install -D "$kubeadm" "$tree/usr/bin/kubeadm"; publish kubeadm; }
  exit
fi
[[ ! -e $kubeadm ]] || install "$kubeadm" "$tree/usr/bin/"
echo "v$version" | put usr/local/share/kubernetes-version
echo ID=_any | put usr/lib/extension-release.d/extension-release.kubernetes
printf '[Unit]\nUpholds=kubelet.service\n' | put $units/multi-user.target.d/10-kubelet-service.conf
if [[ $kind == squashfs ]]; then
  mksquashfs "$tree" "$out" -all-root -quiet -no-progress -Xcompression-level 1
else
  mkfs.erofs --quiet -zlz4 "$out" "$tree"
fi
