package plan

import (
	"fmt"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/sys/selinux"
	"kubelet-switch/switcher/internal/version"
)

const relabel = "to give the loader and the stored kubelets the label of the distribution's kubelet, run: kubelet-switch install"

// SELinux checks that the enforced policy lets systemd start a build through the loader, in the kubelet's usual domain.
// A rehearsal can't show this, because systemd does not start it.
func SELinux(n facts.Node, b version.Build) []finding.Finding {
	k, installed := n.Kubelets.Get(b)
	if n.Host == nil || !installed || k.Problem != "" {
		return nil
	}
	return Domain(n.Host.Starts[k.Path], n.Host.OwnStart)
}

// Domain compares a start through the loader with the start that the distribution would make.
func Domain(start, own selinux.Start) []finding.Finding {
	differs := fmt.Sprintf("the kubelet would run in the SELinux domain %s, and the distribution's kubelet runs in %s", start.Domain, own.Domain)
	switch {
	case start.Denied != "":
		return []finding.Finding{finding.Binary.Error(start.Denied).WithHint(relabel)}
	case start.Unknown != "":
		return []finding.Finding{finding.Unverified.Warning("whether SELinux lets systemd start the kubelet can't be determined: " + start.Unknown)}
	case start.Domain == "" || own.Domain == "" || start.Domain == own.Domain:
		return nil
	case start.Inherited: // no policy gives systemd what a kubelet needs
		return []finding.Finding{finding.Binary.Error(differs).WithHint("kubelet-switch must not be on a nosuid mount; " + relabel)}
	}
	return []finding.Finding{finding.Binary.Warning(differs).WithHint(relabel)}
}
