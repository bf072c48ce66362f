package engine

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"kubelet-switch/switcher/internal/distro/units"
	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/kubelet/headroom"
	"kubelet-switch/switcher/internal/record/edits"
	"kubelet-switch/switcher/internal/sys/atomicfile"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/selinux"
	"kubelet-switch/switcher/internal/sys/vfs"
)

// IsSelf reports whether a file on the node is identical to this program. It loads neither file into
// memory, which may be scarce.
func (e *Engine) IsSelf(file string) bool {
	resolved, err := e.Observer.Roots.Resolve(file)
	other, otherErr := vfs.Stat(resolved)
	self, selfErr := vfs.Stat(e.Self)
	if errors.Join(err, otherErr, selfErr) != nil || other.Size() != self.Size() {
		return false
	}
	return binaries.IDOf(self) == binaries.IDOf(other) || edits.SHA256(e.Self) == cmp.Or(edits.SHA256(resolved), "unreadable")
}

// CopySelf copies this program to a file on the node, if there is enough headroom.
func (e *Engine) CopySelf(file string, mode fs.FileMode) error {
	entry, entryErr := e.Observer.Roots.Entry(file)
	info, statErr := vfs.Stat(e.Self)
	if err := errors.Join(entryErr, statErr); err != nil {
		return err
	}
	if err := e.Observer.Room.Fits(filepath.Dir(entry), info.Size()); err != nil {
		return fmt.Errorf("%s was not written, since %w", file, err)
	}
	self, err := vfs.ReadFile(e.Self)
	if err != nil {
		return err
	}
	return atomicfile.Write(entry, self, mode)
}

// placeWorker copies this binary to a place where systemd finds it, also after a power cut. The original may be in a
// container, or in a package that is being removed.
func (e *Engine) placeWorker() (string, error) {
	worker, err := e.Observer.Roots.Entry(paths.Worker)
	if err == nil {
		err = atomicfile.MakeDir(filepath.Dir(worker))
	}
	if err != nil {
		return "", err
	}
	if e.Observer.Roots.NoExec(paths.State) {
		return e.installedSelf(fmt.Errorf("%s is mounted noexec, so this binary must be installed first: run kubelet-switch install", paths.State))
	}
	if !e.IsSelf(paths.Worker) {
		err = e.CopySelf(paths.Worker, 0o700)
	}
	if errors.Is(err, headroom.ErrShort) && units.Enabled(e.Observer.Disk(), units.Boot) {
		return e.installedSelf(err)
	}
	if err != nil {
		return "", err
	}
	// The worker starts no kubelet, so it gets an ordinary program's label, with which it also runs from a nosuid mount.
	// If it can't run without that label, systemd reports it.
	_ = selinux.ModelOf(e.Observer.Roots).Label(paths.Worker)
	return paths.Worker, nil
}

// installedSelf returns the path where this program is installed, or the given error if it is not installed.
func (e *Engine) installedSelf(otherwise error) (string, error) {
	if i := slices.IndexFunc(paths.Programs, e.IsSelf); i >= 0 {
		return paths.Programs[i], nil
	}
	return "", otherwise
}
