package fetch

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// ImageHead is how many of a file's first bytes ImageType needs.
const ImageHead = 1028

// ImageType returns "squashfs" or "erofs", or "" for any other file.
func ImageType(head []byte) string {
	switch {
	case bytes.HasPrefix(head, []byte("hsqs")):
		return "squashfs"
	case len(head) >= ImageHead && string(head[ImageHead-4:ImageHead]) == "\xe2\xe1\xf5\xe0":
		return "erofs"
	}
	return ""
}

// inImage opens a program in a system extension. The kernel reads the image, as it would for systemd-sysext,
// but in a read-only mount that is attached nowhere and ends when the file is closed. It needs root, and Linux 5.8.
func inImage(image *os.File, fsType, program string) (*os.File, error) {
	device, err := attach(image)
	if err != nil {
		return nil, fmt.Errorf("reading a %s image needs a loop device: %w", fsType, err)
	}
	defer device.Close()
	root, err := mount(device.Name(), fsType)
	if err != nil {
		return nil, fmt.Errorf("the %s image is damaged, or this kernel can't read its kind: %w", fsType, err)
	}
	defer func() { _ = unix.Close(root) }()
	for _, name := range []string{"usr/bin/" + program, "usr/local/bin/" + program, "opt/bin/" + program} {
		fd, err := unix.Openat2(root, name, &unix.OpenHow{Flags: unix.O_RDONLY | unix.O_CLOEXEC | unix.O_NONBLOCK, Resolve: unix.RESOLVE_IN_ROOT})
		if err == nil {
			return os.NewFile(uintptr(fd), name), nil
		}
		if !errors.Is(err, unix.ENOENT) {
			return nil, fmt.Errorf("%s in the %s image: %w", name, fsType, err)
		}
	}
	return nil, fmt.Errorf("the %s image has no usr/bin/%s", fsType, program)
}

// attach returns a loop device for the image, which detaches automatically when it is no longer used.
func attach(image *os.File) (*os.File, error) {
	control, err := os.Open("/dev/loop-control")
	if err != nil {
		return nil, err
	}
	defer control.Close()
	config := unix.LoopConfig{Fd: uint32(image.Fd()), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_READ_ONLY | unix.LO_FLAGS_AUTOCLEAR}}
	for tries := 10; ; tries-- {
		number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return nil, err
		}
		device, err := os.Open("/dev/loop" + strconv.Itoa(number))
		if err != nil {
			return nil, err
		}
		err = unix.IoctlLoopConfigure(int(device.Fd()), &config)
		if err == nil {
			return device, nil
		}
		device.Close()
		if !errors.Is(err, unix.EBUSY) || tries == 0 { // EBUSY means that another process has just taken the device
			return nil, err
		}
	}
}

func mount(device, fsType string) (int, error) {
	fs, err := unix.Fsopen(fsType, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return 0, err
	}
	defer func() { _ = unix.Close(fs) }()
	if err := errors.Join(unix.FsconfigSetString(fs, "source", device), unix.FsconfigSetFlag(fs, "ro"), unix.FsconfigCreate(fs)); err != nil {
		return 0, err
	}
	return unix.Fsmount(fs, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_RDONLY|unix.MOUNT_ATTR_NOEXEC|unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NODEV)
}
