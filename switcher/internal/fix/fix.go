// Package fix mends a kubelet's arguments and configuration where that has only one meaning.
// It removes by exact name, only what the target has rejected, and keeps the rest byte for byte.
package fix

import (
	"bytes"
	"maps"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/launch"
	"kubelet-switch/switcher/internal/paths"
	"kubelet-switch/switcher/internal/rehearsal"
)

// Input is what a fix is worked out from.
type Input struct {
	Tree paths.Overlay
	Unit launch.Unit
	// ExtraArgs is the distribution's file of extra arguments.
	ExtraArgs string
	// GateDefaults are the current kubelet's. It is called only if a gate was rejected.
	GateDefaults func() map[string]bool
}

// Mend returns the tree with one cause taken out. It is false if that must be left to the operator.
func Mend(n Input, c rehearsal.Cause) (paths.Overlay, bool) {
	l := launch.Resolve(n.Tree, n.Unit)
	data, err := n.Tree.Read(c.File)
	if err != nil {
		return n.Tree, false
	}
	var mended []byte
	if i := slices.IndexFunc(l.Configs, func(config launch.Config) bool { return config.Path == c.File }); i >= 0 {
		if c.Kind == rehearsal.UnknownGate && harmlessGate(n, l, c.Name) {
			mended = withoutField(l.Configs[i], "featureGates."+c.Name)
		}
	} else if c.File == n.ExtraArgs || c.File == paths.KubeadmFlags {
		mended = mendArguments(n, l, c, data)
	}
	if mended == nil || bytes.Equal(mended, data) {
		return n.Tree, false
	}
	tree := paths.Overlay{Roots: n.Tree.Roots, Files: map[string][]byte{}}
	maps.Copy(tree.Files, n.Tree.Files)
	tree.Files[c.File] = mended
	return tree, true
}

func mendArguments(n Input, l launch.Launch, c rehearsal.Cause, data []byte) []byte {
	if mended := plainPunctuation(data, c.Line); !bytes.Equal(mended, data) {
		return mended
	}
	for _, f := range l.Flags() {
		if f.Source.File != c.File {
			continue
		}
		var mended []byte
		switch {
		case c.Kind == rehearsal.UnknownFlag && f.Name == c.Name && harmlessFlag(l, f):
			mended = withoutFlag(data, l, f)
		case c.Kind == rehearsal.UnknownGate && f.Name == "feature-gates" && harmlessGate(n, l, c.Name),
			// Labels count only when a Node registers, so the Node keeps this one.
			c.Kind == rehearsal.Label && f.Name == "node-labels":
			mended = withoutEntry(data, l, f, c.Name)
		}
		if mended != nil {
			return mended
		}
	}
	return nil
}

// harmlessFlag knows the removed flags that a kubelet behaves the same without. A binary can say that it
// lacks a flag, but not what the flag did, so this is the one list that is kept by hand.
func harmlessFlag(l launch.Launch, f launch.Flag) bool {
	on := launch.Setting{Value: f.Value, Set: true}.Bool(true)
	switch f.Name {
	case "container-runtime": // remote is the only kind left
		return f.Value == "remote"
	case "allow-privileged", "logtostderr": // now always so
		return on
	case "alsologtostderr", "pod-infra-container-image": // the runtime picks and pins the sandbox image
		return true
	case "network-plugin", "network-plugin-mtu", "cni-bin-dir", "cni-conf-dir", "cni-cache-dir", "docker-endpoint", "image-pull-progress-deadline":
		// Only the built-in Docker support read these.
		endpoint := l.Get("container-runtime-endpoint", "containerRuntimeEndpoint")
		return endpoint.Set && !strings.Contains(endpoint.Value, "dockershim") && l.Get("container-runtime", "").Or("remote") == "remote"
	}
	return false
}

// harmlessGate is true if the gate only restates the current kubelet's default. A gate that the current
// kubelet doesn't list has graduated, and is on.
func harmlessGate(n Input, l launch.Launch, name string) bool {
	byDefault, listed := n.GateDefaults()[name]
	return !slices.ContainsFunc(l.Gate(name), func(s launch.Setting) bool { return s.Bool(true) != (byDefault || !listed) })
}
