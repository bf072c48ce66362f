package state

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"kubelet-switch/switcher/internal/finding"
)

// Container is a container that ran before a switch.
type Container struct {
	ID string `json:"id"`
	// Name is namespace/pod/container.
	Name string `json:"name"`
}

// Pods says what a switch does to the running pods, each as namespace/name.
type Pods struct {
	Kept      int      `json:"kept"`
	Restarted []string `json:"restarted"`
	Rejected  []string `json:"rejected"`
	Unjudged  []string `json:"unjudged"`
}

func (p Pods) String() string {
	text := fmt.Sprintf("%d kept", p.Kept)
	for _, group := range []struct {
		name string
		pods []string
	}{{"restarted", p.Restarted}, {"rejected", p.Rejected}, {"unjudged", p.Unjudged}} {
		if len(group.pods) > 0 {
			text += "; " + group.name + ": " + finding.Names(group.pods)
		}
	}
	return text
}

// Amounts are a resource's quantity before and after a switch.
type Amounts struct {
	From string `json:"from"`
	To   string `json:"to"`
}

// Effects describes a switch's side effects, such as evicted pods and restored files, in short phrases.
func (e Entry) Effects() []string {
	var effects []string
	if len(e.Evicted) > 0 {
		effects = append(effects, "evicted: "+finding.Names(e.Evicted))
	}
	for _, r := range e.Restored {
		effects = append(effects, r.String())
	}
	if e.Pods != nil && e.Pods.Kept+len(e.Pods.Restarted)+len(e.Pods.Rejected)+len(e.Pods.Unjudged) > 0 {
		effects = append(effects, "pods: "+e.Pods.String())
	}
	for _, name := range slices.Sorted(maps.Keys(e.Allocatable)) {
		effects = append(effects, fmt.Sprintf("allocatable %s %s to %s", name, cmp.Or(e.Allocatable[name].From, "0"), cmp.Or(e.Allocatable[name].To, "0")))
	}
	return append(effects, e.Fixes...)
}
