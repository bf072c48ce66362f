package state

import (
	"encoding/json"

	"kubelet-switch/switcher/internal/sys/atomicfile"
	"kubelet-switch/switcher/internal/sys/paths"
)

const startFile = paths.Run + "/start"

// Start is the configuration and environment files that one invocation of the kubelet's unit started with.
type Start struct {
	Format     int             `json:"format"`
	Invocation string          `json:"invocation"`
	Membership Membership      `json:"member"`
	Files      map[string]File `json:"files"`
}

// NoteStart saves the files that the kubelet started with, replacing the previous start. If that fails, they stay unknown.
func (s Store) NoteStart(start Start) {
	start.Format = Format
	if data, err := json.Marshal(start); err == nil {
		_ = s.write(startFile, func(path string) error { return atomicfile.Write(path, data, 0o600) })
	}
}

// Start returns the saved start of an invocation, or the zero Start if none was saved.
func (s Store) Start(invocation string) Start {
	var start Start
	data, _ := s.read(startFile)
	if json.Unmarshal(data, &start) != nil || start.Format > Format || start.Invocation != invocation || invocation == "" {
		return Start{}
	}
	return start
}
