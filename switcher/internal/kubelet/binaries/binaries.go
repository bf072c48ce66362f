// Package binaries describes the installed kubelets, and asks each for its version.
// A binary that hangs or fails costs a time limit and is reported; it never fails the listing.
package binaries

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"time"

	"kubelet-switch/switcher/internal/kubelet/headroom"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/version"
)

// FileID tells one file from another, and from the same file with other content.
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

// SameFile ignores the content. A snapshot's untouched copy of a file is the same file, on a device of its own.
func (id FileID) SameFile(o FileID) bool {
	return id.Inode != 0 && id.Inode == o.Inode && (id.Device == o.Device || id.Ctime == o.Ctime && id.Size == o.Size)
}

// Kubelet is one installed binary.
type Kubelet struct {
	Minor version.Minor
	// Pin is the version under which it is, or would be, in the store. A package has none.
	Pin    string
	Source Source
	// Kept marks a copy in the store that nobody asked for. Aside marks one that its minor does not stand for.
	Kept, Aside bool
	Path        string // on the node
	Resolved    string // on this machine
	ID          FileID
	Modified    time.Time
	Version     string // as it reports it; empty until probed
	Problem     string // why it can't be used
	// Silent means that Problem is only that it gave no answer in time.
	Silent bool
	// Unasked says why it was not run, if the node had no headroom for that. Nothing is known against it.
	Unasked string
}

// Kubelets are in version order.
type Kubelets []Kubelet

// Find returns the kubelet that a minor stands for: see Mark.
func (ks Kubelets) Find(m version.Minor) (found Kubelet, ok bool) {
	for _, k := range ks {
		if k.Minor == m && !k.Aside && (!ok || k.Problem == "") {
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

// Minors leaves out those of which there is only a kept copy.
func (ks Kubelets) Minors() []version.Minor {
	minors := []version.Minor{}
	for _, k := range ks {
		if k.Offered() {
			minors = append(minors, k.Minor)
		}
	}
	return slices.Compact(minors)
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
	info, err := os.Stat(file)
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
	// One more than the cores, for one that hangs. Many more would starve each other past the time limit.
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
	if unasked && k.Source != FromSystem { // its name tells its minor
		k.Version, k.Unasked = k.Pin, err.Error()
		return
	}
	if err != nil {
		k.Problem, k.Silent = err.Error(), unasked || errors.Is(err, ErrNoAnswer)
		return
	}
	k.Version, k.Unasked = reported, ""
	if k.Source == FromSystem { // only its answer tells what it is
		k.Minor, k.Pin = version.Pinned(reported).Minor, version.Pinned(reported).Pin
	}
	if v, err := version.Parse(reported); err != nil || v.Minor != k.Minor || k.Pin != "" && reported != k.Pin {
		k.Problem = fmt.Sprintf("reports %s, which is not %s", reported, cmp.Or(k.Build().String(), "a full version"))
	}
}

func cause(err error) string {
	if path, ok := errors.AsType[*fs.PathError](err); ok {
		return path.Err.Error()
	}
	return err.Error()
}
