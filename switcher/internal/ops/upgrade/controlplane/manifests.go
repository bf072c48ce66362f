package controlplane

import (
	"cmp"
	"path"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/ops/upgrade/kubeadm"
	"kubelet-switch/switcher/internal/ops/upgrade/object"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/staticpod"
	"kubelet-switch/switcher/internal/version"
)

// compareManifest refuses to lose an edit of a manifest.
func (c *checker) compareManifest(f *Foreseen, r replacement) {
	now, nowErr := object.Parse(r.now.Text)
	next, nextErr := object.Parse(r.next.Text)
	if err := cmp.Or(nowErr, nextErr); err != nil {
		f.add(finding.Manifest.Error("the manifest of " + r.name + " can't be compared with kubeadm's: " + err.Error()).At(finding.Source{File: r.now.File}))
		return
	}
	phase, madeBy := kubeadm.ControlPlanePhase, version.Pinned(r.now.Container(r.name).Version()).Minor
	if r.name == staticpod.Etcd { // its manifest may be many releases old
		phase, madeBy = kubeadm.EtcdPhase, version.Minor{}
	}
	lost, err := c.lostEdits(f, comparison{r.name, r.name, object.Compare(now, next), madeBy, func() (*object.Value, error) {
		d, err := c.former[phase]()
		if err != nil {
			return nil, err
		}
		return object.Parse(d.Files[r.now.File])
	}})
	if err != nil {
		f.add(c.unknown("which settings of "+r.name+" are kubeadm's own", err))
	}
	if len(lost) == 0 {
		return
	}
	what, names := describe(r.name, lost)
	lead := "the manifest of " + r.name + " has settings that kubeadm's configuration lacks"
	f.add(finding.Manifest.Error(lead + ", so kubeadm would " + what).Publicly(lead + ": " + names).
		At(finding.Source{File: r.now.File, Line: object.Line(r.now.Text, cmp.Or(lost[0].Now, lost[0].Next).Pointer)}).WithHint(c.toKeep(r, lost)))
}

// wrongVersion finds a patch that holds a component at another version.
func (c *checker) wrongVersion(r replacement) []finding.Finding {
	if r.name == staticpod.Etcd || isAt(r.container(), c.Target) {
		return nil
	}
	return []finding.Finding{finding.Component.Error("kubeadm would give " + r.name + " the image " + r.container().Image + ", which is not " + c.Target.Pin).
		WithHint("correct the patch that sets the image").At(finding.Source{File: c.Step.Patches.Directory})}
}

// isAt is also true for a tag that is not a version.
func isAt(c staticpod.Container, target version.Build) bool {
	tagged, err := version.Parse(c.Version())
	want, _ := version.Parse(target.Pin)
	return err != nil || tagged == want
}

// shadowed finds what would keep the kubelet from running the new manifest. Of two files with the same pod, it runs one.
func (c *checker) shadowed(r replacement) (found []finding.Finding) {
	read, _ := c.Roots.Resolve(c.Node.Launch.Manifests())
	if written, _ := c.Roots.Resolve(paths.Manifests); read != written && r.name == staticpod.APIServer {
		return []finding.Finding{finding.Manifest.Error("kubeadm writes the manifests to " + paths.Manifests + ", which is not the kubelet's staticPodPath").Plain().
			WithHint("set staticPodPath: " + paths.Manifests)}
	}
	for _, other := range staticpod.All(c.Roots, paths.Manifests) {
		if other.File != r.now.File && other.Metadata.Name == r.next.Metadata.Name && other.Metadata.Namespace == r.next.Metadata.Namespace {
			found = append(found, finding.Manifest.Error(path.Base(other.File)+" also defines the pod "+r.name+", so the kubelet may never start the new one").Plain().
				At(finding.Source{File: other.File}).WithHint("move that file out of "+paths.Manifests+", after you have compared it with "+path.Base(r.now.File)))
		}
	}
	return found
}
