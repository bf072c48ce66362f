// Package controlplane foresees what kubeadm's step would do to the control plane of this node, saves etcd before it, and
// verifies the control plane after it. It asks the programs concerned: kubeadm, the new components and the API server.
// Check changes nothing, except that it may pull images.
package controlplane

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/ops/upgrade/kubeadm"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/apiserver"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/staticpod"
	"kubelet-switch/switcher/internal/version"
)

// Upgrade is kubeadm's step on one control-plane node.
type Upgrade struct {
	*facts.Observer
	Node    facts.Node
	Cluster kubeadm.Cluster
	Step    kubeadm.Step
	// Target is the version of the control plane after the step.
	Target version.Build
	// Kubeadm makes the step. Kubeadms are all that the node has.
	Kubeadm  kubeadm.Program
	Kubeadms []kubeadm.Program
	// Programs are the node's paths of the new components that were downloaded, by name. NoPrograms says why any is missing.
	Programs   map[string]string
	NoPrograms string
	// MayPull allows pulling the images that kubeadm would pull.
	MayPull    bool
	Unattended bool
	// Assumed means that another node has yet to apply the target, so the dry run of this node's step still shows the old version.
	Assumed bool
}

// Foreseen is the result of Check.
type Foreseen struct {
	Findings []finding.Finding
	// Changes are those that kubeadm makes by itself, or from its configuration.
	Changes []state.ObjectChange
}

func (f *Foreseen) add(found ...finding.Finding) { f.Findings = append(f.Findings, found...) }

// replacement is a manifest that kubeadm would replace.
type replacement struct {
	name      string
	now, next staticpod.Pod
}

func (r replacement) container() staticpod.Container { return r.next.Container(r.name) }

// checker is one run of Check.
type checker struct {
	Upgrade
	// self has the node's credential, and admin that of kubeadm.
	self, admin *apiserver.Client
	input       kubeadm.Input
	// former returns what the kubeadm of the running version makes in a phase, if the operator adds nothing.
	former map[string]func() (kubeadm.DryRun, error)
}

// Check returns what would be lost or would fail in the step, given its dry run.
func (u Upgrade) Check(ctx context.Context, dryRun kubeadm.DryRun) (all Foreseen) {
	c := checker{Upgrade: u}
	var manifests []replacement
	err := c.connect(ctx)
	if err == nil && u.Assumed {
		dryRun, err = u.Kubeadm.Render(ctx, c.input, kubeadm.ControlPlanePhase)
	}
	if err == nil {
		manifests, err = c.replacements(dryRun, staticpod.Components...)
	}
	if err != nil {
		all.add(u.unknown("what kubeadm would do to the control plane", err))
		return all
	}
	withEtcd := sync.OnceValues(func() ([]replacement, error) {
		etcd, err := c.etcdReplacement(ctx)
		return slices.Concat(manifests, etcd), err
	})
	rehearsed := make(chan struct{})
	for _, part := range together([]func(*Foreseen){
		func(f *Foreseen) {
			manifests, err := withEtcd()
			if err != nil {
				f.add(u.unknown("what kubeadm would do to etcd's manifest", err))
			}
			for _, r := range manifests {
				c.compareManifest(f, r)
				f.add(slices.Concat(c.wrongVersion(r), c.shadowed(r), c.unmountable(r), c.expired(r, manifests))...)
			}
			f.add(c.notAdmitted(ctx, manifests)...)
			f.add(c.missingImages(ctx, manifests)...)
			<-rehearsed // which frees the room of the downloads
			f.add(c.checkEtcd(ctx, manifests)...)
		},
		func(f *Foreseen) {
			defer close(rehearsed)
			f.add(c.rehearse(ctx, manifests)...)
		},
		func(f *Foreseen) { c.compareAddon(ctx, f, kubeadm.CoreDNSPhase, nil) },
		func(f *Foreseen) { c.compareAddon(ctx, f, kubeadm.KubeProxyPhase, nil) },
		func(f *Foreseen) { c.compareAddon(ctx, f, kubeadm.BootstrapPhase, dryRun.Objects) },
		func(f *Foreseen) { f.add(c.removedAPIs(ctx)...) },
	}, func(check func(*Foreseen)) (f Foreseen) {
		check(&f)
		return f
	}) {
		all.Findings, all.Changes = append(all.Findings, part.Findings...), append(all.Changes, part.Changes...)
	}
	return all
}

