// Package full runs the full rehearsal: it really starts a kubelet next to the live one, in a sandbox where it sees
// the runtime and the cluster through read-only proxies. It stops the kubelet as soon as every pod has a prediction.
package full

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"slices"
	"time"

	"github.com/godbus/dbus/v5"

	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/preflight/rehearsal/full/apiproxy"
	"kubelet-switch/switcher/internal/preflight/rehearsal/full/criproxy"
	"kubelet-switch/switcher/internal/preflight/rehearsal/full/judge"
	"kubelet-switch/switcher/internal/sys/cri"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/sandbox"
)

const (
	poll = 100 * time.Millisecond
	// minPatience is how long to wait for the next result from a kubelet that has started and has tried the new pod. On a
	// slow node the wait is as long as that took.
	minPatience = 20 * time.Second
	// grace is how long after Spec.Limit systemd stops the sandbox, in case this process hangs.
	grace = 30 * time.Second
)

var (
	// ErrUnavailable means that the kubelet was not started.
	ErrUnavailable = sandbox.ErrFullUnavailable
	// ErrUnsupported accompanies ErrUnavailable on a node that does not support a full rehearsal.
	ErrUnsupported = sandbox.ErrFullUnsupported
)

// Spec is one rehearsal.
type Spec struct {
	// Program is the kubelet's path on the host.
	Program string
	// Build tells that kubelet from any other, and is the same for a copy of it.
	Build string
	// Since is the time from which the result of a rehearsal with the same inputs is reused.
	Since time.Time
	// Launch may hold edits that are not on disk.
	Launch launch.Launch
	// Roots are the host's, or a snapshot's.
	Roots paths.Roots
	// Checkpoints replace the files at their paths. A nil value leaves the file out.
	Checkpoints map[string][]byte
	// Gone are files that the switch removes.
	Gone []string
	// Socket is the container runtime's socket.
	Socket string
	// Cluster is nil for a kubelet that has none. NodeName is the Node that its credential is for.
	Cluster  apiproxy.Cluster
	NodeName string
	Limit    time.Duration
	// Memory is the sandbox's memory limit, in bytes.
	Memory int64
	// OwnPod is the UID of a pod that gets no prediction.
	OwnPod string
	// Drained are the UIDs of the pods that a drain removes first. The kubelet is not shown them.
	Drained []string
	// Printed gets each line that the kubelet prints.
	Printed func(line string)
}

// Run returns what the kubelet would do, or ErrUnavailable, or the error of ctx. fs.ErrPermission accompanies
// ErrUnavailable if the node forbids the sandbox. Outcome.Taken is filled in even if there is an error.
func Run(ctx context.Context, spec Spec) (judge.Outcome, error) {
	outcome, err := run(ctx, spec)
	outcome.Taken = takenPorts(spec)
	return outcome, err
}

func run(ctx context.Context, spec Spec) (judge.Outcome, error) {
	limited, cancel := context.WithTimeout(ctx, spec.Limit)
	defer cancel()
	r, err := prepare(limited, spec)
	if err == nil {
		if earlier, found := recall(r.inputs, spec.Since); found {
			return r.withImages(ctx, earlier)
		}
		err = r.start(limited)
	}
	if ctx.Err() != nil && err != nil {
		return judge.Outcome{}, ctx.Err()
	}
	if err != nil {
		return judge.Outcome{}, err
	}
	ended := make(chan sandbox.Exit, 1)
	go func() { ended <- r.sandbox.Wait() }()
	r.watch(limited, ended)
	r.sandbox.Stop()
	if ctx.Err() != nil {
		return judge.Outcome{}, ctx.Err()
	}
	return r.conclude(ctx)
}

// rehearsal is one start of a kubelet.
type rehearsal struct {
	Spec
	sandbox  *sandbox.Full
	output   *output
	runtime  *criproxy.Proxy
	cluster  *apiproxy.Proxy // nil if there is none
	record   judge.Record
	identity identity
	view     sandbox.FullSpec
	// inputs is a digest of all that the kubelet gets to see.
	inputs string
}

// prepare reads all that the kubelet gets to see.
func prepare(ctx context.Context, spec Spec) (*rehearsal, error) {
	if err := sandbox.FullPossible(); err != nil {
		return nil, unavailable(err)
	}
	r := &rehearsal{Spec: spec, output: &output{printed: spec.Printed}, runtime: criproxy.New()}
	// List the runtime's pods first, so that a pod that starts in between does not look deleted from the cluster.
	running, err := cri.RunningPods(ctx, spec.Socket)
	if err != nil {
		return nil, unavailable(fmt.Errorf("the runtime can't list its pods: %w", err))
	}
	running = slices.DeleteFunc(running, func(p cri.RunningPod) bool { return p.UID == spec.OwnPod })
	r.record = judge.Record{Before: running, After: running, NodeName: spec.NodeName, ManifestsChanged: manifestsChanged(spec)}
	if spec.Cluster != nil {
		r.cluster = apiproxy.New(ctx, spec.Cluster, spec.NodeName, spec.Drained...)
	}
	if r.identity, err = newIdentity(spec.NodeName); err != nil {
		return nil, unavailable(err)
	}
	runtime := cri.Ask(ctx, spec.Socket)
	if r.view, err = newView(spec, r.identity, driver(runtime, spec)); err != nil {
		return nil, unavailable(err)
	}
	r.inputs = r.digest(runtime)
	return r, nil
}

