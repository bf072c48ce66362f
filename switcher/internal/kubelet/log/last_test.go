package log

import (
	"strings"
	"testing"
)

func TestLastErrorIsAnError(t *testing.T) {
	const (
		info = "Flag --node-ip has been deprecated, do without\nI0101 00:00:00.000000 1 a.go:1] \"Started\" config=<\n\tx\n >\n" +
			"W0101 00:00:00.000000 1 a.go:1] slow\n{\"msg\":\"Started\",\"v\":0}\n"
		ofPod = "E0101 00:00:00.000000 1 a.go:1] \"Error syncing pod\" err=\"ErrImageNeverPull\" pod=\"ns/etcd\"\n"
		other = "E0101 00:00:00.000000 1 a.go:1] \"Failed\" err=\"later\"\n"
	)
	for _, c := range []struct{ log, about, want string }{
		{info, "", ""},
		{ofPod + other + info, "", "Failed: later"},
		{ofPod + other + info, "ns/etcd", "Error syncing pod: ErrImageNeverPull"},
		{ofPod + strings.Replace(ofPod, "ErrImageNeverPull", "CrashLoopBackOff", 1), "ns/etcd", "Error syncing pod: ErrImageNeverPull"},
		{"kubelet: no such file\n", "", "kubelet: no such file"},
	} {
		if got := LastError(c.log, c.about); got != c.want {
			t.Errorf("%q about %q: got %q", c.log, c.about, got)
		}
	}
}
