package apiserver

import (
	"cmp"
	"context"
	"maps"
	"net/url"
	"slices"
	"strings"
)

// JobLabel marks the Jobs of a rollout, and their pods.
const JobLabel = Prefix + "job"

// Pod is one of this node's pods.
type Pod struct {
	Namespace, Name, UID string
	Controller           string // its kind; empty if there is none
	Mirror               bool
	Finished             bool
	Terminating          bool
	// Spared means that the pod takes part in an upgrade, so that no drain evicts it.
	Spared bool
	// EmptyDirs are the volumes of that kind, except those that the pod says may be lost.
	EmptyDirs []string
	// LocalData and Budget are set by ForeseeDrain. Budget is the namespace/name of one that allows no eviction of the pod.
	LocalData bool
	Budget    string
	// NodeLabels are the label keys that its node selector and node affinity use.
	NodeLabels []string
	// Phase, Reason and Message come from the pod's status.
	Phase, Reason, Message string
	// Waiting is the reason and message of the first container that waits, such as "ErrImageNeverPull: ...".
	Waiting string
	Ready   bool
	// ResizePending means that the kubelet has deferred or refused a change of its resources.
	ResizePending bool
	// Containers include the init containers.
	Containers []Container
	// Requests are those of its ordinary containers, and 1 of "pods". The kubelet counts at least as much.
	Requests map[string]float64
}

func (p Pod) String() string { return p.Namespace + "/" + p.Name }

// Evictable is false for the pods that a drain skips.
func (p Pod) Evictable() bool { return !p.Mirror && p.Controller != "DaemonSet" && !p.Spared }

// recreated is true if a controller recreates the pod, and its eviction loses no data.
func (p Pod) recreated() bool { return p.Controller != "" && !p.LocalData }

type selectorTerm struct{ MatchExpressions []struct{ Key string } }

type podObject struct {
	Metadata struct {
		metadata
		DeletionTimestamp string
		OwnerReferences   []struct {
			Kind       string
			Controller bool
		}
	}
	Spec struct {
		InitContainers, Containers []containerSpec
		NodeSelector               map[string]string
		Volumes                    []struct {
			Name     string
			EmptyDir *struct{}
		}
		Affinity struct {
			NodeAffinity struct {
				Required  struct{ NodeSelectorTerms []selectorTerm } `json:"requiredDuringSchedulingIgnoredDuringExecution"`
				Preferred []struct{ Preference selectorTerm }        `json:"preferredDuringSchedulingIgnoredDuringExecution"`
			}
		}
	}
	Status struct {
		Phase, Reason, Message                   string
		InitContainerStatuses, ContainerStatuses []containerStatus
		Conditions                               []struct{ Type, Status string }
	}
}

