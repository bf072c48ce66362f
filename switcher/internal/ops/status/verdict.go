package status

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/ops/fleet"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/secret"
	"kubelet-switch/switcher/internal/version"
)

// Digests returns one of what a verdict depends on: the node's kubelets, their settings, and its last reset. The other is of the
// distribution's kubelets alone.
func (rep Reporter) Digests(n facts.Node) (setup, distribution string) {
	var kubelets []string
	for _, k := range n.Kubelets {
		if !k.Automatic { // automatic copies are added and removed all the time
			kubelets = append(kubelets, fmt.Sprint(k.Path, k.ID.Size, k.Modified.Unix()))
		}
	}
	slices.Sort(kubelets) // the original order depends on which versions are known
	settings := slices.Concat(launch.Texts(n.Launch.Args), n.Launch.Environ())
	for _, c := range n.Launch.Configs {
		settings = append(settings, string(c.Data))
	}
	history, _ := state.Store{Roots: rep.Observer.Roots}.History() // an unreadable history only makes a verdict stale
	for _, e := range history {
		if e.Trigger == state.ResetTrigger {
			settings = append(settings, e.ID)
		}
	}
	// A digest of a weak password could be guessed, and anyone may read a Node.
	var secrets secret.Set
	n.Launch.NoteSecrets(n.Definition, &secrets)
	const enough = 16
	setup = launch.Launch{}.Digest(append(kubelets, n.Selection().String(), secrets.Hide(strings.Join(settings, "\n"))))[:enough]
	return setup, launch.Launch{}.Digest(slices.DeleteFunc(kubelets, func(k string) bool { return strings.HasPrefix(k, paths.Store) }))[:enough]
}

func (rep Reporter) setup(n facts.Node) string {
	setup, _ := rep.Digests(n)
	return setup
}

// PublishVerdict writes the verdict of a check on the Node. n is the node as the check saw it, and
// target is the requested version.
func (rep Reporter) PublishVerdict(ctx context.Context, n facts.Node, v plan.Verdict, target string) error {
	o := rep.Observer
	kubeconfig := o.Credential(n.Launch, n.Joined)
	if _, err := version.Parse(target); err != nil || kubeconfig == "" {
		return errors.New("there is no target, or no cluster to publish to")
	}
	client, err := o.Client(n.Launch, kubeconfig)
	if err != nil {
		return err
	}
	node := n.Cluster.Node
	if node == nil {
		status, err := client.Node(ctx)
		if err != nil {
			return err
		}
		node = &status
	}
	verdict := fleet.Verdict{Target: target, Time: n.Now.UTC().Truncate(time.Second), Ready: v.OK, Kubelet: node.Version, Setup: rep.setup(n), Via: v.Via}
	if v.Pods != nil {
		verdict.Pods = &fleet.Pods{Restarted: len(v.Pods.Restarted), Rejected: len(v.Pods.Rejected)}
	}
	if serversWereGiven(n) {
		oldest, _ := version.Span(n.Cluster.Servers)
		verdict.APIVersion = oldest.Minor
	}
	// The node is read again: an edit during the check makes its verdict stale at once.
	now, err := o.Node(&state.State{})
	if err != nil {
		return err
	}
	annotations := rep.annotations(now)
	annotations[fleet.VerdictKey], err = verdict.Encode(v.Findings)
	if err != nil {
		return err
	}
	return client.Annotate(ctx, annotations)
}

// Refresh updates the Node's annotations, if those that the report saw are out of date.
func (rep Reporter) Refresh(r Report) {
	if r.annotations == nil {
		return
	}
	n, err := rep.Observer.Node(&state.State{})
	if err != nil {
		return
	}
	for key, value := range rep.annotations(n) {
		if r.annotations[key] != value {
			rep.Publish() // the timer tries again
			return
		}
	}
}
