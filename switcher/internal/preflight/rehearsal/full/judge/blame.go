package judge

import (
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/launch"
)

// Subject returns the id that fits a kubelet's last error.
func Subject(said string) finding.ID {
	for _, subject := range []struct {
		word string
		id   finding.ID
	}{{"reserv", finding.Reserved}, {"swap", finding.Swap}, {"cgroup", finding.Cgroup}, {"client certificate", finding.Certificate}} {
		if strings.Contains(strings.ToLower(said), subject.word) {
			return subject.id
		}
	}
	return finding.Start
}

// Checkpoint returns the checkpoint file that a kubelet's last error names.
func Checkpoint(said string, checkpoints map[string][]byte) (file string, named bool) {
	for _, file := range slices.Sorted(maps.Keys(checkpoints)) {
		if names(said, path.Base(file)) {
			return file, true
		}
	}
	return "", false
}

// Blame returns the setting whose name or value appears in a kubelet's error, or else the file that the error names.
// The longest match wins.
func Blame(said string, l launch.Launch) finding.Source {
	const shortest = 3 // shorter text matches almost any error
	var best finding.Source
	var length int
	try := func(text string, at finding.Source) {
		if len(text) >= shortest && len(text) >= length && text != "true" && text != "false" && names(said, text) {
			best, length = at, len(text)
		}
	}
	for _, c := range l.Configs {
		for _, f := range c.Fields() {
			// A key such as memory or port is also a plain word.
			if f.Key.Value != strings.ToLower(f.Key.Value) && f.Path != "apiVersion" {
				try(f.Key.Value, f.Source)
			}
			try(f.Value.Value, f.Source)
			for _, item := range f.Value.Content {
				if item.Value != "" && !strings.Contains(f.Value.Tag, "map") {
					try(item.Value, f.Source)
				}
			}
		}
	}
	for _, f := range l.Flags() {
		if strings.Contains(f.Name, "-") {
			try(f.Name, f.Source)
		}
		try(f.Value, f.Source)
	}
	if file := regexp.MustCompile(`[ "](/[\w./-]*\w)`).FindStringSubmatch(said); length == 0 && file != nil {
		return finding.Source{File: file[1]}
	}
	return best
}

// names reports whether text contains word as a whole word.
func names(text, word string) bool {
	pattern, err := regexp.Compile(`(^|[^\w.])` + regexp.QuoteMeta(word) + `($|[^\w/])`)
	return err == nil && pattern.MatchString(text)
}
