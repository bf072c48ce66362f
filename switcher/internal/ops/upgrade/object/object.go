// Package object compares two forms of a Kubernetes object by what they mean: the order of flags and of list items, the
// names of volumes and ports, and the spelling of a quantity make no difference. It does no I/O.
package object

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	yamlnode "go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/yaml"

	"kubelet-switch/switcher/internal/sys/staticpod"
)

// maxDepth is about twice that of the deepest field of a Deployment.
const maxDepth = 32

// Value is an object or a part of one. A nil Value is one that is not set.
type Value struct {
	// JSON is the value as it is written. For a flag it is the list of its values.
	JSON json.RawMessage
	// Pointer is its place, as in a JSON patch. A flag's is that of its first word.
	Pointer string
	// fields are a map's entries, or a list's items by [key]. A container also has each of its flags as --name.
	fields map[string]*Value
	// text is what a scalar or a flag is compared by.
	text string
	// words are the places of a flag's words.
	words []string
}

// Parse reads an object in YAML or JSON.
func Parse(text []byte) (*Value, error) {
	data, err := yaml.YAMLToJSON(text)
	if err != nil {
		return nil, err
	}
	v, err := parse(data, "", "")
	if err == nil && v.Get("kind") == nil {
		err = errors.New("it is not a Kubernetes object")
	}
	return v, err
}

// Get returns the value that some keys lead to.
func (v *Value) Get(keys ...string) *Value {
	for _, key := range keys {
		if v == nil {
			break
		}
		v = v.fields[key]
	}
	return v
}

// Keys returns the keys of a map, or of a list's items, in order.
func (v *Value) Keys() []string {
	if v == nil {
		return nil
	}
	return slices.Sorted(maps.Keys(v.fields))
}

// Text returns a string without its quotes, and any other value as JSON.
func (v *Value) Text() (text string) {
	if v != nil && json.Unmarshal(v.JSON, &text) != nil {
		return string(v.JSON)
	}
	return text
}

// Values returns those of a flag.
func (v *Value) Values() (values []string) {
	if v != nil && v.words != nil {
		_ = json.Unmarshal(v.JSON, &values) // addFlags has written it
	}
	return values
}

// Equal reports whether two values mean the same.
func Equal(a, b *Value) bool {
	return a == nil && b == nil || a != nil && b != nil && a.text == b.text && maps.EqualFunc(a.fields, b.fields, Equal)
}

// parse returns nil for a value that means the same as none. name is that of the map's entry which holds the value.
func parse(data json.RawMessage, name, pointer string) (v *Value, err error) {
	if strings.Count(pointer, "/") > maxDepth {
		return nil, fmt.Errorf("it is nested more than %d levels deep", maxDepth)
	}
	v = &Value{JSON: data, Pointer: pointer, fields: map[string]*Value{}}
	switch data[0] {
	case '{':
		err = v.parseMap(name)
	case '[':
		err = v.parseList(name)
	default:
		v.text = v.Text()
		if v.text == "" || name == "readOnly" && v.text == "false" || name == "protocol" && v.text == "TCP" {
			return nil, nil
		}
		return v, nil
	}
	if len(v.fields) == 0 && name != "emptyDir" {
		return nil, err
	}
	return v, err
}

func (v *Value) parseMap(name string) error {
	var entries map[string]json.RawMessage
	_ = json.Unmarshal(v.JSON, &entries) // it begins as a map, and is valid
	for key, data := range entries {
		field, err := parse(data, key, v.Pointer+"/"+escape(key))
		if err != nil {
			return err
		}
		if field == nil {
			continue
		}
		v.fields[key] = field
		if q, err := resource.ParseQuantity(field.text); err == nil && (name == "requests" || name == "limits") {
			field.text = strconv.FormatInt(q.MilliValue(), 10)
		}
	}
	switch name {
	case "containers", "initContainers":
		v.addFlags()
		v.numberPorts()
	case "spec":
		v.resolveVolumes()
	}
	return nil
}

func escape(key string) string { return strings.NewReplacer("~", "~0", "/", "~1").Replace(key) }

