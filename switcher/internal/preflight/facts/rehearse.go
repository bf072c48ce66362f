package facts

import (
	"context"
	"sync"

	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/preflight/fix"
	"kubelet-switch/switcher/internal/preflight/rehearsal/config"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/version"
)

// Edits maps file paths to the contents that replace them.
type Edits map[string][]byte

// Start is a start of a kubelet that a switch would make.
type Start struct {
	Minor version.Minor
	Pin   string
	Edits Edits
	// Rehearse is false if the kubelet can't or need not be rehearsed.
	Rehearse bool
	// Running means that this kubelet runs on these very settings, which shows more than a config rehearsal would.
	Running bool
	// Early is its full rehearsal, if that has come first. A kubelet that has started on these very settings has validated them too.
	Early *Full
	// Fix allows edits that remove the settings that the kubelet rejects.
	Fix bool
}

func (s Start) Build() version.Build { return version.Build{Minor: s.Minor, Pin: s.Pin} }

// Rehearsed is a start and the result of its rehearsal. Its Edits include the fixes.
type Rehearsed struct {
	Start
	Launch launch.Launch
	Result fix.Result
	// Full is nil if no full rehearsal was wanted.
	Full *Full
}

// Unrehearsed returns the result for a kubelet that has no complaint, without running it.
func (o *Observer) Unrehearsed(ctx context.Context, n Node, start Start) Rehearsed {
	start.Running = true
	return o.rehearse(ctx, n, start)
}

// Rehearse rehearses the target and the rollback target in parallel. It adds each file that it would fix to n.Files.
func (o *Observer) Rehearse(ctx context.Context, n *Node, target, back Start) (ofTarget, ofBack Rehearsed) {
	var wg sync.WaitGroup
	wg.Go(func() { ofBack = o.rehearse(ctx, *n, back) })
	ofTarget = o.rehearse(ctx, *n, target)
	wg.Wait()
	for file := range ofTarget.Edits {
		o.readFile(n, file)
	}
	return ofTarget, ofBack
}

func (o *Observer) rehearse(ctx context.Context, n Node, start Start) Rehearsed {
	k, _ := n.Kubelets.Get(start.Build())
	current, _ := n.Kubelets.Get(n.RollbackTarget())
	stage := config.Stage{Run: o.runLogged, Limit: o.Limit, OtherMachine: o.Tree}
	input := fix.Input{Tree: paths.Overlay{Roots: o.Roots, Files: start.Edits}, Unit: o.unitWith(n, start.Edits), GateDefault: stage.GateDefaults(ctx, current)}
	digest := func(l launch.Launch) string { return l.Digest(launch.Texts(l.Args)) }
	var validated string // the settings on which the kubelet has started already
	if start.Early != nil && start.Early.Validation != nil {
		validated = digest(launch.Resolve(input.Tree, input.Unit))
	}
	input.Rehearse = func(l launch.Launch) config.Outcome {
		if !start.Rehearse || start.Running || o.Passed {
			return config.Outcome{Accepted: l}
		}
		if validated != "" && digest(l) == validated {
			return config.Accepted(k, l, *start.Early.Validation)
		}
		o.Log.Info("rehearsing the configuration", "kubelet", k.Resolved)
		return stage.Rehearse(ctx, k, l)
	}
	r := Rehearsed{Start: start}
	if start.Fix {
		r.Result = fix.Apply(input)
	} else {
		r.Result = fix.Look(input)
	}
	r.Edits, r.Launch = r.Result.Tree.Files, r.Result.Launch
	return r
}