// together maps the items in parallel.
func together[T, R any](items []T, do func(T) R) []R {
	results := make([]R, len(items))
	var wg sync.WaitGroup
	for i, item := range items {
		wg.Go(func() { results[i] = do(item) })
	}
	wg.Wait()
	return results
}

// unknown is the finding for a failed look-up.
func (u Upgrade) unknown(what string, err error) finding.Finding {
	f := finding.Unverified.Warning(what + " can't be determined: " + err.Error()).Publicly(what + " can't be determined")
	if u.Unattended {
		return f.As(finding.Error).WithHint("fix the cause; to go on without knowing, add --ignore unverified")
	}
	return f
}

// replacements pairs the manifests of some components with those that a dry run shows.
func (c *checker) replacements(d kubeadm.DryRun, components ...string) (all []replacement, err error) {
	if c.Step.Skips(kubeadm.ControlPlanePhase) {
		return nil, nil
	}
	for _, name := range components {
		r, file := replacement{name: name}, staticpod.File(name)
		if d.Files[file] == nil {
			return nil, errors.New("its dry run does not show " + file)
		}
		if r.next, err = staticpod.Parse(file, d.Files[file]); err != nil {
			return nil, err
		}
		if r.now, err = staticpod.Read(c.Roots, file); err != nil {
			return nil, err
		}
		noteSecrets(c.Secrets(), r.now, r.next)
		all = append(all, r)
	}
	return all, nil
}

// Running returns the oldest version among the manifests of this node's components, or zero.
func Running(roots paths.Roots) (oldest version.Build) {
	for _, name := range staticpod.Components {
		pod, _ := staticpod.Read(roots, staticpod.File(name))
		if v := version.Pinned(pod.Container(name).Version()); !v.IsZero() && (oldest.IsZero() || version.Compare(v.Pin, oldest.Pin) < 0) {
			oldest = v
		}
	}
	return oldest
}

// connect sets the clients, and what kubeadm renders from.
func (c *checker) connect(ctx context.Context) error {
	self, selfErr := c.Client(c.Node.Launch, c.Credential(c.Node.Launch, c.Node.Joined))
	admin, adminErr := c.Client(c.Node.Launch, paths.AdminKubeconfig)
	server, readErr := staticpod.Read(c.Roots, staticpod.File(staticpod.APIServer))
	if err := cmp.Or(selfErr, adminErr, readErr); err != nil {
		return err
	}
	const annotation = "kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint"
	endpoint, err := netip.ParseAddrPort(server.Metadata.Annotations[annotation])
	if err != nil {
		return fmt.Errorf("%s: the annotation %s: %w", server.File, annotation, err)
	}
	c.self, c.admin = self.Patient("the node"), admin.Patient("kubeadm")
	c.input = kubeadm.Input{Cluster: c.Cluster, Version: c.Target.Pin, Node: self.NodeName, Endpoint: endpoint, Patches: c.Step.Patches.Directory}
	c.former = map[string]func() (kubeadm.DryRun, error){}
	for _, phase := range []string{kubeadm.ControlPlanePhase, kubeadm.EtcdPhase, kubeadm.CoreDNSPhase, kubeadm.KubeProxyPhase, kubeadm.BootstrapPhase} {
		c.former[phase] = sync.OnceValues(func() (kubeadm.DryRun, error) { return c.renderFormer(ctx, phase) })
	}
	return nil
}

// renderFormer uses the new kubeadm if the node has no other. formerDefaults covers what the two make differently.
func (c *checker) renderFormer(ctx context.Context, phase string) (kubeadm.DryRun, error) {
	running, in := cmp.Or(Running(c.Roots), c.Target), c.input
	in.Cluster, in.Version, in.Patches = c.Cluster.WithoutExtras(), running.Pin, ""
	if former := kubeadm.Pick(c.Kubeadms, running); former.Path != "" {
		if d, err := former.Render(ctx, in, phase); err == nil {
			return d, nil
		}
	}
	return c.Kubeadm.Render(ctx, in, phase)
}

func (c *checker) removedAPIs(ctx context.Context) (found []finding.Finding) {
	if c.Step.Apply == "" {
		return nil
	}
	apis, err := c.admin.RemovedAPIs(ctx, c.Target.Minor)
	if len(apis) > 0 {
		found = append(found, finding.UsesRemovedAPIs(apis, c.Target.Minor.String()))
	}
	if err != nil { // at most a warning is missed
		found = append(found, c.unknown("whether clients use a removed API", err).As(finding.Warning).WithHint(""))
	}
	return found
}
