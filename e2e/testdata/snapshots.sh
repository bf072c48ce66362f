#!/bin/bash
# Imitates transactional-update 5 and later, which Debian does not have. It uses real btrfs and real zypper.
#   snapshots.sh setup              make the next boot's root a read-only snapshot; /var, /root and /run are shared
#   snapshots.sh update ZYPPER-ARGS update a new snapshot from outside it, and make it the default
#   snapshots.sh run SCRIPT         like update, but run a shell script inside the new snapshot
#   snapshots.sh apply              make the default snapshot live, and restart nothing
#   snapshots.sh soft-reboot        like apply, but restart the kubelet and the boot unit (systemd 252 has no soft reboot)
#   snapshots.sh rollback           make the running snapshot the default again
# Set NO_PLUGIN to skip the zypper plugin, and NO_TUKIT to skip the tukit plugins. Set OVERLAY to make the new /etc
# an overlay, as in transactional-update 4. Such a snapshot can't be booted.
set -euo pipefail

running=$(findmnt -n -o FSROOT -T /usr | tail -n 1)
running=${running%/usr}

# /etc is a separate subvolume inside the snapshot, so it stays writable.
snapshot() { # NUMBER
  dir=/.snapshots/$1/snapshot
  mkdir "/.snapshots/$1"
  btrfs -q subvolume snapshot "$running" "$dir"
  rm -rf "${dir:?}/etc"
  subvolume /etc "$dir/etc"
  rm -rf "$dir/etc/etc.syncpoint"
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

# tukit mounts the snapshot a second time, in its own mount namespace. That mount has the node's /var/log, but not the node's /var/lib.
open() {
  number=$(($(find /.snapshots -mindepth 1 -maxdepth 1 | wc -l) + 1))
  snapshot $number
  mounted=$(mktemp -d /tmp/transactional-update-XXXXXX)
  mount --bind "$dir" "$mounted"
  if [[ -v OVERLAY ]]; then
    local layer=/var/lib/overlay/$number
    mkdir -p "$layer"/{etc,work}
    rm -r "$dir/etc/sysconfig"
    mount -t overlay -o "lowerdir=/etc,upperdir=$layer/etc,workdir=$layer/work" overlay "$mounted/etc"
  else
    cp -a /etc "/tmp/syncpoint$number"
    mv "/tmp/syncpoint$number" "$dir/etc/etc.syncpoint"
  fi
  for d in dev proc sys media var/log .snapshots; do mount --rbind "/$d" "$mounted/$d"; done
  for d in run tmp var/lib/kubelet var/lib/kubelet-switch; do mount -m -t tmpfs tmpfs "$mounted/$d"; done
  within=(env TRANSACTIONAL_UPDATE=true "TRANSACTIONAL_UPDATE_ROOT=$dir")
}

# If a plugin fails, transactional-update treats the snapshot as unchanged, and exits 0.
finalize() {
  for plugin in /usr/lib/tukit/plugins/*; do
    [[ ! -v NO_TUKIT ]] || break
    "$plugin" execute-post "$mounted" $number
    "$plugin" finalize-pre "$mounted" $number || exit 0
  done
  close
}

go_live() {
  dir=$(btrfs subvolume get-default / | grep -o '[0-9]*/snapshot$')
  rm -rf "/.snapshots/$dir/etc/etc.syncpoint"
  for d in usr etc; do mount --bind "/.snapshots/$dir/$d" "/$d"; done
  systemctl daemon-reexec
}

if [[ $1 =~ ^(update|run)$ && ! -v UNSHARED ]]; then
  UNSHARED=1 exec unshare -m "$0" "$@"
fi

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
    open
    # Debian's libzypp loads no plugin with -R, so this script sends the frames that a newer libzypp would send.
    coproc PLUGIN { "${within[@]}" /usr/lib/zypp/plugins/commit/kubelet-switch; }
    frame() { printf '%s\ncontent-length:2\n\n{}\0' "$1" >&"${PLUGIN[1]}"; read -r -d '' -t 30 -u "${PLUGIN[0]}"; }
    [[ -v NO_PLUGIN ]] || frame COMMITBEGIN
    "${within[@]}" zypper -n -R "$mounted" "${@:2}"
    [[ -v NO_PLUGIN ]] || frame COMMITEND
    frame _DISCONNECT
    finalize
    ;;
  run)
    open
    "${within[@]}" chroot "$mounted" unshare -m sh -ec "$2"
    finalize
    ;;
  apply)
    go_live
    systemd-tmpfiles --create || true # some of Debian's entries fail on a read-only /
    ;;
  soft-reboot)
    go_live
    systemctl restart --no-block kubelet kubelet-switch-boot
    ;;
  rollback) btrfs subvolume set-default "$running" ;;
esac
