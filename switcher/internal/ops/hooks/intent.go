package hooks

import (
	"bytes"
	"encoding/json"
	"maps"
	"time"

	"kubelet-switch/switcher/internal/distro"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/version"
)

// intentFile is inside the snapshot, so that a snapshot which continues this one inherits it. It is not in /etc, which
// could be merged into the running system.
const intentFile = "/usr/lib/kubelet-switch/snapshot.json"

// intent is what a snapshot is meant to select.
type intent struct {
	Selected version.Minor `json:"selected"`
	// Chosen means that an operator made this selection in the snapshot.
	Chosen bool `json:"chosen,omitempty"`
	// Overwriters are the packages whose writes to the selection have already been handled.
	Overwriters distro.Overwriters `json:"overwriters"`
	// Time distinguishes a new record from one that was copied from the running system.
	Time time.Time `json:"time"`
}

func (g Runner) liveRoots() paths.Roots { return paths.Under(g.Observer.Roots.Data) }

func (g Runner) liveSelection() version.Minor {
	selected, _ := distro.Selected(g.Observer.Layout, g.liveRoots(), g.Observer.Launch().LookupEnv)
	return selected.Minor
}

// lastIntent returns the intent last recorded in this snapshot, or else the running system's selection.
func (g Runner) lastIntent() (last intent) {
	own, _ := g.Observer.Roots.Read(intentFile)
	inherited, _ := g.liveRoots().Read(intentFile)
	if !bytes.Equal(own, inherited) && json.Unmarshal(own, &last) == nil {
		return last
	}
	return intent{Selected: g.liveSelection(), Overwriters: g.Observer.Layout.Overwriters(g.liveRoots())}
}

// intent returns the current intent. A changed selection counts as the operator's, unless a newly installed package
// writes exactly that selection.
func (g Runner) intent() intent {
	i, overwriters := g.lastIntent(), g.overwriters()
	selected, _ := g.Observer.Selected()
	if selected != i.Selected && !selected.IsZero() && !overwriters.Wrote(selected, i.Overwriters) {
		i.Selected, i.Chosen = selected, selected != g.liveSelection()
	}
	i.Overwriters = overwriters
	return i
}

// noteIntent records the intent in the snapshot. If nothing has changed, it writes nothing.
func (g Runner) noteIntent(selected version.Minor, chosen bool) error {
	i, last := intent{selected, chosen, g.overwriters(), time.Now()}, g.lastIntent()
	if i.Selected == last.Selected && i.Chosen == last.Chosen && maps.Equal(i.Overwriters, last.Overwriters) {
		return nil
	}
	data, err := json.Marshal(i)
	if err != nil {
		return err
	}
	return g.Observer.Disk().Write(intentFile, data, 0o644)
}
