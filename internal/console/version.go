package console

import (
	"cmp"
	"runtime/debug"
)

// Release is the version that this source is, or leads to. The Makefile reads it from here, and a test checks that the RPM
// spec and the Plans match it.
const Release = "0.2.0"

// tag and commit are set by the Makefile. Without it, the commit is the one that Go has recorded, if any.
var tag, commit string

// PrintVersion prints the version, the tag and the commit. With brief, the text has only the version.
func (o *Output) PrintVersion(brief bool) error {
	type document struct {
		Version string `json:"version"`
		// Tag is empty for a snapshot.
		Tag    string `json:"tag"`
		Commit string `json:"commit"`
	}
	v := document{Release, tag, commit}
	if info, ok := debug.ReadBuildInfo(); ok && commit == "" {
		for _, s := range info.Settings {
			if s.Key == "vcs.revision" {
				v.Commit = s.Value
			}
		}
	}
	return Show(o, v, nil, func(v document) {
		o.Line("kubelet-switch %s", v.Version)
		if !brief {
			o.Line("tag: %s", cmp.Or(v.Tag, "none, this is a snapshot"))
			o.Line("commit: %s", cmp.Or(v.Commit, "unknown"))
		}
	})
}
