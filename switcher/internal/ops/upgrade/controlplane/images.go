package controlplane

import (
	"context"
	"errors"
	"slices"
	"time"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/sys/cri"
)

const (
	// pullLimit only ends a pull that hangs.
	pullLimit = 15 * time.Minute
	// imageSize is more than the largest of these images takes on a disk.
	imageSize = 256 << 20
)

// missingImages finds the images of the new pods that the runtime neither has nor can pull. kubeadm does not pull one that a
// patch names, or any under imagePullPolicy Never, and then the old pod is gone before the new one fails.
func (c *checker) missingImages(ctx context.Context, manifests []replacement) (found []finding.Finding) {
	for _, r := range manifests {
		for _, container := range slices.Concat(r.next.Spec.InitContainers, r.next.Spec.Containers) {
			found = append(found, c.missingImage(ctx, container.Image)...)
		}
	}
	return found
}

// missingAddonImage only warns, since an add-on may run on other nodes, and kubeadm stops by itself if its own pull fails.
func (c *checker) missingAddonImage(ctx context.Context, image string) []finding.Finding {
	found := c.missingImage(ctx, image)
	for i := range found {
		found[i].Severity = finding.Warning
	}
	return found
}

func (c *checker) missingImage(ctx context.Context, image string) []finding.Finding {
	socket, _ := cri.Socket(c.Node.Launch.Endpoint())
	has, err := c.Host.HasImage(ctx, socket, image)
	lead, toPull := "this node does not have the image "+image, "pull or import it: crictl pull "+image
	var f finding.Finding
	switch {
	case has || errors.Is(err, errors.ErrUnsupported):
		return nil
	case err != nil:
		f = c.unknown("whether this node has the image "+image, err)
	case c.Step.ImagePullPolicy == "Never":
		f = finding.Component.Error(lead + ", and kubeadm's imagePullPolicy is Never").Plain().WithHint(toPull)
	case !c.MayPull:
		f = finding.Unverified.Warning(lead + " yet, and a dry run tries to pull it only with --add").Plain()
	default:
		if err = c.pull(ctx, socket, image); err == nil {
			return nil
		}
		f = finding.Component.Error(lead + ", and can't pull it: " + err.Error()).Publicly(lead + ", and can't pull it").
			WithHint("correct imageRepository in kubeadm's configuration, choose a version that the registry has, or " + toPull)
	}
	return []finding.Finding{f}
}

func (c *checker) pull(ctx context.Context, socket, image string) error {
	if dir := c.Host.ImageFS(ctx, socket); dir != "" {
		if err := c.Room.FitsOnDisk(dir, imageSize); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, pullLimit)
	defer cancel()
	c.Progress("pulling " + image)
	return c.Host.PullImage(ctx, socket, image)
}
