#!/bin/bash
# Stands in for transactional-update 5, which Debian lacks, on real btrfs and with real zypper.
#   snapshots.sh setup              make the next boot's root a read-only snapshot; /var, /root and /run are shared
#   snapshots.sh update ZYPPER-ARGS update a new snapshot, and make it the default unless a plugin fails
#   snapshots.sh rollback           make the running snapshot the default again
set -euo pipefail

# /etc is a subvolume within the snapshot, and so stays writable.
snapshot() { # NUMBER
  dir=/.snapshots/$1/snapshot
  mkdir "/.snapshots/$1"
  btrfs -q subvolume snapshot / "$dir"
  rm -rf "${dir:?}/etc"
  subvolume /etc "$dir/etc"
}

subvolume() { # FROM TO
  btrfs -q subvolume create "$2"
  cp -a --reflink=auto "$1/." "$2"
}

close() {
  btrfs property set "$dir" ro true
  btrfs subvolume set-default "$dir"
  sync
}

case $1 in
  setup)
    systemctl stop kubelet containerd
    mkdir -p /usr/lib/sysimage
    mv "$(realpath /var/lib/rpm)" /usr/lib/sysimage/rpm
    ln -sfnT ../../usr/lib/sysimage/rpm /var/lib/rpm
    btrfs -q subvolume create /.snapshots
    subvolume /var /@var
    subvolume /root /@root
    printf '/dev/vda %s btrfs subvol=%s\n' /var @var /root @root /.snapshots .snapshots >>/etc/fstab
    echo 'tmpfs /tmp tmpfs' >>/etc/fstab
    snapshot 1
    close
    ;;
  update)
    number=$(($(find /.snapshots -mindepth 1 -maxdepth 1 | wc -l) + 1))
    snapshot $number
    cp -a /etc "/tmp/syncpoint$number"
    mv "/tmp/syncpoint$number" "$dir/etc/etc.syncpoint"
    export TRANSACTIONAL_UPDATE=true TRANSACTIONAL_UPDATE_ROOT=$dir
    # Debian's libzypp loads no plugin under -R, so the frames of a newer one are sent from here.
    coproc PLUGIN { /usr/lib/zypp/plugins/commit/kubelet-switch; }
    frame() { printf '%s\ncontent-length:2\n\n{}\0' "$1" >&"${PLUGIN[1]}"; read -r -d '' -t 30 -u "${PLUGIN[0]}"; }
    [[ -v NO_PLUGIN ]] || frame COMMITBEGIN
    # shellcheck disable=SC2016
    unshare -m sh -ec 'for d in dev proc sys media; do mount --rbind /$d "$0/$d"; done; zypper -n -R "$0" "$@"' "$dir" "${@:2}"
    [[ -v NO_PLUGIN ]] || frame COMMITEND
    for plugin in /usr/lib/tukit/plugins/*; do
      "$plugin" execute-post "$dir" $number
      "$plugin" finalize-pre "$dir" $number
    done
    close
    ;;
  rollback) btrfs subvolume set-default / ;;
esac
