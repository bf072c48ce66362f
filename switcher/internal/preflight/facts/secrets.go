package facts

import (
	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/secret"
)

// noteSecrets queues a launch for Hide to search for credentials. Earlier ones are kept: an undo may have replaced
// the file whose credential an error quotes.
func (o *Observer) noteSecrets(unit launch.Unit, l launch.Launch) {
	o.secretsMu.Lock()
	defer o.secretsMu.Unlock()
	o.unsearched = append(o.unsearched[max(0, len(o.unsearched)-maxUnsearched):], resolved{unit, l})
}

// maxUnsearched is more launches than one decision reads. It bounds the memory of a process that waits for a long time.
const maxUnsearched = 16

type resolved struct {
	unit   launch.Unit
	launch launch.Launch
}

// Hide hides the node's credentials in a text that stays on the node.
func (o *Observer) Hide(text string) string {
	if text == "" {
		return ""
	}
	return o.Secrets().Hide(text)
}

// Secrets returns the node's known credentials. A caller may add to them.
func (o *Observer) Secrets() *secret.Set {
	o.secretsMu.Lock()
	defer o.secretsMu.Unlock()
	if o.secrets == nil {
		unit, _ := o.writtenUnit() // an unreadable unit names no file
		o.secrets, o.unsearched = &secret.Set{}, append(o.unsearched, resolved{unit, launch.Resolve(o.Roots, unit)})
	}
	for _, s := range o.unsearched {
		s.launch.NoteSecrets(s.unit, o.secrets)
		for _, file := range []string{s.launch.Path("kubeconfig", "", paths.Kubeconfig), s.launch.Path("bootstrap-kubeconfig", "", ""), o.Kubeconfig} {
			data, _ := o.Roots.Read(file) // an unreadable file can't be quoted either
			o.secrets.Read(string(data))
		}
	}
	o.unsearched = nil
	return o.secrets
}

// LastError returns the last error of one invocation of the kubelet, or "". If about is set, only an error that
// mentions it counts.
func (o *Observer) LastError(invocation, about string) string {
	return o.Hide(o.Systemd.LastError(invocation, about))
}
