package edits

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"

	"kubelet-switch/switcher/internal/sys/atomicfile"
)

// AsideSuffix ends the name of a checkpoint that was set aside.
const AsideSuffix = ".set-aside"

// DeviceCheckpoint is the device manager's checkpoint, the only one in a subfolder.
const DeviceCheckpoint = "device-plugins/kubelet_internal_checkpoint"

// ErrLeftOut means that a checkpoint can't be read, and is not saved. The other checkpoints were read.
var ErrLeftOut = errors.New("it is left out")

// Checkpoints reads the state files in a kubelet's root folder. It finds them by their name's suffix, not from a fixed
// list, so that the checkpoints of future kubelets are saved too.
func (d Disk) Checkpoints(dir string) (found map[string][]byte, err error) {
	names, err := d.Roots.List(dir)
	if err != nil {
		return nil, err
	}
	found = map[string][]byte{}
	var left []string
	for _, name := range append(names, DeviceCheckpoint) {
		if !strings.HasSuffix(name, "_state") && !strings.HasSuffix(name, "_checkpoint") {
			continue
		}
		if info, err := d.Roots.Stat(path.Join(dir, name)); err == nil && info.Mode().Type() == fs.ModeSocket {
			continue
		}
		data, readErr := d.Read(path.Join(dir, name))
		if readErr != nil {
			left = append(left, readErr.Error())
		} else if data != nil {
			found[path.Join(dir, name)] = data
		}
	}
	if left != nil {
		err = fmt.Errorf("%s, so %w", strings.Join(left, ", so it is left out; "), ErrLeftOut)
	}
	return found, err
}

// StageCheckpoint keeps a copy that PutCheckpoint can rename back.
func (d Disk) StageCheckpoint(file string, data []byte) error {
	return d.stage(file, undoSuffix, data, 0o600)
}

// PutCheckpoint writes a checkpoint, or renames it with AsideSuffix if data is nil. No kubelet may be running.
func (d Disk) PutCheckpoint(file string, data []byte) error {
	now, err := d.Read(file)
	if err != nil || Same(now, data) {
		return err
	}
	if data != nil {
		return d.put(file, undoSuffix, data, 0o600)
	}
	target, err := d.Roots.Resolve(file)
	if err != nil {
		return err
	}
	return atomicfile.Commit(target, target+AsideSuffix)
}
