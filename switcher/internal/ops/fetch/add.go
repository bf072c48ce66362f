// Package fetch adds kubelets to the store, from a mirror, a URL or a file, and removes them. No download is run before
// its checksum and its signature are verified, and a kubelet's first run is in the sandbox. A failure leaves the store unchanged.
package fetch

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/record/edits"
	"kubelet-switch/switcher/internal/sys/release"
	"kubelet-switch/switcher/internal/sys/vfs"
	"kubelet-switch/switcher/internal/version"
)

// Stored is what Add or Remove did.
type Stored struct {
	OK       bool              `json:"ok"`
	Changed  bool              `json:"changed"`
	Findings []finding.Finding `json:"findings"`
	Minor    version.Minor     `json:"minor"`
	Version  string            `json:"version"`
	Path     string            `json:"path"`
	// SHA256 is the checksum of the source, if the source was read.
	SHA256 string `json:"sha256,omitempty"`
	// Proof is signature or checksum, if either was verified.
	Proof binaries.Proof `json:"proof,omitempty"`
}

func stored(pin string, changed bool) Stored {
	return Stored{OK: true, Changed: changed, Findings: []finding.Finding{}, Minor: version.Pinned(pin).Minor, Version: pin, Path: binaries.StorePath(pin)}
}

// Fetcher adds and removes the kubelets in one node's store.
type Fetcher struct {
	*engine.Engine
	Client Downloader
	// Mirror has the layout of dl.k8s.io.
	Mirror string
	// A program that has Sums must have one of them. Any other program of a release must be signed as Trust says, or else is
	// added to Unsigned.
	Sums     release.Sums
	Trust    release.Trust
	Unsigned *Unsigned
	// Ask gets the version of a newly fetched kubelet, which is its first run.
	Ask binaries.Asker
}

// Add stores the kubelet that text names: a version, a URL or a file.
func (s Fetcher) Add(ctx context.Context, text string) (Stored, error) {
	done, err := s.add(ctx, text)
	if err != nil && !done.Changed {
		err = fmt.Errorf("%w; nothing was added", err)
	} else if err != nil {
		err = fmt.Errorf("kubelet %s was added, but: %w", done.Version, err)
	}
	return done, err
}

func (s Fetcher) add(ctx context.Context, text string) (Stored, error) {
	from, err := s.locate(ctx, text)
	if err != nil {
		return Stored{}, err
	}
	if k, usable := s.inStore(ctx, from.pin); usable && from.url == s.release(from.pin, from.name).url && s.wrongSum(k) == nil {
		return s.commit(ctx, from.pin, nil)
	}
	in, err := s.Observer.Store().Begin()
	if err != nil {
		return Stored{}, err
	}
	defer in.Discard()
	sum, err := s.fetch(ctx, from, in)
	if err != nil {
		return Stored{}, binaries.DiskFailure(err)
	}
	kubeadm := s.kubeadmOfImage(vfs.Native(in.File))
	if kubeadm != nil {
		defer kubeadm.Discard()
	}
	pin, err := s.examine(ctx, from, in)
	if err != nil {
		return Stored{}, binaries.DiskFailure(err)
	}
	done, err := s.commit(ctx, pin, in)
	done.SHA256 = sum
	if err == nil && kubeadm != nil {
		_ = kubeadm.CommitKubeadm() // only an upgrade needs it, and says if it is missing
	}
	return done, err
}

// examine turns the fetched file into a runnable kubelet, and returns its version.
func (s Fetcher) examine(ctx context.Context, from source, in *binaries.Incoming) (string, error) {
	if err := s.unpack(in); err != nil {
		return "", fmt.Errorf("%s: %w", from, err)
	}
	if err := in.Seal(); err != nil {
		return "", err
	}
	s.Progress("asking it for its version, in the sandbox")
	reported, err := s.Ask(ctx, in.Name())
	got, _ := version.Parse(reported)
	want, _ := version.Parse(from.pin)
	switch {
	case ctx.Err() != nil:
		return "", ctx.Err()
	case err != nil:
		return "", fmt.Errorf("%s %w", from, err)
	case version.Pinned(reported).Pin != reported:
		return "", fmt.Errorf("%s reports %s, which is not a full version such as v1.34.3", from, reported)
	case from.pin != "" && got != want:
		return "", from.otherVersion(reported)
	}
	return reported, nil
}

