package launch

import (
	"net/netip"
	"strings"

	"kubelet-switch/switcher/internal/kubelet/sysconfig"
	"kubelet-switch/switcher/internal/sys/secret"
	"kubelet-switch/switcher/internal/version"
)

// NoteSecrets adds to set everything that may be a credential in the arguments, the environment and the configuration.
func (l Launch) NoteSecrets(unit Unit, set *secret.Set) {
	set.Read(l.Environ()...)
	for _, c := range l.Configs {
		set.Read(string(c.Data))
	}
	var inCredential bool
	for _, a := range l.Args {
		set.Read(a.Text)
		// A credential's value may be a separate argument, or several if its quotes are missing.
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

// isOpaque reports whether a variable's value may be a credential, whatever the variable's name. It is false for values
// that other messages need to show, such as a version, a path, a URL or a list of addresses.
func isOpaque(value string) bool {
	const shortest = 8
	_, notVersion := version.Parse(value)
	_, notAddress := netip.ParseAddr(value)
	return len(value) >= shortest && notVersion != nil && notAddress != nil && !strings.ContainsAny(value[:1], "/-") && !strings.Contains(value, "://") && !strings.Contains(value, ",")
}
