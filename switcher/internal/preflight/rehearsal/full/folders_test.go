package full

import (
	"fmt"
	"maps"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/sandbox"
	"kubelet-switch/switcher/internal/testing/testtree"
)

const kubeletDir = paths.KubeletDir + "/"

func foldersOf(t *testing.T, roots paths.Roots, args string) sandbox.FullSpec {
	v := &view{of: Spec{Roots: roots, Launch: launchOf(args, "")}, FullSpec: sandbox.FullSpec{Files: map[string][]byte{}}}
	testtree.Must(t, v.addFolders())
	return v.FullSpec
}

func TestUnknownFilesAreWritableAndSocketsAbsent(t *testing.T) {
	roots := testtree.New(t, testtree.Files{
		kubeletDir + "next.db": "a", kubeletDir + "next/year/state": "b", kubeletDir + "next/driver": "#!", kubeletDir + "next/dangling": "-> /nowhere",
		kubeletDir + "next/link": "-> " + kubeletDir + "pods", kubeletDir + "pods/u1/volumes/v/data": "volume", kubeletDir + "plugins/csi/staged": "volume",
	})
	t.Chdir(roots.Data + kubeletDir) // a socket's path must be short
	testtree.Must(t, os.Chmod("next/driver", 0o755))
	testtree.Must(t, syscall.Mkfifo("next/pipe", 0o600))
	for _, socket := range []string{"next.sock", "next/year/api.sock"} {
		listener, err := net.Listen("unix", socket)
		testtree.Must(t, err)
		t.Cleanup(func() { _ = listener.Close() })
	}
	v := foldersOf(t, roots, "")
	got := strings.ReplaceAll(fmt.Sprint(slices.Sorted(maps.Keys(v.Files)), v.Folders, v.Executable, v.Shown), kubeletDir, "")
	if want := "[next.db next/driver next/year/state] [/var/lib/kubelet next next/year pods/u1] [next/driver] []"; got != want {
		t.Errorf("files, folders, executable and shown are\n%s, want\n%s", got, want)
	}
}

func TestVolumesStayAbsentInANestedRootFolder(t *testing.T) {
	roots := testtree.New(t, testtree.Files{kubeletDir + "data/pods/u1/volumes/v/data": "volume", kubeletDir + "data/pods/u1/userns": "record"})
	if v := foldersOf(t, roots, "--root-dir="+kubeletDir+"data"); !slices.Equal(slices.Collect(maps.Keys(v.Files)), []string{kubeletDir + "data/pods/u1/userns"}) {
		t.Errorf("%s", v.Files)
	}
}

func TestForeignDataIsNotCopiedWithoutEnd(t *testing.T) {
	large := strings.Repeat("x", maxBytes/2+1)
	files := testtree.Files{kubeletDir + "big/1": large, kubeletDir + "big/2": large, kubeletDir + "loop/again": "-> .", kubeletDir + "pki/key": "k"}
	for i := range maxEntries + 10 {
		files[fmt.Sprint(kubeletDir, "many/", i)] = "x"
	}
	v := foldersOf(t, testtree.New(t, files), "")
	if len(v.Files) > maxEntries+2 || string(v.Files[kubeletDir+"pki/key"]) != "k" || !slices.Equal(v.Shown, []string{kubeletDir + "big/2"}) {
		t.Errorf("%d files are copied, and %s is shown", len(v.Files), v.Shown)
	}
}
