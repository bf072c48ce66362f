package layout

import (
	"os"
	"testing"
	"time"

	"kubelet-switch/switcher/internal/kubever"
	"kubelet-switch/switcher/internal/testtree"
)

func TestReadSnapshot(t *testing.T) {
	const (
		tree, upper = snapshots + "/7/snapshot", overlays + "/7/etc"
		own, synced = tree + testtree.Sysconfig, tree + syncpoint + "/sysconfig/kubelet"
		v33, v34    = "KUBELET_VER=1.33\n", "KUBELET_VER=1.34\n"
	)
	for name, c := range map[string]struct {
		files     testtree.Files
		touched   bool
		overrides string // what it then selects
	}{
		"its own /etc":         {testtree.Files{own: v34}, false, "1.34"},
		"overlay, unchanged":   {testtree.Files{own: v33, upper + "/hosts": ""}, false, ""},
		"overlay, changed":     {testtree.Files{own: v33, upper + "/sysconfig/kubelet": v34}, false, "1.34"},
		"syncpoint, unchanged": {testtree.Files{own: v33, synced: v33}, false, ""},
		"syncpoint, changed":   {testtree.Files{own: v34, synced: v33}, false, "1.34"},
		"syncpoint, rewritten": {testtree.Files{own: v33, synced: v33}, true, "1.33"},
	} {
		live := testtree.New(t, testtree.Files{"/usr/bin/kubelet1.32": "", testtree.Sysconfig: "KUBELET_VER=1.32\n", tree + "/usr/bin/kubelet1.34": ""})
		testtree.Write(t, live, c.files)
		for file := range c.files {
			if !c.touched || file != own {
				testtree.Must(t, os.Chtimes(live.Data+file, time.Time{}, time.Unix(1e9, 0)))
			}
		}
		if p := (openSUSE{}).readSnapshot(live, "7"); kubever.Join(p.Kubelets) != "1.34" || p.Overrides != (c.overrides != "") || p.Overrides && p.Selected.String() != c.overrides {
			t.Errorf("%s: got %+v", name, p)
		}
	}
}
