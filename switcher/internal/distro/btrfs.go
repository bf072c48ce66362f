package distro

import (
	"encoding/binary"
	"math"
	"unsafe"

	"golang.org/x/sys/unix"
)

// From linux/btrfs.h and linux/btrfs_tree.h.
const (
	iocTreeSearch     = 0xd0009411
	iocInoLookup      = 0xd0009412
	rootTree          = 1
	rootTreeDirectory = 6
	dirItem           = 84
	subvolumeRoot     = 256
)

func ioctl(dir string, request uintptr, arg unsafe.Pointer) bool {
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Close(fd) }()
	var fs unix.Statfs_t
	if unix.Fstatfs(fd, &fs) != nil || fs.Type != unix.BTRFS_SUPER_MAGIC {
		return false
	}
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(arg))
	return errno == 0
}

// Subvolume returns the id of the subvolume that holds dir, or 0.
func Subvolume(dir string) uint64 {
	args := struct {
		tree, object uint64
		_            [4080]byte
	}{object: subvolumeRoot}
	if !ioctl(dir, iocInoLookup, unsafe.Pointer(&args)) {
		return 0
	}
	return args.tree
}

// DefaultSubvolume returns the id of the subvolume that the next boot mounts, or 0. It needs root.
func DefaultSubvolume(dir string) uint64 {
	args := struct {
		tree, minObject, maxObject, minOffset, maxOffset, minTransaction, maxTransaction uint64
		minType, maxType, items                                                          uint32
		_                                                                                [36]byte
		// One result: a header, and the directory's only entry, "default", which begins with the id.
		_     [32]byte
		entry [3960]byte
	}{
		tree: rootTree, minObject: rootTreeDirectory, maxObject: rootTreeDirectory, maxOffset: math.MaxUint64,
		maxTransaction: math.MaxUint64, minType: dirItem, maxType: dirItem, items: 1,
	}
	if !ioctl(dir, iocTreeSearch, unsafe.Pointer(&args)) || args.items == 0 {
		return 0
	}
	return binary.LittleEndian.Uint64(args.entry[:])
}
