package launch

import (
	"bytes"
	"io"
	"path"
	"strings"

	"kubelet-switch/switcher/internal/kubelet/sysconfig"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/vfs"
	"kubelet-switch/switcher/internal/version"
)

// Kind says what a unit's program is.
type Kind int

const (
	// Loader starts the kubelet that is selected.
	Loader Kind = iota
	// Kubelet is a fixed kubelet binary, which ignores the selection.
	Kubelet
	// Wrapper is any other program. Which kubelet it starts, and with which arguments, can't be determined.
	Wrapper
	// Missing means that the file doesn't exist or is not executable.
	Missing
)

// Program is what a unit starts.
type Program struct {
	Path string
	Kind Kind
}

// Identify classifies a unit's program without running it. loader is the expected path of this node's loader.
func Identify(roots paths.Roots, program, loader string) Program {
	program = lookPath(roots, program, loader)
	return Program{program, kindOf(roots, program, loader)}
}

func kindOf(roots paths.Roots, program, loader string) Kind {
	info, err := roots.Stat(program)
	switch {
	case err != nil && roots.Exists(program):
		return Wrapper // it may exist, but can't be inspected
	case err != nil || !path.IsAbs(program) || !info.Mode().IsRegular() || info.Mode()&0o111 == 0:
		return Missing
	}
	resolved, _ := roots.Resolve(program) // Stat has just resolved it without error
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

// byContent recognizes a loader (kubelet-switch's or a script) by the text KUBELET_VER, which no kubelet contains.
func byContent(file string, plainName, inLoadersPlace bool, loader string) Kind {
	f, err := vfs.Open(file)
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
