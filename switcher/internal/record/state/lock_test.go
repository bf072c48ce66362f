package state

import (
	"testing"
	"testing/synctest"
	"time"

	"kubelet-switch/switcher/internal/testing/testtree"
)

func TestOnlyAChoreIsWaitedFor(t *testing.T) {
	for _, c := range []struct {
		holder string
		holds  time.Duration
		gets   bool
	}{
		{CleanUp + " by root", 5 * time.Second, true},
		{CleanUp + " by root", time.Hour, false},
		{"use 1.34 by ada", 5 * time.Second, false},
		{"use 1.34 by ada", time.Millisecond, true},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := Store{testtree.New(t, nil)}
			release, err := s.Lock(t.Context(), c.holder, false)
			testtree.Must(t, err)
			time.AfterFunc(c.holds, release)
			unlock, err := s.Lock(t.Context(), "rollback by bob", false)
			if err == nil {
				unlock()
			}
			if (err == nil) != c.gets {
				t.Errorf("%s holds the lock for %s: %v", c.holder, c.holds, err)
			}
			time.Sleep(c.holds)
		})
	}
}
