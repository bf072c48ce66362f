package sandbox

import (
	"errors"
	"net/netip"
	"time"
)

// FullName is argv[0] of the process that builds the sandbox of StartFull.
const FullName = "kubelet-switch-rehearsal"

// User is the UID and GID of the program. It is in a range that systemd leaves unassigned.
const User = 65521

var (
	// ErrFullUnavailable means that the program was not started.
	ErrFullUnavailable = errors.New("the sandbox can't be set up")
	// ErrFullUnsupported is wrapped together with ErrFullUnavailable if the machine doesn't meet the sandbox's requirements.
	ErrFullUnsupported = errors.New("it needs root and cgroup v2")
)

// FullSpec says what to run, and what it sees besides the node's read-only files. /run and /tmp are always private.
type FullSpec struct {
	Program string // on the host
	Args    []string
	Env     []string
	Dir     string
	// System is the root of an OS snapshot, whose /usr and /etc replace the host's.
	System string

	// Private folders are empty and writable, and as large as the file system that they hide.
	// A folder that doesn't exist is skipped.
	Private []string
	// Folders are created inside the private folders.
	Folders []string
	// Shown paths stay readable, even though they are in a private folder.
	Shown []string
	// Files are writable, and hide what the host has at their path.
	Files map[string][]byte
	// Executable lists the Files that may be executed.
	Executable []string

	// Cgroups are created in the sandbox's cgroup tree. Parents must come first.
	Cgroups []Cgroup
	// Addresses are added to the loopback interface, which is the sandbox's only interface.
	Addresses []netip.Addr
	// Listen lists the endpoints that are opened inside the sandbox and served by the caller.
	Listen []Endpoint

	// Limit is the time after which systemd kills the sandbox, if it is still running.
	Limit time.Duration
	// Memory is the limit in bytes above which the kernel kills the sandbox.
	Memory int64
}

// Cgroup is a cgroup to create. Its Path starts at the root of the sandbox's tree.
type Cgroup struct {
	Path string
	// Lacks lists the controllers that the cgroup must not have. Its siblings then lack them too.
	Lacks []string
}

// Endpoint holds the arguments of net.Listen.
type Endpoint struct{ Network, Address string }

// request is what the caller sends to the sandbox, after systemd has moved the sandbox into its scope.
type request struct {
	FullSpec
	Scope string
	// HostSockets are the paths that a process of the host listens on.
	HostSockets []string
}

// report is what the sandbox sends back: once when the program has started or failed to start, and once when it exits.
type report struct {
	Error string
	// Denied means that the error is EACCES or EPERM.
	Denied bool
	Exit   Exit
}

// Exit is how the program ended.
type Exit struct {
	Code int
	// Killed is true if a signal ended the program, for example because it ran out of memory.
	Killed bool
}
