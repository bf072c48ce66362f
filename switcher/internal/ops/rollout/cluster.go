package rollout

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/sys/apiserver"
	"kubelet-switch/switcher/internal/version"
)

const (
	// outage is how long the API server may be away. The rollout itself restarts it.
	outage = 20 * time.Minute
	// warmUp is how long an API server that has just started may refuse every user, while it loads the RBAC rules.
	warmUp = 2 * time.Minute
	// deletion is how long the namespace of an earlier run may take to go. Its controller backs off to one try a minute.
	deletion = 3 * time.Minute
	waiting  = "waiting for the API server"
	// managedBy marks a namespace that a rollout has made, and so deletes.
	managedBy = "app.kubernetes.io/managed-by"
	enforce   = "pod-security.kubernetes.io/enforce"
)

// patiently repeats a call while the API server is away or warming up.
func (r *Rollout) patiently(ctx context.Context, call func() error) error {
	began := time.Now()
	lastAway := began
	for wait := time.Second; ; wait = min(2*wait, 4*time.Second) {
		err := call()
		status := apiserver.Status(err)
		if apiserver.Retryable(err) {
			lastAway = time.Now()
		}
		starting := (status == http.StatusUnauthorized || status == http.StatusForbidden) && time.Since(lastAway) < warmUp
		if !r.admitted || !apiserver.Retryable(err) && !starting || ctx.Err() != nil || time.Since(began) > outage {
			return err
		}
		r.Progress(waiting)
		pause(ctx, wait)
	}
}

// send makes one request, and reads its answer as a T.
func send[T any](ctx context.Context, r *Rollout, method, resource string, body []byte) (answer T, err error) {
	err = r.patiently(ctx, func() error {
		data, err := r.Cluster.Request(ctx, method, resource, body)
		if err == nil {
			err = json.Unmarshal(data, &answer)
		}
		return err
	})
	return answer, err
}

// write makes a request whose answer is not needed. An object that is gone already, or that a repeated request has made, is no error.
func (r *Rollout) write(ctx context.Context, method, resource string, body []byte) error {
	_, err := send[struct{}](ctx, r, method, resource, body)
	if status := apiserver.Status(err); method == http.MethodDelete && status == http.StatusNotFound || method == http.MethodPost && status == http.StatusConflict {
		return nil
	}
	return err
}

// list returns what keep makes of each object of a collection, except for zero values.
func list[T any, V comparable](ctx context.Context, r *Rollout, collection string, keep func(T) V) (all []V, err error) {
	err = r.patiently(ctx, func() error {
		all = nil
		_, err := apiserver.List(ctx, r.Cluster, collection, func(object T) {
			if value := keep(object); value != *new(V) {
				all = append(all, value)
			}
		})
		return err
	})
	return all, err
}

func encode[T any](value T) []byte {
	data, _ := json.Marshal(value) // it has only plain fields
	return data
}

// admit fails quickly if the user lacks a permission that the rollout needs later.
func (r *Rollout) admit(ctx context.Context) error {
	var denied []string
	for _, need := range []struct{ group, resource, namespace, name, verbs string }{
		{"", "nodes", "", "", "list watch"}, {"", "pods", "", "", "list"}, {"policy", "poddisruptionbudgets", "", "", "list"},
		{"", "namespaces", r.Namespace, r.Namespace, "get"}, {"", "pods", "kube-system", "", "watch"},
		{"coordination.k8s.io", "leases", "kube-system", "", "create"}, {"coordination.k8s.io", "leases", "kube-system", leaseName, "get list watch patch delete"},
		{"batch", "jobs", r.Namespace, "", "create list delete deletecollection"}, {"", "pods", r.Namespace, "", "watch deletecollection"},
	} {
		for verb := range strings.FieldsSeq(need.verbs) {
			attributes := map[string]string{"group": need.group, "resource": need.resource, "namespace": need.namespace, "name": need.name, "verb": verb}
			review, err := send[struct{ Status struct{ Allowed bool } }](ctx, r, http.MethodPost, "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
				fmt.Appendf(nil, `{"spec": {"resourceAttributes": %s}}`, encode(attributes)))
			if err != nil {
				return err
			}
			if !review.Status.Allowed {
				denied = append(denied, strings.TrimSuffix(verb+" "+need.resource+" in "+need.namespace, " in "))
			}
		}
	}
	if denied != nil {
		return &finding.CommandError{ID: "permission", Message: "you may not " + strings.Join(denied, ", ")}
	}
	r.admitted = true
	return nil
}

