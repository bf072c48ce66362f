// Package staticpod reads the manifests of the control plane's static pods. It knows only the fields that say what a pod
// runs, and which of the node's files it sees.
package staticpod

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"path"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"kubelet-switch/switcher/internal/sys/paths"
)

// The names that kubeadm and kubespray give these pods, their containers and their manifests.
const (
	APIServer         = "kube-apiserver"
	ControllerManager = "kube-controller-manager"
	Scheduler         = "kube-scheduler"
	Etcd              = "etcd"
)

// Components are the programs of a Kubernetes release that make up a control plane.
var Components = []string{APIServer, ControllerManager, Scheduler}

// File returns where kubeadm writes a component's manifest.
func File(component string) string { return path.Join(paths.Manifests, component+".yaml") }

// Pod is a manifest.
type Pod struct {
	Metadata struct {
		Name, Namespace string
		Annotations     map[string]string
	}
	Spec struct {
		InitContainers, Containers []Container
		Volumes                    []Volume
	}
	// File is where the manifest is, or would be, and Text is its content.
	File string `json:"-"`
	Text []byte `json:"-"`
}

type Container struct {
	Name, Image   string
	Command, Args []string
	Env           []Variable
	VolumeMounts  []Mount
	// ReadinessProbe has the address at which the node reaches an API server.
	ReadinessProbe struct{ HTTPGet struct{ Host string } }
}

type Variable struct {
	Name, Value string
	ValueFrom   *struct{}
}

type Mount struct {
	Name, MountPath, SubPath string
	ReadOnly                 bool
}

type Volume struct {
	Name     string
	HostPath struct{ Path, Type string }
}

// Parse reads the content of a manifest.
func Parse(file string, text []byte) (Pod, error) {
	p := Pod{File: file, Text: text}
	err := yaml.Unmarshal(text, &p)
	if err == nil && len(p.Spec.Containers) == 0 {
		err = errors.New("it has no container")
	}
	if err != nil {
		return Pod{}, fmt.Errorf("%s: %w", file, err)
	}
	return p, nil
}

// Read reads one manifest of a node.
func Read(roots paths.Roots, file string) (Pod, error) {
	text, err := roots.Read(file)
	if err != nil {
		return Pod{}, err
	}
	return Parse(file, text)
}

// All returns the pods that a kubelet finds in a folder. Like the kubelet, it skips hidden and unreadable files.
func All(roots paths.Roots, dir string) (pods []Pod) {
	names, _ := roots.List(dir)
	for _, name := range names {
		if pod, err := Read(roots, path.Join(dir, name)); err == nil && !strings.HasPrefix(name, ".") {
			pods = append(pods, pod)
		}
	}
	return pods
}

// Find returns the first pod in a folder that has a container of this name, or else the zero Pod.
func Find(roots paths.Roots, dir, container string) Pod {
	for _, pod := range All(roots, dir) {
		if pod.Container(container).Name != "" {
			return pod
		}
	}
	return Pod{}
}

// Container returns the container of a name, or else the zero Container.
func (p Pod) Container(name string) Container {
	if i := slices.IndexFunc(p.Spec.Containers, func(c Container) bool { return c.Name == name }); i >= 0 {
		return p.Spec.Containers[i]
	}
	return Container{}
}

// Volume returns the volume of a name, or else the zero Volume.
func (p Pod) Volume(name string) Volume {
	if i := slices.IndexFunc(p.Spec.Volumes, func(v Volume) bool { return v.Name == name }); i >= 0 {
		return p.Spec.Volumes[i]
	}
	return Volume{}
}

// Within reports whether file is dir, or is below it.
func Within(file, dir string) bool {
	return strings.HasPrefix(path.Clean(file)+"/", strings.TrimSuffix(path.Clean(dir), "/")+"/")
}

// Locate returns the node's path of a file that a container sees, and the mount that shows it. The path is "" if no hostPath
// volume does.
func (p Pod) Locate(c Container, file string) (onNode string, by Mount) {
	for _, m := range c.VolumeMounts {
		if path.IsAbs(file) && Within(file, m.MountPath) && len(m.MountPath) > len(by.MountPath) {
			by = m
		}
	}
	if source := p.Volume(by.Name).HostPath.Path; source != "" {
		onNode = path.Join(source, by.SubPath, strings.TrimPrefix(path.Clean(file), path.Clean(by.MountPath)))
	}
	return onNode, by
}

// Words returns the command line.
func (c Container) Words() []string { return slices.Concat(c.Command, c.Args) }

// Flag is one flag of a command line. It takes up Count words, from the one at Index.
type Flag struct {
	Name, Value  string
	Index, Count int
}

// Flags returns the flags among some words. A flag that is followed by no value is true.
func Flags(words []string) (flags []Flag) {
	for i, word := range words {
		name, value, joined := strings.Cut(strings.TrimLeft(word, "-"), "=")
		isFlag := strings.HasPrefix(word, "--") || strings.HasPrefix(word, "-") && joined
		switch {
		case !isFlag || name == "":
		case joined:
			flags = append(flags, Flag{name, value, i, 1})
		case i+1 < len(words) && !strings.HasPrefix(words[i+1], "-"):
			flags = append(flags, Flag{name, words[i+1], i, 2})
		default:
			flags = append(flags, Flag{name, "true", i, 1})
		}
	}
	return flags
}

// Flag returns the last value of a flag, or "".
func (c Container) Flag(name string) (value string) {
	for _, f := range Flags(c.Words()) {
		if f.Name == name {
			value = f.Value
		}
	}
	return value
}

// SplitImage returns an image's repository and its tag. It leaves out a digest.
func SplitImage(image string) (repository, tag string) {
	image, _, _ = strings.Cut(image, "@")
	colon := strings.LastIndexByte(image, ':')
	if colon <= strings.LastIndexByte(image, '/') {
		return image, ""
	}
	return image[:colon], image[colon+1:]
}

// Version returns the version in the image's tag, which can't hold a plus.
func (c Container) Version() string {
	_, tag := SplitImage(c.Image)
	return strings.ReplaceAll(tag, "_", "+")
}

// Address returns the host and port at which the node reaches this API server, or "" if its manifest does not say.
func (c Container) Address() string {
	host := cmp.Or(c.ReadinessProbe.HTTPGet.Host, c.Flag("advertise-address"))
	if host == "" {
		return ""
	}
	return net.JoinHostPort(host, cmp.Or(c.Flag("secure-port"), "6443"))
}
