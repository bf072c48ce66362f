package controlplane

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"os"
	"path"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/log"
	"kubelet-switch/switcher/internal/ops/upgrade/kubeadm"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/sandbox"
	"kubelet-switch/switcher/internal/sys/sandbox/child"
	"kubelet-switch/switcher/internal/sys/staticpod"
	"kubelet-switch/switcher/internal/version"
)

// dialFailure is in the error of every connection that a Go program fails to make.
const dialFailure = "dial tcp"

// Installed returns the node's path of a component of a version that the distribution has installed beside kubeadm, or "".
func Installed(ctx context.Context, o *facts.Observer, name string, want version.Build) string {
	for _, dir := range kubeadm.Folders {
		file := path.Join(dir, name)
		if resolved, err := o.Roots.Resolve(file); err == nil && o.Roots.Exists(file) {
			if reported, _ := o.Version(ctx, resolved); reported == want.Pin {
				return file
			}
		}
	}
	return ""
}

// rehearse starts each new component with its new arguments and its files, and then deletes those that were downloaded.
func (c *checker) rehearse(ctx context.Context, manifests []replacement) (found []finding.Finding) {
	defer c.Discard()
	skipped := map[string][]string{} // by the reason
	type outcome struct {
		fault string
		err   error
	}
	for i, o := range together(manifests, func(r replacement) (o outcome) {
		o.fault, o.err = c.start(ctx, r)
		return o
	}) {
		r := manifests[i]
		if o.err != nil {
			skipped[o.err.Error()] = append(skipped[o.err.Error()], r.name)
		} else if o.fault != "" {
			lead := r.name + " " + c.Target.Pin + " would not start"
			f := finding.Component.Error(lead + ": " + o.fault).Publicly(lead).At(finding.Source{File: r.now.File}).
				WithHint("correct the setting in kubeadm's configuration (" + editCluster + ") or in the patch that has it, and in this manifest; a file that it names must be in one of its extraVolumes")
			if len(r.next.Spec.InitContainers) > 0 {
				f = f.As(finding.Warning).WithHint("its init containers were not run, and may provide what it lacks")
			}
			found = append(found, f)
		}
	}
	for _, why := range slices.Sorted(maps.Keys(skipped)) {
		lead := "these components were not rehearsed, so it is not known whether they start: " + strings.Join(skipped[why], ", ")
		found = append(found, finding.Rehearsal.Warning(lead+"; "+why).Publicly(lead))
	}
	return found
}

// Discard deletes the components that were downloaded.
func (u Upgrade) Discard() {
	for _, name := range staticpod.Components {
		if file := u.Programs[name]; file != "" {
			u.Store().Discard(file)
		}
	}
}

// start returns the error with which a component exits, or "" if it gets as far as waiting for etcd or the API server.
func (c *checker) start(ctx context.Context, r replacement) (fault string, err error) {
	program := c.Programs[r.name]
	if program == "" || !c.Roots.Exists(program) {
		program = Installed(ctx, c.Observer, r.name, c.Target)
	}
	if program == "" {
		return "", errors.New(cmp.Or(c.NoPrograms, "the node does not have them, and --add would download them"))
	}
	if len(c.unmountable(r)) > 0 {
		return "", errors.New("a volume can't be mounted")
	}
	spec, err := c.specOf(r)
	if err == nil {
		spec.Program, err = c.Roots.Resolve(program)
	}
	if err != nil {
		return "", err
	}
	// A component may try to connect before it has read all of its settings. It has read them once it has nothing left to do.
	const idleSamples = 3
	idle := 0
	spec.Enough = func(pid int, output []byte) bool {
		if idle++; !bytes.Contains(output, []byte(dialFailure)) || !sandbox.Idle(pid) {
			idle = 0
		}
		return idle >= idleSamples
	}
	c.Progress("rehearsing the new control plane")
	output, err := c.Run(ctx, spec, c.Limit)
	c.Log.Debug("rehearsed", "component", r.name, "output", output)
	switch fault = log.LastError(output, ""); {
	case errors.Is(err, child.ErrEnough), err == nil && strings.Contains(fault, dialFailure):
		return "", nil
	case errors.Is(err, context.DeadlineExceeded):
		return "", fmt.Errorf("it did not get as far as a connection in %s", c.Limit)
	case err == nil && fault == "":
		return "", errors.New("it ended without an error message")
	}
	return fault, err
}

// specOf returns the container of a component as the kubelet would make it.
func (c *checker) specOf(r replacement) (sandbox.Spec, error) {
	container := r.container()
	words := container.Words()
	if len(words) == 0 || path.Base(words[0]) != r.name {
		return sandbox.Spec{}, errors.New("a patch gives it another command")
	}
	spec := sandbox.Spec{Args: words[1:], Env: []string{}, Container: &sandbox.Container{Files: map[string][]byte{}, Addresses: c.addresses()}}
	for _, v := range container.Env {
		reference := "$(" + v.Name + ")"
		for i, arg := range spec.Args {
			if v.ValueFrom != nil && strings.Contains(arg, reference) {
				return spec, errors.New("an argument needs the variable " + v.Name + ", which only the kubelet can set")
			}
			spec.Args[i] = strings.ReplaceAll(arg, reference, v.Value)
		}
		spec.Env = append(spec.Env, v.Name+"="+v.Value)
	}
	for _, m := range container.VolumeMounts {
		c.addVolume(spec.Container, r, m)
	}
	// A component opens its log for writing, which would copy all of it into memory.
	for _, f := range staticpod.Flags(spec.Args) {
		file, by := r.next.Locate(container, f.Value)
		if info, err := c.Roots.Stat(file); err == nil && !by.ReadOnly && info.Mode().IsRegular() && info.Size() > paths.MaxFile {
			spec.Container.Files[f.Value] = nil
		}
	}
	return spec, nil
}

func (c *checker) addVolume(container *sandbox.Container, r replacement, m staticpod.Mount) {
	file, _ := r.next.Locate(r.container(), m.MountPath)
	source, _ := c.Roots.Resolve(file)
	info, err := os.Stat(source)
	switch missing := file == "" || err != nil; {
	case missing && r.next.Volume(m.Name).HostPath.Type == "FileOrCreate", !missing && !info.IsDir() && !m.ReadOnly:
		container.Files[m.MountPath], _ = c.Roots.Read(file) // a log or a socket is empty
	case missing:
		container.Volumes = append(container.Volumes, sandbox.Volume{Target: m.MountPath})
	default:
		container.Volumes = append(container.Volumes, sandbox.Volume{Source: source, Target: m.MountPath, Writable: !m.ReadOnly})
	}
}

// addresses returns this node's, other than loopback.
func (c *checker) addresses() []netip.Addr {
	all := []netip.Addr{c.input.Endpoint.Addr()}
	held, _ := net.InterfaceAddrs() // a component may then fail to listen, and its error says so
	for _, a := range held {
		if prefix, err := netip.ParsePrefix(a.String()); err == nil && prefix.Addr().IsGlobalUnicast() {
			all = append(all, prefix.Addr())
		}
	}
	return all
}