func (v *Value) parseList(name string) error {
	var items []json.RawMessage
	_ = json.Unmarshal(v.JSON, &items) // it begins as a list, and is valid
	for i, data := range items {
		item, err := parse(data, name, v.Pointer+"/"+strconv.Itoa(i))
		if err != nil {
			return err
		}
		if item != nil {
			v.fields["["+item.key(name)+"]"] = item
		}
	}
	return nil
}

// key identifies an item in a list.
func (v *Value) key(list string) string {
	switch list {
	case "containers", "initContainers", "env":
		return v.Get("name").Text()
	case "volumes":
		return cmp.Or(v.Get("hostPath", "path").Text(), v.Get("name").Text())
	case "volumeMounts":
		return v.Get("mountPath").Text()
	case "ports":
		return strings.TrimSuffix(cmp.Or(v.Get("containerPort"), v.Get("port")).Text()+"/"+v.Get("protocol").Text(), "/")
	}
	return v.Text()
}

// addFlags moves a container's flags out of its command and its arguments. The words that are left are compared in order.
func (v *Value) addFlags() {
	for _, list := range []string{"command", "args"} {
		var words []string
		all := v.Get(list)
		if all == nil || json.Unmarshal(all.JSON, &words) != nil {
			continue
		}
		rest := slices.Clone(words)
		for _, f := range staticpod.Flags(words) {
			flag := cmp.Or(v.fields["--"+f.Name], &Value{Pointer: all.Pointer + "/" + strconv.Itoa(f.Index)})
			values := append(flag.Values(), f.Value)
			for i := f.Index; i < f.Index+f.Count; i++ {
				flag.words, rest[i] = append(flag.words, all.Pointer+"/"+strconv.Itoa(i)), ""
			}
			flag.JSON, _ = json.Marshal(values)
			// Some releases of kubeadm sort the values of a flag that is repeated, and others don't.
			flag.text, v.fields["--"+f.Name] = "="+strings.Join(slices.Sorted(slices.Values(values)), "\n"), flag
		}
		all.fields, all.text = nil, strings.Join(slices.DeleteFunc(rest, func(word string) bool { return word == "" }), "\n")
		if all.text == "" {
			delete(v.fields, list)
		}
	}
}

// numberPorts compares a probe's port by its number.
func (v *Value) numberPorts() {
	for _, probe := range []string{"livenessProbe", "readinessProbe", "startupProbe"} {
		used := v.Get(probe, "httpGet", "port")
		for _, key := range v.Get("ports").Keys() {
			if port := v.Get("ports", key); used != nil && port.Get("name").Text() == used.text {
				used.text = port.Get("containerPort").Text()
			}
		}
	}
}

// resolveVolumes compares a mount by the volume that it shows, whatever that is called.
func (v *Value) resolveVolumes() {
	keys := map[string]string{}
	for _, key := range v.Get("volumes").Keys() {
		volume := v.Get("volumes", key)
		keys[volume.Get("name").Text()] = key
		delete(volume.fields, "name")
	}
	for _, container := range v.Get("containers").Keys() {
		mounts := v.Get("containers", container, "volumeMounts")
		for _, key := range mounts.Keys() {
			if name := mounts.Get(key, "name"); name != nil {
				name.text = cmp.Or(keys[name.text], name.text)
			}
		}
	}
}

// Line returns the line of a pointer in the text of an object, or that of the nearest part which the text has.
func Line(text []byte, pointer string) (line int) {
	var document yamlnode.Node
	if yamlnode.Unmarshal(text, &document) != nil || len(document.Content) == 0 {
		return 0
	}
	node := document.Content[0]
	for _, step := range strings.Split(pointer, "/")[1:] {
		var next *yamlnode.Node
		for i, child := range node.Content {
			if node.Kind == yamlnode.SequenceNode && step == strconv.Itoa(i) {
				next, line = child, child.Line
			} else if node.Kind == yamlnode.MappingNode && i%2 == 0 && step == escape(child.Value) {
				next, line = node.Content[i+1], child.Line
			}
		}
		if node = next; node == nil {
			break
		}
	}
	return line
}
