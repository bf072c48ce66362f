package state

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/sys/paths"
)

// Container is a container that ran before a switch.
type Container struct {
	ID string `json:"id"`
	// Name is namespace/pod/container.
	Name   string `json:"name"`
	PodUID string `json:"podUID,omitempty"`
	Static bool   `json:"static,omitempty"`
}

// Pods says what a switch does to the running pods, each as namespace/name.
type Pods struct {
	Kept      int      `json:"kept"`
	Restarted []string `json:"restarted"`
	Rejected  []string `json:"rejected"`
	Unjudged  []string `json:"unjudged"`
	// Harmed were healthy before the switch, and the kubelet then rejected, evicted, killed them or left them unready.
	Harmed []Harmed `json:"harmed,omitzero"`
}

// NoPods returns a Pods whose lists are empty in JSON, and not null.
func NoPods() *Pods {
	return &Pods{Restarted: []string{}, Rejected: []string{}, Unjudged: []string{}, Harmed: []Harmed{}}
}

// Harmed is a pod that a switch has harmed, or would harm.
type Harmed struct {
	Pod string `json:"pod"`
	// Reason is the kubelet's code, such as Evicted or OutOfcpu. Message is its free text, which must stay on the node.
	Reason  string `json:"reason"`
	Message string `json:"message"`
	// Recovered says whether the pod was healthy again after the undo. It is nil if there was no undo.
	Recovered *bool `json:"recovered,omitempty"`
}

func (h Harmed) String() string {
	text := h.Pod + " (" + strings.TrimSuffix(h.Reason+": "+h.Message, ": ") + ")"
	switch {
	case h.Recovered == nil:
		return text
	case *h.Recovered:
		return text + ", which came back after the undo"
	}
	return text + ", which did not come back after the undo"
}

// Public returns h without free text. A reason that is not a plain code is left out too.
func (h Harmed) Public() Harmed {
	isText := func(r rune) bool { return r > unicode.MaxASCII || !unicode.IsLetter(r) }
	h.Reason, h.Message = cmp.Or(h.Reason[:strings.IndexFunc(h.Reason+" ", isText)], "Failed"), ""
	return h
}

// Describe names a few harmed pods, and counts the rest.
func Describe(harmed []Harmed) string {
	var texts []string
	for _, h := range harmed {
		texts = append(texts, h.String())
	}
	return finding.Names(texts)
}

// Rewritten returns a copy of the pods in which each harmed one has been passed through a function.
func (p *Pods) Rewritten(rewrite func(Harmed) Harmed) *Pods {
	if p == nil {
		return nil
	}
	pods := *p
	pods.Harmed = slices.Clone(p.Harmed)
	for i, h := range pods.Harmed {
		pods.Harmed[i] = rewrite(h)
	}
	return &pods
}

// Pod is what the cluster said of a running pod before a switch.
type Pod struct {
	UID string `json:"uid"`
	// Healthy means that it was Ready, and none of its containers had been restarting.
	Healthy bool `json:"healthy,omitempty"`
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
	if e.Pods != nil && len(e.Pods.Harmed) > 0 {
		effects = append(effects, "harmed: "+Describe(e.Pods.Harmed))
	}
	for _, name := range slices.Sorted(maps.Keys(e.Allocatable)) {
		effects = append(effects, fmt.Sprintf("allocatable %s %s to %s", name, cmp.Or(e.Allocatable[name].From, "0"), cmp.Or(e.Allocatable[name].To, "0")))
	}
	for _, s := range e.Scripts {
		effects = append(effects, "ran "+strings.TrimSuffix(strings.TrimPrefix(s.Path, paths.Scripts+"/")+": "+s.Error, ": "))
	}
	return append(effects, e.Fixes...)
}

// Counts is Effects without the names of pods and scripts.
func (e Entry) Counts() (counts []string) {
	pods := cmp.Or(e.Pods, &Pods{})
	for _, c := range []struct {
		n    int
		what string
	}{
		{len(e.Evicted), "pods evicted"}, {pods.Kept, "pods kept"}, {len(pods.Restarted), "pods restarted"}, {len(pods.Rejected), "pods rejected"},
		{len(pods.Harmed), "pods harmed"}, {len(pods.Unjudged), "pods unjudged"}, {len(e.Scripts), "scripts run"},
	} {
		if c.n == 1 {
			c.what = strings.Replace(c.what, "s ", " ", 1)
		}
		if c.n > 0 {
			counts = append(counts, fmt.Sprint(c.n, " ", c.what))
		}
	}
	e.Evicted, e.Pods, e.Scripts = nil, nil, slices.DeleteFunc(slices.Clone(e.Scripts), func(s ScriptRun) bool { return s.Error == "" || e.Error != "" })
	return append(counts, e.Effects()...)
}
