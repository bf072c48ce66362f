package launch

import (
	"fmt"
	"testing"
)

func TestPorts(t *testing.T) {
	for config, want := range map[string]string{
		"maxPods: 5\n": "[{0.0.0.0:10250 } {127.0.0.1:10248 }]",
		"address: 192.0.2.10\nreadOnlyPort: 10255\nhealthzPort: 0\nenableServer: false\n": "[{192.0.2.10:10255 c:2}]",
	} {
		l := Launch{Configs: []Config{ParseConfig("c", []byte(config), false)}}
		if got := fmt.Sprint(l.Ports()); got != want {
			t.Errorf("%q: %s", config, got)
		}
	}
}
