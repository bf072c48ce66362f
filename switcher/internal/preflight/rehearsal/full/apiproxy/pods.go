package apiproxy

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
)

// The pod that exists only in a rehearsal.
const (
	NewPod    = "kube-system/kubelet-switch-rehearsal"
	NewPodUID = "6b756265-6c65-742d-7377-697463680000"
)

// newPod requests no resources, so only a fault of the node can keep it from reaching the runtime. It is the newest
// pod, so that it is admitted last and displaces no other pod.
const newPod = `{
	"apiVersion": "v1", "kind": "Pod",
	"metadata": {"namespace": %q, "name": %q, "uid": %q, "resourceVersion": "1", "creationTimestamp": %q},
	"spec": {
		"nodeName": %q, "hostNetwork": true, "dnsPolicy": "Default", "restartPolicy": "Always", "securityContext": {},
		"enableServiceLinks": false, "terminationGracePeriodSeconds": 1, "tolerations": [{"operator": "Exists"}],
		"containers": [{"name": "none", "image": "localhost/none", "imagePullPolicy": "Never"}]
	},
	"status": {"phase": "Pending"}
}`

// Pod is one of the node's pods in the cluster.
type Pod struct {
	Name string // namespace/name
	UID  string
	// Leaving means that it is being deleted, or has finished.
	Leaving bool
	// Devices means that it uses a device plugin or a resource claim.
	Devices bool
	// Images are keyed by container name.
	Images map[string]Image
}

type Image struct{ Name, PullPolicy string }

// podList is what the kubelet is shown.
type podList struct {
	all    json.RawMessage
	byName map[string]json.RawMessage
}

// object keeps unknown fields unchanged.
type object map[string]json.RawMessage

type container struct {
	Name, Image, ImagePullPolicy string
	Resources                    struct{ Limits object }
}

type podObject struct {
	Metadata struct{ Namespace, Name, UID, DeletionTimestamp string }
	Spec     struct {
		Containers, InitContainers []container
		Volumes                    []struct{ Name string }
		ResourceClaims             []struct{}
	}
	Status struct{ Phase string }
}

func (o podObject) pod() Pod {
	p := Pod{
		Name: o.Metadata.Namespace + "/" + o.Metadata.Name, UID: o.Metadata.UID, Images: map[string]Image{},
		Leaving: o.Metadata.DeletionTimestamp != "" || o.Status.Phase == "Succeeded" || o.Status.Phase == "Failed",
		Devices: len(o.Spec.ResourceClaims) > 0,
	}
	for _, c := range slices.Concat(o.Spec.Containers, o.Spec.InitContainers) {
		p.Images[c.Name] = Image{c.Image, c.ImagePullPolicy}
		for resource := range c.Resources.Limits {
			p.Devices = p.Devices || strings.Contains(resource, "/")
		}
	}
	return p
}

func (p *Proxy) readPods(ctx context.Context, hidden []string) error {
	raw, err := p.cluster.Fetch(ctx, "/api/v1/pods?resourceVersion=0&fieldSelector="+url.QueryEscape("spec.nodeName="+p.nodeName))
	if err != nil {
		return err
	}
	var list struct {
		APIVersion string            `json:"apiVersion"`
		Kind       string            `json:"kind"`
		Metadata   json.RawMessage   `json:"metadata"`
		Items      []json.RawMessage `json:"items"`
	}
	if err := json.Unmarshal(raw, &list); err != nil {
		return err
	}
	namespace, name, _ := strings.Cut(NewPod, "/")
	tomorrow := time.Now().Add(24 * time.Hour).UTC().Format(time.RFC3339)
	list.Items = append(list.Items, fmt.Appendf(nil, newPod, namespace, name, NewPodUID, tomorrow, p.nodeName))
	byName := map[string]json.RawMessage{}
	var shown []json.RawMessage
	for _, item := range list.Items {
		var o podObject
		if err := json.Unmarshal(item, &o); err != nil {
			return err
		}
		if slices.Contains(hidden, o.Metadata.UID) {
			continue
		}
		item, err = withEmptyVolumes(item, o)
		if err != nil {
			return err
		}
		pod := o.pod()
		byName[pod.Name], shown = item, append(shown, item)
		p.seen.Pods = append(p.seen.Pods, pod)
	}
	list.Items = shown
	all, err := json.Marshal(list)
	p.pods = podList{all, byName}
	return err
}

// withEmptyVolumes turns each volume into an emptyDir. The sandbox can mount no other type, and a kubelet syncs a
// pod's containers only after all volumes are mounted. Whether it keeps a container doesn't depend on the volumes.
func withEmptyVolumes(item json.RawMessage, o podObject) (json.RawMessage, error) {
	type volume struct {
		Name     string   `json:"name"`
		EmptyDir struct{} `json:"emptyDir"`
	}
	var volumes []volume
	for _, v := range o.Spec.Volumes {
		volumes = append(volumes, volume{Name: v.Name})
	}
	var pod, spec object
	if err := json.Unmarshal(item, &pod); err != nil {
		return nil, err
	}
	if err := json.Unmarshal(pod["spec"], &spec); err != nil || spec == nil {
		return nil, errors.New("the pod " + o.Metadata.Name + " has no spec")
	}
	var volumesErr, specErr error
	spec["volumes"], volumesErr = json.Marshal(volumes)
	pod["spec"], specErr = json.Marshal(spec)
	// The items of a list lack these, and a single pod needs them.
	pod["apiVersion"], pod["kind"] = []byte(`"v1"`), []byte(`"Pod"`)
	edited, err := json.Marshal(pod)
	return edited, errors.Join(volumesErr, specErr, err)
}

func (p *Proxy) answerPods(w http.ResponseWriter, t target) {
	pod, known := p.pods.byName[t.object()]
	switch {
	case p.pods.all == nil:
		refuse(w, http.StatusServiceUnavailable, "the pods could not be read")
	case t.name == "":
		answer(w, http.StatusOK, p.pods.all)
	case known:
		answer(w, http.StatusOK, pod)
	default:
		refuse(w, http.StatusNotFound, "no such pod")
	}
}
