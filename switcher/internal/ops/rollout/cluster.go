package rollout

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

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/sys/apiserver"
)

const (
	plans = "/apis/upgrade.cattle.io/v1/namespaces/" + namespace + "/plans"
	jobs  = "/apis/batch/v1/namespaces/" + namespace + "/jobs"
	pods  = "/api/v1/namespaces/" + namespace + "/pods"
	// outage is how long the API server may be away. The rollout itself restarts it.
	outage = 20 * time.Minute
	// warmUp is how long an API server that has just started may refuse every user, while it loads the RBAC rules.
	warmUp = 2 * time.Minute
)

// node is what a rollout needs to know about a Node.
type node struct {
	name, kubelet string
	ready         bool
	labels        map[string]string
}

// ofStep returns the query for the Jobs or the pods of a step.
func ofStep(s Step) string {
	return "?labelSelector=" + url.QueryEscape("upgrade.cattle.io/plan="+s.Name)
}

// patiently repeats a call while the API server is away or warming up.
func (r *Rollout) patiently(ctx context.Context, call func() error) error {
	began := time.Now()
	lastAway := began
	for pause := time.Second; ; pause = min(2*pause, 15*time.Second) {
		err := call()
		status := apiserver.Status(err)
		if apiserver.Retryable(err) {
			lastAway = time.Now()
		}
		starting := (status == http.StatusUnauthorized || status == http.StatusForbidden) && time.Since(lastAway) < warmUp
		if !r.admitted || !apiserver.Retryable(err) && !starting || ctx.Err() != nil || time.Since(began) > outage {
			return err
		}
		r.Progress("waiting for the API server")
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}

func (r *Rollout) request(ctx context.Context, method, resource string, body []byte) (answer []byte, err error) {
	err = r.patiently(ctx, func() error {
		answer, err = r.Cluster.Request(ctx, method, resource, body)
		return err
	})
	return answer, err
}

func unlessGone(_ []byte, err error) error {
	if apiserver.Status(err) == http.StatusNotFound {
		return nil
	}
	return err
}

// admit fails quickly if the controller is not installed, or if the user lacks a permission that the rollout needs later.
func (r *Rollout) admit(ctx context.Context) error {
	var denied []string
	for _, need := range []struct{ group, resource, namespace, verbs string }{
		{"upgrade.cattle.io", "plans", namespace, "get list watch create patch delete"}, {"batch", "jobs", namespace, "deletecollection"},
		{"", "pods", namespace, "list watch"}, {"", "nodes", "", "list patch"},
	} {
		for verb := range strings.FieldsSeq(need.verbs) {
			review := fmt.Appendf(nil, `{"spec": {"resourceAttributes": {"group": %q, "resource": %q, "namespace": %q, "verb": %q}}}`, need.group, need.resource, need.namespace, verb)
			answer, err := r.request(ctx, http.MethodPost, "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", review)
			var result struct{ Status struct{ Allowed bool } }
			if err == nil {
				err = json.Unmarshal(answer, &result)
			}
			if err != nil {
				return err
			}
			if !result.Status.Allowed {
				denied = append(denied, verb+" "+need.resource)
			}
		}
	}
	if denied != nil {
		return &finding.CommandError{ID: "permission", Message: "you may not " + strings.Join(denied, ", ") + "; except for nodes, these are in the namespace " + namespace}
	}
	_, err := r.request(ctx, http.MethodGet, "/apis/upgrade.cattle.io/v1", nil)
	if apiserver.Status(err) == http.StatusNotFound {
		return errors.New("system-upgrade-controller is not installed in this cluster, and it runs the Jobs on the nodes: install it with its CRD, in the namespace " + namespace)
	}
	r.admitted = err == nil
	return err
}

// readNodes lists the selected Linux nodes by name, with only the labels that a step can ask about.
func (r *Rollout) readNodes(ctx context.Context) error {
	needed := func(key string) bool {
		return key == hostnameLabel || key == controlPlaneLabel || strings.HasPrefix(key, donePrefix+r.name("")) ||
			slices.ContainsFunc(r.base, func(q requirement) bool { return q.Key == key })
	}
	return r.patiently(ctx, func() error {
		r.nodes = nil
		err := r.Cluster.Nodes(ctx, r.Selector, func(listed apiserver.ListedNode) {
			n := node{name: listed.Metadata.Name, kubelet: listed.Status.NodeInfo.KubeletVersion, labels: map[string]string{}}
			for key, value := range listed.Metadata.Labels {
				if needed(key) {
					n.labels[key] = value
				}
			}
			for _, c := range listed.Status.Conditions {
				n.ready = n.ready || c.Type == "Ready" && c.Status == "True"
			}
			if (Step{where: r.base}).selects(n) && n.labels[hostnameLabel] != "" { // the controller passes over a node with no host name
				r.nodes = append(r.nodes, n)
			}
		})
		slices.SortFunc(r.nodes, func(a, b node) int { return strings.Compare(a.name, b.name) })
		return err
	})
}

// setLabels sets labels of a node. A nil value removes one.
func (r *Rollout) setLabels(ctx context.Context, name string, labels map[string]*string) error {
	patch, err := json.Marshal(map[string]map[string]map[string]*string{"metadata": {"labels": labels}})
	if err != nil {
		return err
	}
	return unlessGone(r.request(ctx, http.MethodPatch, "/api/v1/nodes/"+url.PathEscape(name), patch))
}

// removeLabels removes the labels that say which nodes have completed some steps. It looks again if it found any,
// since the controller may still label a node whose Job has just ended.
func (r *Rollout) removeLabels(ctx context.Context, steps ...Step) error {
	for again, passes := true, 0; again && passes < 3; passes++ {
		again = false
		if err := r.readNodes(ctx); err != nil {
			return err
		}
		for _, n := range r.nodes {
			labels := map[string]*string{}
			for _, s := range steps {
				if n.labels[s.label()] != "" {
					labels[s.label()] = nil
				}
			}
			if len(labels) == 0 {
				continue
			}
			again = true
			r.Progress("removing the controller's labels from the nodes")
			if err := r.setLabels(ctx, n.name, labels); err != nil {
				return err
			}
		}
		if again {
			time.Sleep(2 * time.Second)
		}
	}
	return nil
}

// putPlan creates a step's Plan, or brings the one from an earlier run up to date.
func (r *Rollout) putPlan(ctx context.Context, s Step) error {
	body, err := json.Marshal(r.plan(s))
	if err != nil {
		return err
	}
	_, err = r.request(ctx, http.MethodPost, plans, body)
	if apiserver.Status(err) == http.StatusConflict {
		_, err = r.request(ctx, http.MethodPatch, plans+"/"+s.Name, body)
	}
	return err
}

// removePlan removes a step's Plan and its Jobs. A switch that a Job has begun goes on in its worker on the node.
func (r *Rollout) removePlan(ctx context.Context, s Step) error {
	if err := unlessGone(r.request(ctx, http.MethodDelete, plans+"/"+s.Name, nil)); err != nil {
		return err
	}
	return unlessGone(r.request(ctx, http.MethodDelete, jobs+ofStep(s)+"&propagationPolicy=Background", nil))
}
