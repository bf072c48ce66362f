package host

import (
	"regexp"
	"strings"
)

// OwnPod returns the UID of the pod that this process runs in, or "".
func OwnPod() string { return podOf(read("/proc/self/cgroup")) }

// podOf finds the pod UID in a cgroup path, in the format of either cgroup driver.
func podOf(cgroups string) string {
	match := regexp.MustCompile(`kubepods\S*[/-]pod([0-9a-f_-]{32,36})`).FindStringSubmatch(cgroups)
	if match == nil {
		return ""
	}
	return strings.ReplaceAll(match[1], "_", "-")
}
