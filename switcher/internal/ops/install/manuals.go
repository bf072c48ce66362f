package install

import (
	"path"
	"strings"

	"kubelet-switch/packaging"
)

const (
	localShare     = "/usr/local/share"
	bashCompletion = "bash-completion/completions/kubelet-switch"
)

// manuals lists the man page and the completions, each as its path under a share folder and its name in packaging.
var manuals = [][2]string{
	{"man/man8/kubelet-switch.8", "kubelet-switch.8"},
	{bashCompletion, "completions/kubelet-switch.bash"},
	{"zsh/site-functions/_kubelet-switch", "completions/kubelet-switch.zsh"},
	{"fish/vendor_completions.d/kubelet-switch.fish", "completions/kubelet-switch.fish"},
}

// putManuals installs the manuals, unless a package provides them, the program is outside /usr, or /usr is read-only.
func (w *work) putManuals(program string) {
	if !strings.HasPrefix(program, "/usr/") || w.disk.Has(path.Join("/usr/share", bashCompletion)) || w.disk.Roots.ReadOnly(localShare) || w.leavesOut(localShare) {
		return
	}
	for _, m := range manuals {
		w.put(path.Join(localShare, m[0]), packaging.File(m[1]), 0o644)
	}
}

func (w *work) removeManuals() {
	for _, m := range manuals {
		if !w.disk.Roots.ReadOnly(localShare) {
			w.remove(path.Join(localShare, m[0]))
		}
	}
}
