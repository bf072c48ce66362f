package launch

import (
	"bytes"
	"io"
	"os"
	"path"
	"strings"

	"kubelet-switch/switcher/internal/kubelet/sysconfig"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/version"
)

// Kind says what a unit's program is.
type Kind int

const (
	// Loader starts the kubelet that is selected.
	Loader Kind = iota
	// Kubelet is one kubelet, whatever is selected.
	Kubelet
	// Wrapper is any other program. What it passes on, and to whom, can't be told.
	Wrapper
	// Missing is not there, or is no program.
	Missing
)

// Program is what a unit starts.
type Program struct {
	Path string
	Kind Kind
}

// Identify looks at a unit's program without running it. loader is where this node's loader belongs.
func Identify(roots paths.Roots, program, loader string) Program {
	program = lookPath(roots, program, loader)
	return Program{program, kindOf(roots, program, loader)}
}

func kindOf(roots paths.Roots, program, loader string) Kind {
	info, err := roots.Stat(program)
	switch {
	case err != nil && roots.Exists(program):
		return Wrapper // we may not look
	case err != nil || !path.IsAbs(program) || !info.Mode().IsRegular() || info.Mode()&0o111 == 0:
		return Missing
	}
	resolved, _ := roots.Resolve(program) // Stat has just done that
	name := path.Base(program)
	_, versioned := version.FromName(path.Base(resolved))
	switch {
	case versioned:
		return Kubelet
	case name == "kubelet" && path.Base(resolved) == path.Base(paths.Program):
		return Loader
	case !strings.HasPrefix(name, "kubelet"):
		return Wrapper
	}
	return byContent(resolved, name == "kubelet", program == loader, loader)
}

// lookPath finds a bare name as systemd does.
func lookPath(roots paths.Roots, program, loader string) string {
	if strings.Contains(program, "/") {
		return program
	}
	for _, dir := range []string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"} {
		if roots.Exists(path.Join(dir, program)) {
			return path.Join(dir, program)
		}
	}
	return path.Join(path.Dir(loader), program)
}

// byContent knows a loader, ours or a script, by the variable that it reads: no kubelet holds that name.
func byContent(file string, plainName, inLoadersPlace bool, loader string) Kind {
	f, err := os.Open(file)
	if err != nil {
		return Wrapper
	}
	defer f.Close()
	const largestLoader = 32 << 20 // a kubelet is larger
	if info, err := f.Stat(); err == nil && info.Size() > largestLoader {
		return Kubelet
	}
	data, err := io.ReadAll(f)
	selects := bytes.Contains(data, []byte(sysconfig.Key))
	switch {
	case err != nil:
		return Wrapper
	case selects && plainName:
		return Loader
	case !plainName || !inLoadersPlace && bytes.Contains(data, []byte(loader)):
		return Wrapper
	}
	return Kubelet
}
