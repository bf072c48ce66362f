package apiserver

import (
	"context"
	"maps"
	"net/http"
	"net/url"
	"slices"

	"kubelet-switch/switcher/internal/kubever"
)

// evictionV1Since is the first API server with policy/v1 Evictions.
// Source: https://kubernetes.io/docs/concepts/scheduling-eviction/api-eviction/
var evictionV1Since = kubever.V1(22)

// Pod is one of this node's pods.
type Pod struct {
	Namespace, Name, UID string
	Controller           string // its kind; empty if there is none
	Mirror               bool
	Finished             bool
	Terminating          bool
	EmptyDir             bool
	// NodeLabels are the keys that its node selector and node affinity rest on.
	NodeLabels []string
}

func (p Pod) String() string { return p.Namespace + "/" + p.Name }

// Evictable is false for the pods that a drain leaves.
func (p Pod) Evictable() bool { return !p.Mirror && p.Controller != "DaemonSet" }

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
		NodeSelector map[string]string
		Volumes      []struct{ EmptyDir *struct{} }
		Affinity     struct {
			NodeAffinity struct {
				Required  struct{ NodeSelectorTerms []selectorTerm } `json:"requiredDuringSchedulingIgnoredDuringExecution"`
				Preferred []struct{ Preference selectorTerm }        `json:"preferredDuringSchedulingIgnoredDuringExecution"`
			}
		}
	}
	Status struct{ Phase string }
}

func (o podObject) pod() Pod {
	m := o.Metadata
	p := Pod{
		Namespace: m.Namespace, Name: m.Name, UID: m.UID, Mirror: m.Annotations["kubernetes.io/config.mirror"] != nil,
		Finished: o.Status.Phase == "Succeeded" || o.Status.Phase == "Failed", Terminating: m.DeletionTimestamp != "",
		NodeLabels: slices.Sorted(maps.Keys(o.Spec.NodeSelector)),
	}
	for _, owner := range m.OwnerReferences {
		if owner.Controller {
			p.Controller = owner.Kind
		}
	}
	for _, v := range o.Spec.Volumes {
		p.EmptyDir = p.EmptyDir || v.EmptyDir != nil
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

// Pods lists this node's pods. resourceVersion=0 has the server answer from its index by node, as it
// does for the kubelet, where etcd would have to read every pod of the cluster.
func (c *Client) Pods(ctx context.Context) ([]Pod, error) {
	list, err := get[struct{ Items []podObject }](ctx, c, "/api/v1/pods?resourceVersion=0&fieldSelector="+url.QueryEscape("spec.nodeName="+c.NodeName))
	pods := make([]Pod, len(list.Items))
	for i, o := range list.Items {
		pods[i] = o.pod()
	}
	return pods, err
}

// Evict asks for a pod to go, within its disruption budget. server is the oldest API server, if known.
func (c *Client) Evict(ctx context.Context, p Pod, server kubever.Minor) error {
	type preconditions struct {
		UID string `json:"uid"`
	}
	type options struct {
		Preconditions preconditions `json:"preconditions"`
	}
	eviction := struct {
		APIVersion string   `json:"apiVersion"`
		Kind       string   `json:"kind"`
		Metadata   metadata `json:"metadata"`
		Options    options  `json:"deleteOptions"`
	}{"policy/v1", "Eviction", metadata{Name: p.Name, Namespace: p.Namespace}, options{preconditions{p.UID}}}
	if !server.IsZero() && server.Before(evictionV1Since) {
		eviction.APIVersion = "policy/v1beta1"
	}
	err := write(ctx, c, http.MethodPost, "/api/v1/namespaces/"+url.PathEscape(p.Namespace)+"/pods/"+url.PathEscape(p.Name)+"/eviction", eviction)
	if Status(err) == http.StatusNotFound {
		return nil
	}
	return err
}