// commit moves a kubelet into the store, unless the same build is there. Either way it is marked as explicitly added.
func (s Fetcher) commit(ctx context.Context, pin string, in *binaries.Incoming) (Stored, error) {
	unlock, err := s.Lock(ctx, engine.NewJob(engine.Options{}, plan.Goal{Version: pin}, "add"), os.Getenv(engine.ScriptVariable) == "") // a script would wait for its own switch
	if err != nil {
		return Stored{}, err
	}
	defer unlock()
	k, usable := s.inStore(ctx, pin)
	switch {
	case !usable && in == nil:
		return Stored{}, fmt.Errorf("kubelet %s was removed just now: try again", pin)
	case !usable:
		err = in.Commit(pin)
	case in != nil && edits.SHA256(in.Name()) != edits.SHA256(k.Resolved):
		return Stored{}, fmt.Errorf("the store has another build of %s; to replace it, first run: kubelet-switch remove %s", pin, k.Build())
	}
	if err != nil { // a sync can fail after the rename
		_, isThere := s.inStore(ctx, pin)
		return Stored{Changed: isThere, Version: pin}, binaries.DiskFailure(err)
	}
	done := stored(pin, !usable)
	done.Proof = k.Proof
	if !usable {
		done.Proof = in.Proof
	}
	return done, s.Observer.Store().Claim(pin)
}

// inStore looks up a stored kubelet. One that is only slow to report its version counts as usable.
func (s Fetcher) inStore(ctx context.Context, pin string) (k binaries.Kubelet, usable bool) {
	all, _ := s.Observer.Store().List() // Begin reports what is wrong with the store
	k, ok := all.Get(version.Pinned(pin))
	if !ok {
		return k, false
	}
	one := binaries.Kubelets{k}
	one.Recall(s.Observer.Roots)
	one.Probe(ctx, s.Observer.Version, k.Minor)
	return one[0], one[0].Problem == "" || one[0].NoAnswer
}

// Provide adds the target of a goal, unless the node already has a working copy of it.
func (s Fetcher) Provide(ctx context.Context, g plan.Goal) error {
	n, err := s.Observer.Node(s.Store.Peek())
	if err != nil || g.Rollback || n.Control.Refusal.ID != "" {
		return err
	}
	asked := g.Text()
	if asked == "" {
		asked = n.Selection().String()
	}
	if g.IsLatest() {
		s.Observer.Ask(ctx, &n, facts.Questions{Servers: s.Servers})
		asked = n.Cluster.OldestServer().String()
	}
	want, err := version.Parse(asked)
	if err != nil {
		return nil //nolint:nilerr // there is no target, and the checks say why
	}
	s.Observer.Probe(ctx, &n, want.Minor)
	if k, ok := n.Kubelets.Pick(asked); ok && (k.Problem == "" || k.NoAnswer) {
		return nil
	}
	_, err = s.Add(ctx, asked)
	return err
}

// CheckSum checks the target of a goal against Sums, wherever that kubelet came from.
func (s Fetcher) CheckSum(ctx context.Context, g plan.Goal) error {
	if len(s.Sums) == 0 {
		return nil
	}
	n, err := s.Observer.Node(s.Store.Peek())
	if err != nil {
		return err
	}
	s.Observer.Probe(ctx, &n, plan.Involved(n, g)...)
	if g.IsLatest() {
		s.Observer.Ask(ctx, &n, facts.Questions{Servers: s.Servers})
	}
	k, installed := n.Kubelets.Get(plan.Choose(n, plan.Rules{}, g).Target.Build())
	if err := s.wrongSum(k); installed && err != nil {
		return fmt.Errorf("%w; the node was not switched", err)
	}
	return nil
}

func (s Fetcher) wrongSum(k binaries.Kubelet) error {
	want := s.Sums.For(k.Version, "kubelet")
	if want == nil {
		return nil
	}
	if sum := edits.SHA256(k.Resolved); !slices.Contains(want, sum) {
		return fmt.Errorf("%s %w: its SHA-256 is %s, and --sha256 says %s", k.Path, ErrChecksum, cmp.Or(sum, "unknown"), strings.Join(want, " or "))
	}
	return nil
}
