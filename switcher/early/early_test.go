package early

import (
	"encoding/json"
	"os"
	"testing"

	"kubelet-switch/switcher/internal/paths"
	"kubelet-switch/switcher/internal/sysconfig"
	"kubelet-switch/switcher/internal/testtree"
)

func TestTakesWhatOpenSUSEWrites(t *testing.T) {
	const file = "## Path:\tSystem/Management\n## Default: \"\"\n#\nKUBELET_VER=1.34\n\nKUBELET_EXTRA_ARGS=\"--container-runtime-endpoint=unix:///run/crio.sock -v=2\"\n"
	if got := plainSelection(file); got != "1.34" || selectionFile != paths.Sysconfig || loader != paths.Loader {
		t.Fatalf("got %q from %s, for %s", got, selectionFile, loader)
	}
}

func FuzzAgreesWithTheFullReader(f *testing.F) {
	var table struct{ Cases []struct{ File string } }
	data, err := os.ReadFile("../../testdata/cases/sysconfig.json")
	testtree.Must(f, err)
	testtree.Must(f, json.Unmarshal(data, &table))
	for _, c := range table.Cases {
		f.Add(c.File)
	}
	f.Fuzz(func(t *testing.T, file string) {
		if short := plainSelection(file); short != "" {
			if full, err := sysconfig.Selected([]byte(file), sysconfig.NoEnv); full.String() != short {
				t.Fatalf("the short cut reads %s, and the full reader %q (%v)", short, full, err)
			}
		}
	})
}
