// Package paths defines the paths that are the same on all nodes, and maps a node's path to a path on this machine. A
// mapped path never leaves the roots, even through a symlink.
package paths

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"kubelet-switch/switcher/internal/sys/vfs"
)

// The paths of kubeadm, systemd and the container runtimes, which are the same on every distribution.
const (
	Kubeconfig       = "/etc/kubernetes/kubelet.conf"
	AdminKubeconfig  = "/etc/kubernetes/admin.conf"
	Manifests        = "/etc/kubernetes/manifests"
	KubeletDir       = "/var/lib/kubelet"
	KubeletConfig    = "/var/lib/kubelet/config.yaml"
	KubeadmFlags     = "/var/lib/kubelet/kubeadm-flags.env"
	KubeadmInstance  = "/var/lib/kubelet/instance-config.yaml"
	KubeadmBackups   = "/etc/kubernetes/tmp"
	KubeletDropIns   = "/etc/kubernetes/kubelet.conf.d"
	KubeletCerts     = "/var/lib/kubelet/pki"
	Logs             = "/var/log"
	PodLogs          = "/var/log/pods"
	ResolvConf       = "/etc/resolv.conf"
	Sysctls          = "/proc/sys"
	AdminUnits       = "/etc/systemd/system"
	RuntimeUnits     = "/run/systemd/system"
	VendorUnits      = "/usr/lib/systemd/system"
	Invocations      = "/run/systemd/units"
	ContainerdSocket = "/run/containerd/containerd.sock"
	DockerSocket     = "/var/run/docker.sock"
	Cgroups          = "/sys/fs/cgroup"
)

// The paths of kubelet-switch.
const (
	Program  = "/usr/bin/kubelet-switch"
	Settings = "/etc/sysconfig/kubelet-switch"
	Choice   = "/etc/kubelet-switch/choice.json"
	Scripts  = "/etc/kubelet-switch"
	State    = "/var/lib/kubelet-switch"
	Worker   = "/var/lib/kubelet-switch/worker"
	Store    = "/var/lib/kubelet-switch/kubelets"
	// OtherStore is the target of the Store symlink on nodes where /var is mounted noexec.
	OtherStore = "/opt/kubelet-switch/kubelets"
	// Announced describes the kubelet that apt's hook has last told of.
	Announced = "/var/lib/kubelet-switch/system"
	// Transaction exists from the start of a package transaction until its end has been handled.
	Transaction   = "/var/lib/kubelet-switch/transaction.json"
	SavedEdits    = "/var/lib/kubelet-switch/kept"
	EtcdSnapshots = "/var/lib/kubelet-switch/etcd"
	Cache         = "/var/cache/kubelet-switch/inventory.json"
	Run           = "/run/kubelet-switch"
	Unguarded     = "/run/kubelet-switch/unguarded" // see the RPM spec
	Notice        = "/run/motd.d/kubelet-switch"
	// Wake starts the reconciler, which deletes it.
	Wake = "/run/kubelet-switch/wake"
)

// Programs are the paths where install may put this program, in order of preference.
var Programs = []string{Program, "/usr/local/bin/kubelet-switch", "/opt/bin/kubelet-switch", State + "/bin/kubelet-switch"}

// UnitDirs is systemd's search path for units, highest precedence first.
var UnitDirs = []string{
	"/etc/systemd/system.control", "/run/systemd/system.control", "/run/systemd/transient", "/run/systemd/generator.early",
	AdminUnits, "/etc/systemd/system.attached", RuntimeUnits, "/run/systemd/system.attached", "/run/systemd/generator",
	"/usr/local/lib/systemd/system", VendorUnits, "/lib/systemd/system", "/run/systemd/generator.late",
}

// MaxFile is the size limit for reading any file that an operator writes.
const MaxFile = 1 << 20

// ErrTooLarge means that a file is larger than MaxFile.
var ErrTooLarge = errors.New("larger than 1 MiB")

// Roots are the folders on this machine that hold a node's tree. They differ only for an OS snapshot,
// which has its own System (/usr, /etc) and shares Data (/var, /run and the rest) with the live node.
type Roots struct{ System, Data string }

