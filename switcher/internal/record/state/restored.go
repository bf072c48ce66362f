package state

import (
	"fmt"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/version"
)

// Restored is a file that was restored from the last good configuration.
type Restored struct {
	File string `json:"file"`
	// Kept is the path where the edited file was saved. It is empty if the file was missing.
	Kept string `json:"kept,omitempty"`
}

func (r Restored) String() string {
	if r.Kept == "" {
		return "the last good " + r.File + " was restored, since the file was missing"
	}
	return "the last good " + r.File + " was restored; your edited file is saved as " + r.Kept
}

// Restored returns the history's description of a change that restores a last good file.
func (c Change) Restored() Restored { return Restored{c.Path, c.SaveAs} }

// RestoredFinding returns the warning that the change restored a last good file.
func (c Change) RestoredFinding(kubelet version.Minor) finding.Finding {
	return finding.Config.Warning(fmt.Sprintf("kubelet %s was not healthy with the edited files, so %s", kubelet, c.Restored())).
		At(finding.Source{File: c.Path}).WithHint("to try again: correct the file, and run kubelet-switch restart")
}
