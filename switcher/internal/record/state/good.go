package state

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"reflect"
	"slices"
	"time"

	"kubelet-switch/switcher/internal/sys/atomicfile"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/version"
)

const (
	// goodFile is separate from state.json, because an older release would drop a field that it doesn't know.
	goodFile = paths.State + "/last-good.json"
	// maxGood is enough for the running minor, and for a rollback of a rollback.
	maxGood = 3
)

// Good is the last good configuration of one minor version: the files that it started with, and was healthy with.
type Good struct {
	Minor version.Minor `json:"minor"`
	// Time is when these files were first seen to be good.
	Time       time.Time       `json:"time"`
	Membership Membership      `json:"member"`
	Files      map[string]File `json:"files"`
}

// File is a copy of a file.
type File struct {
	Data []byte      `json:"data"`
	Mode fs.FileMode `json:"mode"`
}

// Membership identifies a node's membership in a cluster. It changes when the node is reset or joins another cluster.
type Membership struct {
	// Kubeconfig is empty for a kubelet with no cluster. Cluster is a digest of the cluster that it names.
	Kubeconfig string `json:"kubeconfig"`
	Cluster    string `json:"cluster"`
	// Dir is the kubelet's root folder. Pods identifies its pods folder, and changes if that is recreated, as after a reset.
	Dir  string `json:"dir"`
	Pods string `json:"pods"`
}

type goodDocument struct {
	Format int    `json:"format"`
	Good   []Good `json:"good"`
}

func (s Store) readGood() (goodDocument, error) {
	var d goodDocument
	data, err := s.read(goodFile)
	if data == nil || err != nil {
		return d, err
	}
	err = json.Unmarshal(data, &d)
	switch {
	case d.Format > Format:
		return goodDocument{Format: d.Format}, fmt.Errorf("%s has format %d, and this kubelet-switch knows only %d", goodFile, d.Format, Format)
	case err != nil:
		return goodDocument{}, fmt.Errorf("%s %w: %w", goodFile, ErrDamaged, err)
	}
	return d, nil
}

// Good returns the last good configurations, the newest last.
func (s Store) Good() ([]Good, error) {
	d, err := s.readGood()
	return d.Good, err
}

// KeepGood saves a last good configuration. It replaces the one for the same minor, and all with a different Member.
func (s Store) KeepGood(g Good) error {
	d, err := s.readGood()
	if d.Format > Format {
		return err
	}
	if len(d.Good) > 0 {
		newest := d.Good[len(d.Good)-1]
		newest.Time = g.Time
		if reflect.DeepEqual(newest, g) {
			return nil
		}
	}
	all := append(slices.DeleteFunc(d.Good, func(old Good) bool { return old.Minor == g.Minor || old.Membership != g.Membership }), g)
	data, err := json.Marshal(goodDocument{Format, all[max(0, len(all)-maxGood):]})
	if err != nil {
		return err
	}
	return s.write(goodFile, func(path string) error { return atomicfile.Write(path, append(data, '\n'), 0o600) })
}
