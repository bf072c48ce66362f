#!/bin/bash
# Builds the packages and images that turn the guest into a deb node or a Flatcar node. They contain real kubelets,
# and imitate the packages of pkgs.k8s.io and the images of Flatcar's sysext bakery.
#   nodes.sh mirror DIR KUBELET VERSION     put the kubelet under DIR, at the same path as on dl.k8s.io
#   nodes.sh deb|squashfs|erofs FILE KUBELET VERSION
set -euo pipefail
kind=$1 out=$2 kubelet=$3 version=$4
if [[ $kind == mirror ]]; then
  dir=$out/release/v$version/bin/linux/amd64
  install -D "$kubelet" "$dir/kubelet"
  sha256sum <"$kubelet" | cut -c-64 | tr -d '\n' >"$dir/kubelet.sha256"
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
[[ $kind != deb ]] || extra=/etc/default/kubelet before=''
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
if [[ $kind == deb ]]; then
  echo 'KUBELET_EXTRA_ARGS=' | put etc/default/kubelet
  echo /etc/default/kubelet | put DEBIAN/conffiles
  printf 'Package: kubelet\nVersion: %s-1.1\nArchitecture: amd64\nMaintainer: lab\nDescription: a kubelet\n' "$version" | put DEBIAN/control
  printf '#!/bin/sh\nsystemctl daemon-reload; systemctl -q enable kubelet; systemctl restart kubelet\n' | put DEBIAN/postinst 755
  exec >/dev/null
  dpkg-deb -Znone --root-owner-group --build "$tree" "$out"
  exit
fi
echo "v$version" | put usr/local/share/kubernetes-version
echo ID=_any | put usr/lib/extension-release.d/extension-release.kubernetes
printf '[Unit]\nUpholds=kubelet.service\n' | put $units/multi-user.target.d/10-kubelet-service.conf
if [[ $kind == squashfs ]]; then
  mksquashfs "$tree" "$out" -all-root -quiet -no-progress -Xcompression-level 1
else
  mkfs.erofs --quiet -zlz4 "$out" "$tree"
fi
