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

// intentFile lies in the snapshot, so that one which continues it knows the same. In /etc it could be
// merged into the running system.
const intentFile = "/usr/lib/kubelet-switch/snapshot.json"

// intent is what a snapshot is meant to select.
type intent struct {
	Selected version.Minor `json:"selected"`
	// Chosen means that an operator has selected it there.
	Chosen bool `json:"chosen,omitempty"`
	// Overwriters are those whose writes have been seen to.
	Overwriters distro.Overwriters `json:"overwriters"`
	// Time tells a new record from one that came with the copy of the running system.
	Time time.Time `json:"time"`
}

func (g Runner) liveRoots() paths.Roots { return paths.Under(g.Observer.Roots.Data) }

func (g Runner) liveSelection() version.Minor {
	selected, _ := distro.Selected(g.Observer.Layout, g.liveRoots(), g.Observer.Launch().LookupEnv)
	return selected.Minor
}

// lastIntent is what we last saw in this snapshot. If we saw nothing, it is still the running system's.
func (g Runner) lastIntent() (last intent) {
	own, _ := g.Observer.Roots.Read(intentFile)
	inherited, _ := g.liveRoots().Read(intentFile)
	if !bytes.Equal(own, inherited) && json.Unmarshal(own, &last) == nil {
		return last
	}
	return intent{Selected: g.liveSelection(), Overwriters: g.Observer.Layout.Overwriters(g.liveRoots())}
}

// intent takes each change since then for an operator's, unless a package that has come since writes just that.
func (g Runner) intent() intent {
	i, overwriters := g.lastIntent(), g.overwriters()
	selected, _ := g.Observer.Selected()
	if selected != i.Selected && !selected.IsZero() && !overwriters.Wrote(selected, i.Overwriters) {
		i.Selected, i.Chosen = selected, selected != g.liveSelection()
	}
	i.Overwriters = overwriters
	return i
}

// noteIntent leaves a snapshot untouched of which there is nothing new to say.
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