// Under returns the roots of the tree under one absolute folder.
func Under(dir string) Roots { return Roots{dir, dir} }

// Host is the running system.
var Host = Under("/")

// place maps a clean absolute path.
func (r Roots) place(path string) string {
	root := r.Data
	top, _, _ := strings.Cut(path[1:], "/")
	switch top {
	case "usr", "etc", "bin", "sbin", "lib", "lib64":
		root = r.System
	case "":
		return root
	}
	return strings.TrimSuffix(root, "/") + path
}

// Resolve follows every symlink in a node's path. The path need not exist.
func (r Roots) Resolve(path string) (string, error) { return r.walk(path, func(string) {}) }

// Trail returns the FileInfo of each existing folder and symlink that a path leads through, and of the final file.
func (r Roots) Trail(path string) (entries []fs.FileInfo) {
	_, _ = r.walk(path, func(entry string) { // a symlink loop still has a trail
		if info, err := vfs.Lstat(entry); err == nil {
			entries = append(entries, info)
		}
	})
	return entries
}

func (r Roots) walk(path string, visit func(entry string)) (string, error) {
	const maxLinks = 40 // the kernel's limit
	done, links := "/", 0
	for rest := path; rest != ""; {
		var part string
		part, rest, _ = strings.Cut(rest, "/")
		if part == ".." {
			done = filepath.Dir(done)
		}
		if part == "" || part == "." || part == ".." {
			continue
		}
		next := strings.TrimSuffix(done, "/") + "/" + part
		entry := r.place(next)
		visit(entry)
		target := vfs.Link(entry)
		if target == "" {
			done = next
			continue
		}
		if links++; links > maxLinks {
			return "", &fs.PathError{Op: "open", Path: path, Err: syscall.ELOOP}
		}
		if rest = target + "/" + rest; filepath.IsAbs(target) {
			done = "/"
		}
	}
	return r.place(done), nil
}

// Entry is Resolve for the directory entry itself: a symlink at the end is not followed.
func (r Roots) Entry(path string) (string, error) {
	dir, err := r.Resolve(filepath.Dir(path))
	return filepath.Join(dir, filepath.Base(path)), err
}

func (r Roots) Stat(path string) (fs.FileInfo, error) {
	resolved, err := r.Resolve(path)
	if err != nil {
		return nil, err
	}
	return vfs.Stat(resolved)
}

// Exists is true unless the path is known to be absent.
func (r Roots) Exists(path string) bool {
	_, err := r.Stat(path)
	return !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR)
}

// IsDir is true for a folder, and for a path that this process has no permission to stat.
func (r Roots) IsDir(path string) bool {
	info, err := r.Stat(path)
	return err == nil && info.IsDir() || errors.Is(err, fs.ErrPermission)
}

// Link returns the node's path that a symlink points to, or "" if path is not a symlink.
func (r Roots) Link(path string) string {
	entry, err := r.Entry(path)
	if err != nil {
		return ""
	}
	target := vfs.Link(entry)
	if target == "" || filepath.IsAbs(target) {
		return target
	}
	return filepath.Join(filepath.Dir(path), target)
}

// List returns the sorted names in a folder. A missing folder counts as empty.
func (r Roots) List(dir string) ([]string, error) {
	resolved, err := r.Resolve(dir)
	if err != nil {
		return nil, err
	}
	names, err := vfs.List(resolved)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return names, err
}

// Read returns a regular file of at most MaxFile bytes. It never blocks on a FIFO or a device.
func (r Roots) Read(path string) ([]byte, error) {
	resolved, err := r.Resolve(path)
	if err != nil {
		return nil, err
	}
	if resolved == r.place("/dev/null") { // how systemd masks a file
		return []byte{}, nil
	}
	f, err := vfs.OpenFile(resolved, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if info, err := f.Stat(); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	data, err := vfs.ReadAll(f, MaxFile+1)
	if len(data) > MaxFile {
		return nil, fmt.Errorf("%s is %w", path, ErrTooLarge)
	}
	return data, err
}
