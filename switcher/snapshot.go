package switcher

import (
	"fmt"
	"os"

	"kubelet-switch/switcher/internal/distro"
)

// besideVariable marks a process that EnterSnapshot has started again.
const besideVariable = SettingsPrefix + "BESIDE_SNAPSHOT"

// EnterSnapshot matters in the shell of a new OS snapshot, where the node's /var and /run can't be seen. It
// starts this program again at the root of its own mount namespace, which has both the node and the snapshot.
// The verbs then work on that snapshot. Anywhere else it returns nil.
func EnterSnapshot() error {
	if !distro.InTransaction() || os.Getenv(besideVariable) != "" {
		return nil
	}
	ours, _ := os.Stat("/")
	nodes, err := os.Stat("/proc/1/root")
	if err == nil && os.SameFile(ours, nodes) {
		return nil
	}
	if err == nil {
		err = execIn([]string{"/proc/self/ns/mnt"}, append(os.Environ(), besideVariable+"=1"))
	}
	return fmt.Errorf("this is a new OS snapshot, from which the node's configuration and credential can't be reached: %w", err)
}

// openSnapshot returns the folder of the snapshot that is being built, or "" outside a transaction.
func openSnapshot() (string, error) {
	dir, err := distro.OpenSnapshot()
	if err != nil {
		return "", fmt.Errorf("%w, so it is not guarded, and a kubelet can be selected there only by hand", err)
	}
	return dir, nil
}
