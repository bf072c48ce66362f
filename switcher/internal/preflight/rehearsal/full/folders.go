package full

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"kubelet-switch/switcher/internal/sys/paths"
)

// These limit what is copied of each entry of the kubelet's folder. A kubelet's own state is far smaller, but other
// programs keep data there too, and the copies are in memory.
const (
	maxBytes   = 8 << 20
	maxEntries = 1000
)

// volumeFolders are the subfolders of the kubelet's folder that hold the pods' volumes.
var volumeFolders = []string{"pods", "plugins"}

// addFolders gives the kubelet its own copy of each folder that it writes to, without sockets and the pods' volumes.
func (v *view) addFolders() error {
	l := v.of.Launch
	root := l.KubeletDir()
	// The device plugins' folder and the certificates don't follow --root-dir.
	own := slices.Compact([]string{root, paths.KubeletDir, l.Path("cert-dir", "", paths.KubeletCerts)})
	v.Private = append(slices.Clone(own), paths.Logs, l.Path("", "podLogsDir", paths.Logs), l.Path("dynamic-config-dir", "", paths.Logs))
	for _, dir := range []string{root, paths.KubeletDir} {
		for _, name := range volumeFolders {
			if info, err := v.of.Roots.Stat(path.Join(dir, name)); err == nil {
				v.absent = append(v.absent, info)
			}
		}
	}
	var errs []error
	for _, dir := range own {
		for _, entry := range v.list(dir, &errs) {
			errs = append(errs, v.copyTree(entry))
		}
	}
	// A pod's own files, such as its range of user IDs, lie next to the folders of its volumes.
	pods, err := v.of.Roots.List(root + "/pods")
	for _, pod := range pods {
		for _, entry := range v.list(path.Join(root, "pods", pod), &errs) {
			if !v.of.Roots.IsDir(entry) {
				errs = append(errs, v.copyTree(entry))
			}
		}
	}
	for file, data := range v.of.Checkpoints {
		v.Files[file] = data
		if data == nil {
			delete(v.Files, file)
		}
	}
	return errors.Join(append(errs, err)...)
}

// list creates a folder in the sandbox, if the host has it, and returns the paths in it.
func (v *view) list(dir string, errs *[]error) []string {
	if info, err := v.of.Roots.Stat(dir); err != nil || !info.IsDir() {
		return nil // the kubelet makes it, or says why it can't
	}
	v.Folders = append(v.Folders, dir)
	names, err := v.of.Roots.List(dir)
	*errs = append(*errs, err)
	for i, name := range names {
		names[i] = path.Join(dir, name)
	}
	return names
}

// copyTree copies a file, or a folder level by level. A file beyond maxBytes is shown read-only, and one beyond
// maxEntries is left out. A file that disappears meanwhile is not an error: the live kubelet is running.
func (v *view) copyTree(top string) error {
	var errs []error
	queue, room := []string{top}, int64(maxBytes)
	for i := 0; i < min(len(queue), maxEntries); i++ {
		file := queue[i]
		info, err := v.of.Roots.Stat(file)
		switch {
		case err != nil, v.isAbsent(info):
		case info.IsDir() && (file == top || !v.isMount(file)): // a mount further down may be a volume
			queue = append(queue, v.list(file, &errs)...)
		case !info.Mode().IsRegular():
		case info.Size() > room:
			v.Shown = append(v.Shown, file)
		default:
			room -= info.Size()
			errs = append(errs, v.copyFile(file))
			if _, copied := v.Files[file]; copied && info.Mode()&0o111 != 0 {
				v.Executable = append(v.Executable, file)
			}
		}
	}
	return errors.Join(errs...)
}

func (v *view) isAbsent(info fs.FileInfo) bool {
	return slices.ContainsFunc(v.absent, func(absent fs.FileInfo) bool { return os.SameFile(info, absent) })
}

// isMount is also true for a folder that can't be examined.
func (v *view) isMount(dir string) bool {
	resolved, err := v.of.Roots.Resolve(dir)
	var stat unix.Statx_t
	if err == nil {
		err = unix.Statx(unix.AT_FDCWD, resolved, unix.AT_STATX_DONT_SYNC|unix.AT_NO_AUTOMOUNT, 0, &stat)
	}
	return err != nil || stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
}

func (v *view) copyFile(file string) error {
	resolved, err := v.of.Roots.Resolve(file)
	if err != nil {
		return err
	}
	data, err := os.ReadFile(resolved)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	v.Files[file] = data
	return err
}
