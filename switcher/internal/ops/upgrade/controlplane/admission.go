package controlplane

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"

	"sigs.k8s.io/yaml"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/ops/upgrade/kubeadm"
	"kubelet-switch/switcher/internal/sys/apiserver"
)

const systemPods = "/api/v1/namespaces/kube-system/pods"

// notAdmitted asks the API server, in a dry run, whether the kubelet could replace each mirror pod. kubeadm waits for the new
// mirror pod, and gives up without it.
func (c *checker) notAdmitted(ctx context.Context, manifests []replacement) []finding.Finding {
	var node struct{ Metadata struct{ UID string } }
	data, err := c.self.Fetch(ctx, "/api/v1/nodes/"+c.self.NodeName)
	if err == nil {
		err = json.Unmarshal(data, &node)
	}
	if err != nil {
		return []finding.Finding{c.unknown("whether the mirror pods would be admitted", err)}
	}
	refusals := together(manifests, func(r replacement) error { return c.replaceMirror(ctx, r, node.Metadata.UID) })
	// One webhook usually rejects them all.
	i := slices.IndexFunc(refusals, func(err error) bool { return err != nil })
	if i < 0 {
		return nil
	}
	if apiserver.Status(refusals[i]) == 0 {
		return []finding.Finding{c.unknown("whether the mirror pods would be admitted", refusals[i])}
	}
	lead := "the mirror pod of " + manifests[i].name + " would be rejected, so kubeadm would not see it start"
	return []finding.Finding{finding.Component.Error(lead + ": " + refusals[i].Error()).Publicly(lead).
		WithHint("repair that webhook, policy or quota, or exempt the namespace kube-system from it")}
}

func (c *checker) replaceMirror(ctx context.Context, r replacement, nodeUID string) error {
	var pod kubeadm.Section
	if err := yaml.Unmarshal(r.next.Text, &pod); err != nil {
		return err
	}
	type owner struct {
		APIVersion string `json:"apiVersion"`
		Kind       string `json:"kind"`
		Name       string `json:"name"`
		UID        string `json:"uid"`
		Controller bool   `json:"controller"`
	}
	node, metadata, spec := c.self.NodeName, pod.Get("metadata"), pod.Get("spec")
	name, annotations := r.next.Metadata.Name+"-"+node, metadata.Get("annotations")
	kubeadm.Put(annotations, "kubernetes.io/config.mirror", "dry-run")
	kubeadm.Put(annotations, "kubernetes.io/config.source", "file")
	kubeadm.Put(metadata, "annotations", annotations)
	kubeadm.Put(metadata, "name", name)
	kubeadm.Put(metadata, "ownerReferences", []owner{{"v1", "Node", node, nodeUID, true}})
	kubeadm.Put(spec, "nodeName", node)
	kubeadm.Put(pod, "metadata", metadata)
	kubeadm.Put(pod, "spec", spec)
	body, _ := json.Marshal(pod)
	// The API server finds that the pod exists only after its admission.
	if _, err := c.self.Request(ctx, http.MethodPost, systemPods+"?dryRun=All", body); err != nil && apiserver.Status(err) != http.StatusConflict {
		return err
	}
	if _, err := c.self.Request(ctx, http.MethodDelete, systemPods+"/"+name+"?dryRun=All", nil); apiserver.Status(err) != http.StatusNotFound {
		return err
	}
	return nil
}
