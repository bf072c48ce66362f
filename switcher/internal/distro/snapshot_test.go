package distro

import (
	"os"
	"testing"
	"time"

	"kubelet-switch/switcher/internal/testing/testtree"
	"kubelet-switch/switcher/internal/version"
)

func fstab(upper string, lower ...string) string {
	var dirs string
	for _, number := range lower {
		dirs += "/sysroot" + overlays + "/" + number + "/etc:"
	}
	return "overlay /etc overlay defaults,lowerdir=" + dirs + "/sysroot/etc,upperdir=/sysroot" + overlays + "/" + upper + "/etc,x-initrd.mount 0 0\n"
}

func TestOpenSnapshotNeverTakesTheLowestLayerForEtc(t *testing.T) {
	const bare = snapshots + "/7/snapshot"
	live := testtree.New(t, testtree.Files{bare + testtree.Sysconfig: ""})
	if dir, err := openSnapshot(live, live.Data+bare); dir != live.Data+bare {
		t.Error(dir, err)
	}
	testtree.Write(t, live, testtree.Files{overlays + "/7/etc/fstab": ""})
	for _, named := range []string{live.Data + bare, ""} {
		if dir, err := openSnapshot(live, named); err == nil {
			t.Errorf("%q gives %s", named, dir)
		}
	}
}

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
		"its own /etc":       {testtree.Files{own: v34}, false, "1.34"},
		"overlay, unchanged": {testtree.Files{own: v33, upper + "/hosts": ""}, false, ""},
		"overlay, changed":   {testtree.Files{own: v33, upper + "/sysconfig/kubelet": v34}, false, "1.34"},
		"overlay, continued": {testtree.Files{
			own: v33, upper + "/hosts": "", overlays + "/6/etc/sysconfig/kubelet": v34, "/etc/fstab": fstab("5"), tree + "/etc/fstab": fstab("7", "6", "5"),
		}, false, "1.34"},
		"overlay, on the live one": {testtree.Files{
			own: v33, upper + "/hosts": "", overlays + "/5/etc/sysconfig/kubelet": v34, "/etc/fstab": fstab("5"), tree + "/etc/fstab": fstab("7", "6", "5"),
		}, false, ""},
		"overlay, on an old one": {testtree.Files{own: v33, upper + "/hosts": "", "/etc/fstab": fstab("5"), tree + "/etc/fstab": fstab("7", "3")}, false, "1.33"},
		"syncpoint, unchanged":   {testtree.Files{own: v33, synced: v33}, false, ""},
		"syncpoint, changed":     {testtree.Files{own: v34, synced: v33}, false, "1.34"},
		"syncpoint, rewritten":   {testtree.Files{own: v33, synced: v33}, true, "1.33"},
	} {
		live := testtree.New(t, testtree.Files{"/usr/bin/kubelet1.32": "", testtree.Sysconfig: "KUBELET_VER=1.32\n", tree + "/usr/bin/kubelet1.34": ""})
		testtree.Write(t, live, c.files)
		for file := range c.files {
			if !c.touched || file != own {
				testtree.Must(t, os.Chtimes(live.Data+file, time.Time{}, time.Unix(1e9, 0)))
			}
		}
		if p := (openSUSE{}).readSnapshot(live, "7"); version.Join(p.Kubelets) != "1.34" || p.Overrides != (c.overrides != "") || p.Overrides && p.Selected.String() != c.overrides {
			t.Errorf("%s: got %+v", name, p)
		}
	}
}