func (o podObject) pod() Pod {
	m := o.Metadata
	p := Pod{
		Namespace: m.Namespace, Name: m.Name, UID: m.UID, Mirror: m.Annotations["kubernetes.io/config.mirror"] != nil,
		Finished: o.Status.Phase == "Succeeded" || o.Status.Phase == "Failed", Terminating: m.DeletionTimestamp != "",
		NodeLabels: slices.Sorted(maps.Keys(o.Spec.NodeSelector)),
		Phase:      o.Status.Phase, Reason: o.Status.Reason, Message: o.Status.Message,
	}
	// Init containers first: while one of them is stuck, the others only say PodInitializing.
	for _, c := range slices.Concat(o.Status.InitContainerStatuses, o.Status.ContainerStatuses) {
		if w := c.State.Waiting; w != nil {
			p.Waiting = strings.TrimSuffix(w.Reason+": "+w.Message, ": ")
			break
		}
	}
	for _, c := range o.Status.Conditions {
		p.Ready = p.Ready || c.Type == "Ready" && c.Status == "True"
		p.ResizePending = p.ResizePending || c.Type == "PodResizePending" && c.Status == "True"
	}
	for _, spec := range slices.Concat(o.Spec.InitContainers, o.Spec.Containers) {
		p.Containers = append(p.Containers, spec.container(slices.Concat(o.Status.InitContainerStatuses, o.Status.ContainerStatuses)))
	}
	p.Requests = map[string]float64{"pods": 1}
	for _, spec := range o.Spec.Containers {
		for name, amount := range spec.Resources.Requests {
			p.Requests[name] += amount.AsApproximateFloat64()
		}
	}
	for _, owner := range m.OwnerReferences {
		if owner.Controller {
			p.Controller = owner.Kind
		}
	}
	_, ofController := m.Labels["upgrade.cattle.io/controller"] // system-upgrade-controller's own drain skips these too
	p.Spared = ofController || m.Labels[JobLabel] != ""
	for _, v := range o.Spec.Volumes {
		if v.EmptyDir != nil && !m.mayLose(v.Name) {
			p.EmptyDirs = append(p.EmptyDirs, v.Name)
		}
	}
	terms := o.Spec.Affinity.NodeAffinity.Required.NodeSelectorTerms
	for _, preferred := range o.Spec.Affinity.NodeAffinity.Preferred {
		terms = append(terms, preferred.Preference)
	}
	for _, term := range terms {
		for _, e := range term.MatchExpressions {
			p.NodeLabels = append(p.NodeLabels, e.Key)
		}
	}
	return p
}

// mayLose reports whether a pod's annotations tell the cluster autoscaler that a volume may be lost.
func (m metadata) mayLose(volume string) bool {
	const safe = "cluster-autoscaler.kubernetes.io/safe-to-evict"
	all, listed := cmp.Or(m.Annotations[safe], new("")), cmp.Or(m.Annotations[safe+"-local-volumes"], new(""))
	return *all == "true" || slices.Contains(strings.Split(strings.ReplaceAll(*listed, " ", ""), ","), volume)
}

// Pods lists this node's pods. With resourceVersion=0 the server answers from its index by node, as it does for the
// kubelet. Otherwise etcd would have to read every pod in the cluster.
func (c *Client) Pods(ctx context.Context) ([]Pod, error) {
	pods, _, err := c.listPods(ctx)
	return pods, err
}

// WatchPods calls seen with all of this node's pods, and again after each change, until ctx ends or the connection does.
func (c *Client) WatchPods(ctx context.Context, seen func([]Pod)) error {
	pods, resourceVersion, err := c.listPods(ctx)
	if err != nil {
		return err
	}
	seen(pods)
	query := url.Values{"watch": {"true"}, "fieldSelector": {"spec.nodeName=" + c.NodeName}, "resourceVersion": {resourceVersion}}
	return watch(ctx, c, "/api/v1/pods?"+query.Encode(), func(o podObject, deleted bool) error {
		pods = slices.DeleteFunc(slices.Clone(pods), func(p Pod) bool { return p.UID == o.Metadata.UID })
		if !deleted {
			pods = append(pods, o.pod())
		}
		seen(pods)
		return nil
	})
}

func (c *Client) listPods(ctx context.Context) (pods []Pod, resourceVersion string, err error) {
	const maxPages = 1000 // more than a node has pods
	query := url.Values{"fieldSelector": {"spec.nodeName=" + c.NodeName}, "resourceVersion": {"0"}}
	for range maxPages {
		page, err := get[struct {
			Metadata struct{ Continue, ResourceVersion string }
			Items    []podObject
		}](ctx, c, "/api/v1/pods?"+query.Encode())
		if err != nil {
			return nil, "", err
		}
		for _, o := range page.Items {
			pods = append(pods, o.pod())
		}
		if page.Metadata.Continue == "" {
			return pods, page.Metadata.ResourceVersion, nil
		}
		query.Del("resourceVersion") // the continue token includes one
		query.Set("continue", page.Metadata.Continue)
	}
	return nil, "", &Error{Address: c.server.Host, Cause: "gave a list of pods that does not end"}
}
