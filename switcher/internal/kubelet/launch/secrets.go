package launch

import (
	"net/netip"
	"strings"

	"kubelet-switch/switcher/internal/kubelet/sysconfig"
	"kubelet-switch/switcher/internal/sys/secret"
	"kubelet-switch/switcher/internal/version"
)

// NoteSecrets tells a set of all that may be a credential in the arguments, the environment and the configuration.
func (l Launch) NoteSecrets(unit Unit, set *secret.Set) {
	set.Read(l.Environ()...)
	for _, c := range l.Configs {
		set.Read(string(c.Data))
	}
	var inCredential bool
	for _, a := range l.Args {
		set.Read(a.Text)
		// A credential's value may stand by itself, and falls into several words where it has lost its quotes.
		if name, _, _ := strings.Cut(a.Text, "="); strings.HasPrefix(name, "-") {
			inCredential = secret.IsName(name)
		} else if inCredential {
			set.Add(a.Text)
		}
	}
	for k, v := range l.values(unit, []string{sysconfig.Key, sysconfig.PinKey}) {
		if v.secret && !k.isFlag() && (secret.IsName(k.name) || isOpaque(v.text)) {
			set.Add(v.text)
		}
	}
}

// isOpaque is true of a variable's value that is nothing which the node's other messages need to name, such as a
// version, a path, a URL or a list of addresses. Whatever its variable is called, it may be a credential.
func isOpaque(value string) bool {
	const shortest = 8
	_, notVersion := version.Parse(value)
	_, notAddress := netip.ParseAddr(value)
	return len(value) >= shortest && notVersion != nil && notAddress != nil && !strings.ContainsAny(value[:1], "/-") && !strings.Contains(value, "://") && !strings.Contains(value, ",")
}
