package facts

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"time"

	"kubelet-switch/switcher/internal/kubelet/headroom"
	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/preflight/rehearsal/full"
	"kubelet-switch/switcher/internal/preflight/rehearsal/full/judge"
	"kubelet-switch/switcher/internal/sys/cri"
	"kubelet-switch/switcher/internal/sys/paths"
)

// resultLife is how long the result of a full rehearsal stands for another one on the same inputs. It bounds the effect of a change that
// those don't show, such as a certificate that expires.
const resultLife = 10 * time.Minute

// FullRunner runs a full rehearsal: it really starts a kubelet, in a sandbox.
type FullRunner func(context.Context, full.Spec) (judge.Outcome, error)

// Full is the result of a full rehearsal, and of the checks for faults that its sandbox hides.
type Full struct {
	// NotRun says why the kubelet was not started. Unsupported means that this is expected on such a node.
	NotRun      string
	Unsupported bool
	// Denied means that the node forbids the sandbox, or the execution of the kubelet in it, as an SELinux policy may.
	Denied bool
	// NoHeadroom means that the kubelet was not started, or was stopped, because the node is low on memory.
	NoHeadroom bool
	judge.Outcome
	// BadCheckpoints maps each checkpoint that the kubelet failed on to its error. Outcome is from a start without them.
	BadCheckpoints map[string]string
	// CurrentToo means that the kubelet which an undo would start fails like the target.
	CurrentToo bool

	// BadCredential says why the kubelet's own kubeconfig can't be used.
	BadCredential string
	// MissingExecStartPre are the ExecStartPre programs that do not exist.
	MissingExecStartPre []launch.Arg
}

// RehearseFully starts the target with the given checkpoints replaced; a nil value leaves that file out. If the
// target fails, it also starts the rollback target, to find out whether the node already has the fault.
func (o *Observer) RehearseFully(ctx context.Context, n Node, target, back Rehearsed, checkpoints map[string][]byte, drained []string) *Full {
	full := target.Early
	if full == nil || len(target.Result.Fixes) > 0 {
		full = o.StartFully(ctx, n, target, checkpoints, drained)
	}
	full.MissingExecStartPre = n.Definition.MissingExecStartPre(o.Roots)
	if full.StartupError == "" && full.NewPod == "" {
		return full
	}
	if !back.Rehearse {
		full.CurrentToo = back.Build() == target.Build() && len(target.Edits) == 0
		return full
	}
	current := o.StartFully(ctx, n, back, nil, drained)
	full.CurrentToo = full.StartupError != "" && current.StartupError != "" || full.NewPod != "" && current.NewPod != ""
	return full
}

// StartFully starts one kubelet in the sandbox.
func (o *Observer) StartFully(ctx context.Context, n Node, r Rehearsed, checkpoints map[string][]byte, drained []string) *Full {
	o.Progress("rehearsing kubelet " + r.Build().String())
	socket, local := cri.Socket(r.Launch.Endpoint())
	if !local || r.Launch.UsesDocker(r.Minor) {
		return &Full{NotRun: "it needs a CRI runtime on a Unix socket", Unsupported: true}
	}
	k, _ := n.Kubelets.Get(r.Build())
	spec := full.Spec{Program: k.Resolved, Launch: r.Launch, Roots: o.Roots, Socket: socket, Limit: o.Limit, OwnPod: o.OwnPod, Drained: drained, Checkpoints: map[string][]byte{}}
	maps.Copy(spec.Checkpoints, checkpoints)
	spec.Build, spec.Since = fmt.Sprint(k.Version, k.ID.Size, k.Modified.UnixNano()), time.Now().Add(-resultLife)
	switch {
	case o.Passed:
		spec.Since = time.Time{}
	case o.Log.Enabled(ctx, slog.LevelDebug): // the kubelet's output is wanted
		spec.Since = time.Now()
	}
	spec.Printed = func(line string) { o.logOutput(k.Resolved, line) }
	for file, data := range r.Edits {
		if data == nil {
			spec.Gone = append(spec.Gone, file)
		}
	}
	// Always use the kubelet's own credential, even if kubelet-switch was given --kubeconfig.
	if kubeconfig := r.Launch.Path("kubeconfig", "", ""); kubeconfig != "" {
		client, err := o.Client(r.Launch, kubeconfig)
		if err != nil {
			return o.withoutCredential(r.Launch, err)
		}
		spec.Cluster, spec.NodeName = client, client.NodeName
	}
	// An unreadable checkpoint is not blamed; the kubelet's error is then reported unchanged.
	suspects, _ := o.Disk().Checkpoints(r.Launch.KubeletDir())
	result := &Full{BadCheckpoints: map[string]string{}}
	for {
		var err error
		result.Outcome, err = o.RunFully(ctx, spec)
		if err != nil {
			result.NotRun, result.Unsupported = err.Error(), errors.Is(err, full.ErrUnsupported)
			result.NoHeadroom, result.Denied = errors.Is(err, headroom.ErrShort), errors.Is(err, fs.ErrPermission)
			return result
		}
		file, named := judge.Checkpoint(result.StartupError, suspects)
		if !named {
			return result
		}
		result.BadCheckpoints[file], spec.Checkpoints[file] = result.StartupError, nil
		delete(suspects, file)
	}
}

func (o *Observer) withoutCredential(l launch.Launch, err error) *Full {
	bootstrap := l.Path("bootstrap-kubeconfig", "", "")
	switch {
	case errors.Is(err, fs.ErrPermission):
		return &Full{NotRun: "it needs root", Unsupported: true}
	case bootstrap != "" && paths.Under(o.Roots.Data).Exists(bootstrap):
		return &Full{NotRun: "the kubelet must first get a new credential: " + err.Error(), Unsupported: true}
	}
	return &Full{NotRun: err.Error(), BadCredential: err.Error()}
}
