package rollout

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"kubelet-switch/switcher/internal/sys/apiserver"
)

func TestAnAPIServerMayRestart(t *testing.T) {
	for _, c := range []struct {
		away, refuses time.Duration
		ridesOut      bool
	}{{0, 10 * time.Second, true}, {5 * time.Minute, 30 * time.Second, true}, {time.Minute, time.Hour, false}, {time.Hour, 0, false}} {
		synctest.Test(t, func(t *testing.T) {
			began, r := time.Now(), Rollout{admitted: true, Progress: func(string) {}}
			err := r.patiently(t.Context(), func() error {
				switch since := time.Since(began); {
				case since < c.away:
					return &apiserver.Error{}
				case since < c.away+c.refuses:
					return &apiserver.Error{Status: http.StatusForbidden}
				}
				return nil
			})
			if (err == nil) != c.ridesOut {
				t.Errorf("away for %v, and refuses for %v: %v", c.away, c.refuses, err)
			}
		})
	}
}
