// Package inventory describes the installed kubelets, and asks each for its version.
// A binary that hangs or fails costs a time limit and is reported; it never fails the listing.
package inventory

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"kubelet-switch/switcher/internal/child"
	"kubelet-switch/switcher/internal/kubever"
	"kubelet-switch/switcher/internal/paths"
)

// probeLimit leaves room for reading 120 MB from a cold disk on a busy node.
var probeLimit = 10 * time.Second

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

// SameFile ignores the content.
func (id FileID) SameFile(o FileID) bool {
	return id.Inode != 0 && id.Device == o.Device && id.Inode == o.Inode
}

// Kubelet is one installed binary.
type Kubelet struct {
	Minor    kubever.Minor
	Path     string // on the node
	Resolved string // on this machine
	ID       FileID
	Modified time.Time
	Version  string // as it reports it; empty until probed
	Problem  string // why it can't be used
}

// Kubelets are in version order.
type Kubelets []Kubelet

func (ks Kubelets) Find(m kubever.Minor) (Kubelet, bool) {
	for _, k := range ks {
		if k.Minor == m {
			return k, true
		}
	}
	return Kubelet{}, false
}

// Usable reports whether m is installed, with no known problem.
func (ks Kubelets) Usable(m kubever.Minor) bool {
	k, ok := ks.Find(m)
	return ok && k.Problem == ""
}

func (ks Kubelets) Minors() []kubever.Minor {
	minors := make([]kubever.Minor, len(ks))
	for i, k := range ks {
		minors[i] = k.Minor
	}
	return minors
}

// Stat looks at one kubelet without running it.
func Stat(roots paths.Roots, m kubever.Minor, path string) Kubelet {
	k := Kubelet{Minor: m, Path: path}
	var info fs.FileInfo
	var err error
	if k.Resolved, err = roots.Resolve(k.Path); err == nil {
		info, err = os.Stat(k.Resolved)
	}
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

// Asker returns a program's version, as Ask does.
type Asker func(ctx context.Context, program string) (string, error)

// Probe fills in Version or Problem of the wanted kubelets, in parallel.
func (ks Kubelets) Probe(ctx context.Context, ask Asker, wanted ...kubever.Minor) {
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

func (k *Kubelet) accept(version string, err error) {
	if err != nil {
		k.Problem = err.Error()
		return
	}
	k.Version = version
	if v, err := kubever.Parse(version); err != nil || v.Minor != k.Minor {
		k.Problem = fmt.Sprintf("reports %s, which is not %s", version, k.Minor)
	}
}

// Ask runs a program with --version.
func Ask(ctx context.Context, program string) (string, error) {
	// Collecting garbage is a sixth of a kubelet's start-up.
	out, err := child.Run(ctx, child.Spec{Path: program, Args: []string{program, "--version"}, Env: []string{"GOGC=off", child.SystemPath}, Limit: probeLimit})
	if _, exited := errors.AsType[*exec.ExitError](err); exited {
		first, _, _ := strings.Cut(strings.TrimSpace(out), "\n")
		return "", errors.New(strings.TrimSuffix(fmt.Sprintf("can't run: --version ended with %v: %.120s", err, first), ": "))
	} else if errors.Is(err, context.DeadlineExceeded) {
		return "", fmt.Errorf("hangs: no answer to --version in %s", probeLimit)
	} else if err != nil {
		return "", errors.New("can't run: " + cause(err))
	}
	for line := range strings.Lines(out) {
		if version, ok := strings.CutPrefix(strings.TrimSpace(line), "Kubernetes "); ok {
			if _, err := kubever.Parse(version); err == nil {
				return version, nil
			}
		}
	}
	return "", fmt.Errorf("is not a kubelet: --version printed %.60q", strings.TrimSpace(out))
}

func cause(err error) string {
	if path, ok := errors.AsType[*fs.PathError](err); ok {
		return path.Err.Error()
	}
	return err.Error()
}
