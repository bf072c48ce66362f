// Package binaries describes the installed kubelets, asks each for its version, and keeps kubelet-switch's own store of
// kubelets. A binary that fails or times out is reported, and never fails the listing. The store never holds a partly
// written kubelet.
package binaries

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"time"

	"kubelet-switch/switcher/internal/kubelet/headroom"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/vfs"
	"kubelet-switch/switcher/internal/version"
)

// FileID identifies a file. It also changes when the file's content does.
type FileID struct {
	Device uint64 `json:"device"`
	Inode  uint64 `json:"inode"`
	Size   int64  `json:"size"`
	Ctime  int64  `json:"ctime"`
}

// IDOf returns the identity of a file from os.Stat.
func IDOf(info fs.FileInfo) FileID {
	st, ok := info.Sys().(*syscall.Stat_t)
	if !ok {
		return FileID{}
	}
	return FileID{st.Dev, st.Ino, st.Size, st.Ctim.Nano()}
}

// SameFile reports whether two IDs are of the same file, even if its content changed. An unmodified copy in a snapshot
// counts as the same file, although its device number differs.
func (id FileID) SameFile(o FileID) bool {
	return id.Inode != 0 && id.Inode == o.Inode && (id.Device == o.Device || id.Ctime == o.Ctime && id.Size == o.Size)
}

// Kubelet is one installed binary.
type Kubelet struct {
	Minor version.Minor
	// Pin is the full version that names it in the store, or would if it were stored. It is empty for FromPackage.
	Pin    string
	Source Source
	// Automatic marks a copy that was stored automatically. Shadowed marks a kubelet that its minor doesn't refer to: see Mark.
	Automatic, Shadowed bool
	// Proof is what was verified when it was downloaded.
	Proof    Proof
	Path     string // on the node
	Resolved string // on this machine
	ID       FileID
	Modified time.Time
	// Sum is a checksum of its content. It is known only if that is needed to tell it from a stored kubelet: see Compare.
	Sum     uint32
	Version string // as reported by --version; empty until probed
	Problem string // why it can't be used
	// NoAnswer is true if the only Problem is that it didn't answer in time.
	NoAnswer bool
	// Unasked says why it was not run, if the node had too little headroom. It doesn't mean that the kubelet is broken.
	Unasked string
}

// Kubelets are in version order.
type Kubelets []Kubelet

// Find returns the kubelet that a minor refers to: see Mark.
func (ks Kubelets) Find(m version.Minor) (found Kubelet, ok bool) {
	for _, k := range ks {
		if k.Minor == m && !k.Shadowed && (!ok || k.Problem == "") {
			found, ok = k, true
		}
	}
	return found, ok
}

// Usable reports whether m is installed, with no known problem.
func (ks Kubelets) Usable(m version.Minor) bool {
	k, ok := ks.Find(m)
	return ok && k.Problem == ""
}

// Minors lists the installed minors, except those that have only a copy kept for an undo.
func (ks Kubelets) Minors() []version.Minor {
	minors := []version.Minor{}
	for _, k := range ks {
		if k.IsListed() {
			minors = append(minors, k.Minor)
		}
	}
	return slices.Compact(minors)
}

// Paths lists their paths on the node.
func (ks Kubelets) Paths() (all []string) {
	for _, k := range ks {
		all = append(all, k.Path)
	}
	return all
}

// Stat looks at one kubelet without running it.
func Stat(roots paths.Roots, m version.Minor, path string) Kubelet {
	resolved, err := roots.Resolve(path)
	k := Open(m, resolved)
	k.Path = path
	if err != nil {
		k.Problem = "can't run: " + cause(err)
	}
	return k
}

// Open is Stat for a path on this machine.
func Open(m version.Minor, file string) Kubelet {
	k := Kubelet{Minor: m, Source: FromPackage, Path: file, Resolved: file}
	info, err := vfs.Stat(file)
	switch {
	case err != nil:
		k.Problem = "can't run: " + cause(err)
	case !info.Mode().IsRegular():
		k.Problem = "can't run: not a regular file"
	default:
		k.ID, k.Modified = IDOf(info), info.ModTime()
	}
	return k
}

// Probe fills in Version or Problem of the wanted kubelets, in parallel.
func (ks Kubelets) Probe(ctx context.Context, ask Asker, wanted ...version.Minor) {
	// One more than the number of cores, in case one hangs. Many more would slow each other down past the time limit.
	slots := make(chan struct{}, runtime.NumCPU()+1)
	var wg sync.WaitGroup
	for i := range ks {
		k := &ks[i]
		if k.Version != "" || k.Problem != "" || !slices.Contains(wanted, k.Minor) {
			continue
		}
		wg.Go(func() {
			slots <- struct{}{}
			defer func() { <-slots }()
			k.accept(ask(ctx, k.Resolved))
		})
	}
	wg.Wait()
}

func (k *Kubelet) accept(reported string, err error) {
	unasked := errors.Is(err, headroom.ErrShort)
	if unasked && k.Source != FromSystem { // its minor is known from its name
		k.Version, k.Unasked = version.Reported(k.Pin), err.Error()
		return
	}
	if err != nil {
		k.Problem, k.NoAnswer = err.Error(), unasked || errors.Is(err, ErrNoAnswer)
		return
	}
	k.Version, k.Unasked = reported, ""
	if k.Source == FromSystem { // its minor is known only from its answer
		k.Minor, k.Pin = version.Pinned(reported).Minor, version.Pinned(reported).Pin
	}
	if v, err := version.Parse(reported); err != nil || v.Minor != k.Minor || k.Pin != "" && reported != k.Pin && reported != version.Reported(k.Pin) {
		k.Problem = fmt.Sprintf("reports %s, which is not %s", reported, cmp.Or(k.Build().String(), "a full version"))
	}
}

func cause(err error) string {
	if path, ok := errors.AsType[*fs.PathError](err); ok {
		return path.Err.Error()
	}
	return err.Error()
}
