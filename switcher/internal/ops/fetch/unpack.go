package fetch

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"runtime"

	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/sys/vfs"
)

func head(f io.ReaderAt) []byte {
	data := make([]byte, 16<<10)
	n, _ := f.ReadAt(data, 0) // a short file gives a shorter head
	return data[:n]
}

// unpack extracts the kubelet if the incoming file is a system extension, and checks that this machine can run it.
func (s Fetcher) unpack(in *binaries.Incoming) error {
	if fsType := ImageType(head(in.File)); fsType != "" {
		s.Progress("copying the kubelet out of the " + fsType + " image")
		if err := extract(in, fsType); err != nil {
			return err
		}
	}
	return judgeProgram(head(in.File))
}

func extract(in *binaries.Incoming, fsType string) error {
	image, err := in.Again()
	if err != nil {
		return err
	}
	defer image.Close()
	kubelet, err := inImage(vfs.Native(image), fsType, "kubelet")
	if err != nil {
		return err
	}
	defer kubelet.Close()
	_, err = copyRegular(kubelet, in)
	return err
}

func judgeProgram(head []byte) error {
	const orderAt, machineAt, bigEndian = 5, 18, 2 // see elf(5)
	switch {
	case len(head) == 0:
		return errors.New("it is empty")
	case binaries.IsWrapper(head):
		return errors.New("it is a script that starts something else, not a kubelet")
	case bytes.HasPrefix(head, []byte("#!")):
		return nil
	case !bytes.HasPrefix(head, []byte("\x7fELF")) || len(head) < machineAt+2:
		return errors.New("it is not a kubelet, nor a squashfs or erofs system extension; unpack an archive or a package first")
	}
	machine := binary.LittleEndian.Uint16(head[machineAt:])
	if head[orderAt] == bigEndian {
		machine = binary.BigEndian.Uint16(head[machineAt:])
	}
	arch := map[uint16]string{3: "386", 21: "ppc64le", 22: "s390x", 40: "arm", 62: "amd64", 183: "arm64", 243: "riscv64"}[machine]
	if arch != runtime.GOARCH {
		return fmt.Errorf("it is for another architecture, %s, and this node is %s", cmp.Or(arch, fmt.Sprint("number ", machine)), runtime.GOARCH)
	}
	return nil
}
