package sandbox

import (
	"errors"
	"net/netip"
	"time"
)

// FullName is argv[0] of the process that builds the sandbox.
const FullName = "kubelet-switch-rehearsal"

// User is the uid and gid of the program. It lies in a range that systemd gives to nobody.
const User = 65521

var (
	// ErrFullUnavailable means that the program was not started.
	ErrFullUnavailable = errors.New("the sandbox can't be set up")
	// ErrFullNotHere comes with it where no sandbox is to be expected.
	ErrFullNotHere = errors.New("it needs root and cgroup v2")
)

// FullSpec is what to run, and what it sees beside the node's read-only files. /run and /tmp are always private.
type FullSpec struct {
	Program string // on the host
	Args    []string
	Env     []string
	Dir     string
	// System is an OS snapshot, whose /usr and /etc take the place of the host's.
	System string

	// Private folders are empty and writable, and as large as the file system that they hide.
	// One that doesn't exist is passed over.
	Private []string
	// Folders are made, inside private ones.
	Folders []string
	// Shown paths stay readable, though they lie in a private folder.
	Shown []string
	// Files are writable, and hide what the host has at their path.
	Files map[string][]byte

	// Cgroups are made in its own tree, parents first.
	Cgroups []Cgroup
	// Addresses are put on its loopback link, which is its only one.
	Addresses []netip.Addr
	// Listen are opened inside, and served by the caller.
	Listen []Endpoint

	// Limit is when systemd ends it, if nothing else has.
	Limit time.Duration
	// Memory is where the kernel ends it, in bytes.
	Memory int64
}

// Cgroup is a path from the root of the tree.
type Cgroup struct {
	Path string
	// Lacks are the controllers that it must not have. Its siblings then lack them too.
	Lacks []string
}

// Endpoint is as for net.Listen.
type Endpoint struct{ Network, Address string }

// request is what the caller sends to the sandbox, once that is in its scope.
type request struct {
	FullSpec
	Scope string
	// HostSockets are the paths that a process of the host listens on.
	HostSockets []string
}

// report is what the sandbox sends back: once when the program has started or can't, and once when it ends.
type report struct {
	Error string
	Exit  Exit
}

// Exit is how the program ended.
type Exit struct {
	Code int
	// Killed means by a signal, as when it runs out of memory.
	Killed bool
}
