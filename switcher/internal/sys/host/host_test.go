package host

import (
	"errors"
	"os"
	"testing"
)

func TestPodsMemory(t *testing.T) {
	const v1, v2 = "inactive_file 1\ntotal_inactive_file 30\n", "active_file 5\ninactive_file 30\n"
	for dir, files := range map[string][2]string{
		"/kubepods.slice":                       {"/memory.current", v2},
		"/kubelet.slice/kubelet-kubepods.slice": {"/memory.current", v2},
		"/memory/kubepods":                      {"/memory.usage_in_bytes", v1},
	} {
		root := t.TempDir()
		err := errors.Join(os.MkdirAll(root+dir, 0o755), os.WriteFile(root+dir+files[0], []byte("100\n"), 0o644), os.WriteFile(root+dir+"/memory.stat", []byte(files[1]), 0o644))
		if got := podsMemory(root); err != nil || got != 70 {
			t.Errorf("%s: %d, %v", dir, got, err)
		}
	}
}
