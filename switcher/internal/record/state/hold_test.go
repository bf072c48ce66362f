package state

import (
	"sync/atomic"
	"testing"
	"time"

	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/testing/testtree"
)

func TestLoaderWaitsForItsRelease(t *testing.T) {
	s := Store{testtree.New(t, testtree.Files{paths.Run + "/lock": "", pauseFile: "left by one who was killed"})}
	s.AwaitResume()
	release, err := s.PauseLoader()
	testtree.Must(t, err)
	var released atomic.Bool
	time.AfterFunc(50*time.Millisecond, func() {
		released.Store(true)
		release()
	})
	if s.AwaitResume(); !released.Load() {
		t.Fatal("it did not wait")
	}
}
