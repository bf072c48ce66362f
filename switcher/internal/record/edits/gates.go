package edits

import (
	"bytes"
	"encoding/json"
	"maps"
	"reflect"

	"go.yaml.in/yaml/v3"

	"kubelet-switch/switcher/internal/kubelet/launch"
)

const gatesField = "featureGates"

func field(data []byte, path string) (launch.Field, bool) {
	return launch.ParseConfig("", data, false).Field(path)
}

func hasGates(data []byte) bool {
	_, ok := field(data, gatesField)
	return ok
}

// config is a parsed kubelet configuration.
type config struct {
	Gates map[string]bool `yaml:"featureGates"`
	Rest  map[string]any  `yaml:",inline"`
}

func readConfig(data []byte) (config, bool) {
	var c config
	err := yaml.Unmarshal(data, &c)
	return c, err == nil
}

func (c config) sameGate(name string, other config) bool {
	a, inA := c.Gates[name]
	b, inB := other.Gates[name]
	return a == b && inA == inB
}

func (f *file) revertGates(undo, after []byte) {
	want, wantOK := readConfig(undo)
	ours, oursOK := readConfig(after)
	if !wantOK || !oursOK {
		f.leave(gatesField, unsafeEdit)
		return
	}
	now, readable := readConfig(f.data)
	for _, name := range keysOf(want.Gates, ours.Gates) {
		what := name + " in " + gatesField
		switch {
		case want.sameGate(name, ours):
		case !readable:
			f.leave(what, unsafeEdit)
		case want.sameGate(name, now):
		case !ours.sameGate(name, now):
			f.leave(what, changed)
		case !hasGates(f.data):
			f.leave(what, gone)
		case !f.restoreGate(name, want):
			f.leave(what, unsafeEdit)
		}
	}
}

// restoreGate restores or removes one feature gate. It succeeds only if nothing else in the configuration changes.
func (f *file) restoreGate(name string, want config) bool {
	before, _ := readConfig(f.data)
	gates := map[string]bool{}
	maps.Copy(gates, before.Gates)
	var result []byte
	if on, wanted := want.Gates[name]; wanted {
		gates[name] = on
		result = withGate(f.data, name, on)
	} else {
		delete(gates, name)
		result = launch.ParseConfig("", f.data, false).Cut(gatesField + "." + name)
	}
	got, ok := readConfig(result)
	if result == nil || !ok || !maps.Equal(got.Gates, gates) || !reflect.DeepEqual(got.Rest, before.Rest) {
		return false
	}
	// The kubelet reads a file that begins with a brace as JSON, which allows less than YAML.
	if isJSON(f.data) && !isJSON(result) {
		return false
	}
	f.data = result
	return true
}

func isJSON(data []byte) bool { return json.Valid(bytes.TrimPrefix(data, []byte(bom))) }