// refusePlans fails while system-upgrade-controller works on a Plan of kubelet-switch, since that takes no Lease.
func (r *Rollout) refusePlans(ctx context.Context) error {
	var open []string
	// A cluster without the controller has no such collection, and a user who has never made a Plan may not list it.
	_, _ = apiserver.List(ctx, r.Cluster, "/apis/upgrade.cattle.io/v1/namespaces/"+planNamespace+"/plans?", func(p struct {
		Metadata struct{ Name string }
		Status   struct {
			Conditions []struct{ Type, Status string }
		}
	}) {
		if strings.HasPrefix(p.Metadata.Name, "kubelet-switch-") && !slices.Contains(p.Status.Conditions, struct{ Type, Status string }{"Complete", "True"}) {
			open = append(open, p.Metadata.Name)
		}
	})
	if open == nil {
		return nil
	}
	return &finding.CommandError{ID: "locked", Message: fmt.Sprintf(
		"system-upgrade-controller still has a Plan of kubelet-switch; wait until no pod of it runs, and then run: kubectl -n %s delete plan %s; this command then goes on from where the cluster is",
		planNamespace, strings.Join(open, " "))}
}

// openNamespace makes the Jobs' namespace, or checks that the one that exists admits them.
func (r *Rollout) openNamespace(ctx context.Context) error {
	for deadline := time.Now().Add(deletion); ; pause(ctx, time.Second) {
		ns, err := send[struct {
			Metadata struct {
				DeletionTimestamp string
				Labels            map[string]string
			}
			Status struct {
				Conditions []struct{ Status, Message string }
			}
		}](ctx, r, http.MethodGet, "/api/v1/namespaces/"+r.Namespace, nil)
		switch {
		case apiserver.Status(err) == http.StatusNotFound && r.ImagePullSecret != "":
			return fmt.Errorf("there is no namespace %s, so it can't have the Secret %s; create both first", r.Namespace, r.ImagePullSecret)
		case apiserver.Status(err) == http.StatusNotFound:
			r.ownsNamespace = true
			return r.write(ctx, http.MethodPost, "/api/v1/namespaces", fmt.Appendf(nil, `{"metadata": {"name": %q, "labels": {%q: "kubelet-switch", %q: "privileged"}}}`, r.Namespace, managedBy, enforce))
		case err != nil:
			return err
		case cmp.Or(ns.Metadata.Labels[enforce], "privileged") != "privileged":
			return fmt.Errorf("the namespace %s admits no privileged pod; choose another with --namespace, or %s", r.Namespace, r.toAdmit())
		case ns.Metadata.DeletionTimestamp == "":
			r.ownsNamespace = ns.Metadata.Labels[managedBy] == "kubelet-switch" && r.ImagePullSecret == ""
			return nil
		}
		var cause string
		for _, c := range ns.Status.Conditions {
			if c.Status == "True" {
				cause += " (" + c.Message + ")"
			}
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("the namespace %s is still being deleted%s; choose another with --namespace", r.Namespace, cause)
		}
		r.Progress("waiting for the namespace " + r.Namespace + " to be deleted" + cause)
	}
}

func (r *Rollout) toAdmit() string {
	return "run: kubectl label --overwrite namespace " + r.Namespace + " " + enforce + "=privileged"
}

// proxies returns the versions of kube-proxy that run.
func (r *Rollout) proxies(ctx context.Context) ([]version.Minor, error) {
	return list(ctx, r, systemPods+"k8s-app%3Dkube-proxy", func(p listedPod) version.Minor {
		_, c := componentOf(p)
		return c.release.Minor
	})
}
