package rollout

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"kubelet-switch/switcher/internal/ops/fleet"
	"kubelet-switch/switcher/internal/sys/apiserver"
	"kubelet-switch/switcher/internal/sys/release"
	"kubelet-switch/switcher/internal/version"
)

const (
	hostnameLabel     = "kubernetes.io/hostname"
	controlPlaneLabel = "node-role.kubernetes.io/control-plane"
	masterLabel       = "node-role.kubernetes.io/master"
	systemPods        = "/api/v1/namespaces/kube-system/pods?labelSelector="
	apiServer, etcd   = "kube-apiserver", "etcd"
)

// node is what a rollout needs to know about a Node.
type node struct {
	name, hostname, zone, kubelet string
	// ready is the status of that condition.
	ready string
	// selected is true for a Linux node that matches the operator's selector. labelled means that it has a control plane's role.
	selected, labelled bool
	installed          bool
	// switched is the minor version of its last switch, if that has succeeded. unfinished is as in fleet.UnfinishedKey.
	switched, unfinished string
}

func (n node) isReady() bool { return n.ready == "True" }

func minorOf(text string) version.Minor {
	v, _ := version.Parse(text) // the zero value is handled as unknown
	return v.Minor
}

func nodeOf(listed apiserver.ListedNode, selector labels.Selector) (string, node) {
	set, notes := labels.Set(listed.Metadata.Labels), listed.Metadata.Annotations
	n := node{
		name: listed.Metadata.Name, hostname: set[hostnameLabel], kubelet: fleet.Clip(listed.Status.NodeInfo.KubeletVersion), ready: "Unknown",
		zone:     cmp.Or(set["topology.kubernetes.io/zone"], set["failure-domain.beta.kubernetes.io/zone"]),
		selected: set["kubernetes.io/os"] == "linux" && selector.Matches(set), labelled: set.Has(controlPlaneLabel) || set.Has(masterLabel),
		installed: notes.Selected != "", unfinished: fleet.Clip(notes.Unfinished),
	}
	if notes.LastOutcome == "switched" {
		n.switched = fleet.Clip(notes.LastTarget)
	}
	for _, c := range listed.Status.Conditions {
		if c.Type == "Ready" {
			n.ready = c.Status
		}
	}
	return n.name, n
}

// listedPod has the fields that a rollout reads of any pod.
type listedPod struct {
	Metadata struct {
		Name, Namespace   string
		DeletionTimestamp string
		Labels            map[string]string
		OwnerReferences   []struct{ Kind string }
	}
	Spec struct {
		NodeName   string
		Containers []struct{ Image string }
	}
	Status struct {
		Phase, Message    string
		Conditions        []struct{ Type, Status string }
		ContainerStatuses []struct {
			State struct {
				Waiting    struct{ Reason, Message string }
				Terminated struct {
					ExitCode int
					Message  string
				}
			}
		}
	}
}

// component is a pod of the control plane, or of kube-proxy.
type component struct {
	name, node string
	// release is zero unless the image's tag is a full version.
	release version.Build
	ready   bool
}

func componentOf(p listedPod) (string, component) {
	c := component{name: p.Metadata.Labels["component"], node: p.Spec.NodeName}
	c.ready = slices.Contains(p.Status.Conditions, struct{ Type, Status string }{"Ready", "True"})
	if len(p.Spec.Containers) > 0 {
		image, _, _ := strings.Cut(p.Spec.Containers[0].Image, "@")
		c.release = version.Pinned(strings.ReplaceAll(image[strings.LastIndexByte(image, ':')+1:], "_", "+")) // a tag can't have a plus
	}
	return p.Metadata.Name, c
}

// state is the cluster at one moment. All progress is read from it.
type state struct {
	// nodes are in the order in which they are upgraded.
	nodes      []node
	components []component
	// server is the version of the API server that has answered at the start.
	server version.Build
}

func older(a, b version.Build) int {
	return cmp.Or(a.Minor.Compare(b.Minor), version.Compare(a.Pin, b.Pin))
}

func (s state) isControlPlane(n node) bool {
	return n.labelled || slices.ContainsFunc(s.components, func(c component) bool { return c.node == n.name && c.name == apiServer })
}

// controlPlaneOf returns the oldest version among a node's API server, controller manager and scheduler.
func (s state) controlPlaneOf(n node) (oldest version.Build) {
	for _, c := range s.components {
		if c.node == n.name && slices.Contains(release.Components, c.name) && !c.release.IsZero() && (oldest.IsZero() || older(c.release, oldest) < 0) {
			oldest = c.release
		}
	}
	return cmp.Or(oldest, s.server)
}

// newestServer returns the version of the newest API server.
func (s state) newestServer() version.Build {
	newest := s.server
	for _, c := range s.components {
		if c.name == apiServer && older(newest, c.release) < 0 {
			newest = c.release
		}
	}
	return newest
}

// where returns the nodes that match.
func (s state) where(match func(node) bool) (found []node) {
	for _, n := range s.nodes {
		if match(n) {
			found = append(found, n)
		}
	}
	return found
}

func names(nodes []node) (all []string) {
	for _, n := range nodes {
		all = append(all, n.name)
	}
	return all
}
