package apiserver

import (
	"testing"
	"time"
)

func TestProbeWindows(t *testing.T) {
	usual, startup := &probe{5, 10, 1, 3}, &probe{0, 10, 1, 30}
	c := containerSpec{LivenessProbe: usual, StartupProbe: startup}.container(nil)
	if c.ProbeWindow != 42*time.Second || c.InitialDelay != 5*time.Second || c.StartAllowance != 306*time.Second || !c.Killable {
		t.Errorf("%+v", c)
	}
	if c := (containerSpec{ReadinessProbe: usual}).container(nil); c.ProbeWindow != 31*time.Second || c.Killable {
		t.Errorf("%+v", c)
	}
}

func TestFlaps(t *testing.T) {
	now := time.Now()
	for name, c := range map[string]struct {
		Container
		want bool
	}{
		"never restarted":          {Container{Started: now}, false},
		"crashes":                  {Container{Started: now, Exit: Exit{ID: "a", Code: 1}}, true},
		"fails its probe":          {Container{Started: now, Exit: Exit{ID: "a", Code: 137}, Killable: true}, true},
		"recreated by a switch":    {Container{Started: now, Exit: Exit{ID: "a", Code: 137}}, false},
		"crashed after a long run": {Container{Started: now, Exit: Exit{ID: "a", Code: 1, Ran: time.Hour}}, false},
		"crashed long ago":         {Container{Started: now.Add(-time.Hour), Exit: Exit{ID: "a", Code: 1}}, false},
	} {
		if c.Flaps(now) != c.want {
			t.Error(name)
		}
	}
}
