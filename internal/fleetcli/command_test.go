package fleetcli

import (
	"testing"
	"time"
)

func TestUntil(t *testing.T) {
	now := time.Date(2026, 12, 31, 22, 0, 0, 0, time.UTC)
	for text, want := range map[string]time.Duration{"23:30": 90 * time.Minute, "05:30": 450 * time.Minute, "5:30": 450 * time.Minute, "4h": 4 * time.Hour, "-1h": 0, "25:00": 0, "": 0} {
		if got, err := until(text, now); got.Sub(now) != want || (err != nil) != (want == 0) {
			t.Errorf("%q: %v, %v", text, got, err)
		}
	}
}