func (r *rehearsal) start(ctx context.Context) error {
	systemd, err := service.Connect()
	if err != nil {
		return unavailable(err)
	}
	defer systemd.Close()
	r.sandbox, err = sandbox.StartFull(ctx, systemd, r.view, r.output)
	if refusal, ok := errors.AsType[dbus.Error](err); ok && refusal.Name == "org.freedesktop.DBus.Error.AccessDenied" {
		return fmt.Errorf("%w (%w)", err, fs.ErrPermission)
	}
	if err != nil {
		return err
	}
	for i, listener := range r.sandbox.Listeners {
		go r.serve(ctx, listener, r.view.Listen[i])
	}
	return nil
}

func unavailable(err error) error { return fmt.Errorf("%w: %w", ErrUnavailable, err) }

func (r *rehearsal) serve(ctx context.Context, listener net.Listener, at sandbox.Endpoint) {
	if at.Network == "unix" {
		r.runtime.Serve(ctx, listener, at.Address)
		return
	}
	r.cluster.Serve(ctx, listener, r.identity.certificate)
}

// watch returns when the kubelet has exited, has nothing more to report, or has timed out.
func (r *rehearsal) watch(ctx context.Context, ended <-chan sandbox.Exit) {
	tick := time.NewTicker(poll)
	defer tick.Stop()
	began := time.Now()
	lastPending, lastAnswer, patience := -1, began, minPatience
	for r.record.End == judge.Running {
		select {
		case exit := <-ended:
			r.record.End = judge.Exited
			if exit.Killed {
				r.record.End = judge.Killed
			}
		case <-ctx.Done():
			r.record.End = judge.Stopped
		case <-tick.C:
			outcome, pending := r.judge()
			starting := outcome.Inconclusive != "" || outcome.NewPodUntried
			if starting {
				patience = max(minPatience, time.Since(began))
			}
			if starting || pending != lastPending {
				lastPending, lastAnswer = pending, time.Now()
			}
			if pending == 0 || time.Since(lastAnswer) > patience {
				r.record.End = judge.Stopped
			}
		}
	}
}

func (r *rehearsal) judge() (judge.Outcome, int) {
	// Read the log last: a kubelet logs before it acts, so the judge never sees an action without its log line.
	r.record.Runtime = r.runtime.Tried()
	if r.cluster != nil {
		r.record.Cluster = new(r.cluster.Traffic())
	}
	r.output.mu.Lock()
	defer r.output.mu.Unlock()
	r.record.Log = &r.output.log
	r.record.Manifests = manifestPods(r.Roots, r.output.log.RefusedManifests())
	return judge.Judge(r.record)
}

// conclude lists the runtime's pods again, so that the live kubelet's actions are not blamed on the rehearsed one.
func (r *rehearsal) conclude(ctx context.Context) (judge.Outcome, error) {
	r.output.flush()
	var err error
	r.record.After, err = cri.RunningPods(ctx, r.Socket)
	if err != nil {
		return judge.Outcome{Inconclusive: "the runtime stopped answering: " + err.Error()}, ctx.Err()
	}
	outcome, pending := r.judge()
	if isVerbatim(r.Spec) && outcome.StartupError+outcome.Inconclusive == "" && !outcome.NotUnderstood {
		outcome.Validation = r.output.log.Validation()
	}
	// A failure may have a cause that the inputs don't show, and the next rehearsal must see that it is gone.
	if pending == 0 && outcome.StartupError+outcome.Inconclusive+outcome.OtherNode+outcome.NewPod == "" && !outcome.NotUnderstood && r.record.End == judge.Stopped &&
		(r.record.Cluster == nil || r.record.Cluster.Unreadable == "") {
		remember(r.inputs, outcome)
	}
	return r.withImages(ctx, outcome)
}

func (r *rehearsal) withImages(ctx context.Context, outcome judge.Outcome) (judge.Outcome, error) {
	if err := r.findMissingImages(ctx, outcome.Pods); err != nil {
		return judge.Outcome{Inconclusive: "the runtime can't list its images: " + err.Error()}, ctx.Err()
	}
	return outcome, nil
}

func (r *rehearsal) findMissingImages(ctx context.Context, pods []judge.Pod) error {
	present := map[string]bool{}
	for _, pod := range pods {
		for i, c := range pod.Containers {
			if c.Image.Name == "" {
				continue
			}
			if _, asked := present[c.Image.Name]; !asked {
				has, err := cri.HasImage(ctx, imageSocket(r.Spec), c.Image.Name)
				if err != nil {
					return err
				}
				present[c.Image.Name] = has
			}
			pod.Containers[i].Missing = !present[c.Image.Name]
		}
	}
	return nil
}
