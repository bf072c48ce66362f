package apiserver

import (
	"context"
	"net/url"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"kubelet-switch/switcher/internal/version"
)

// Workstation is a user's connection to a cluster, with the user's own kubeconfig.
type Workstation struct{ client *Client }

// Connect finds a kubeconfig as kubectl does; kubeconfig and context may be empty. limit is the time limit of each
// request. Connect itself sends nothing.
func Connect(kubeconfig, context string, limit time.Duration) (Workstation, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.MigrationRules = kubeconfig, nil
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: context}).ClientConfig()
	if err != nil {
		return Workstation{}, err
	}
	config.UserAgent = "kubelet-switch"
	c := &Client{config: config, limit: limit, caller: "the user"}
	if c.server, _, err = rest.DefaultServerUrlFor(config); err != nil {
		return Workstation{}, err
	}
	c.http, err = rest.HTTPClientFor(config)
	return Workstation{c}, err
}

// Server returns the version of the API server in the kubeconfig. This needs no permission.
func (w Workstation) Server(ctx context.Context) (version.Server, error) {
	return w.client.Version(ctx)
}

// RemovedAPIs is like that of a Client, for the API server in the kubeconfig alone.
func (w Workstation) RemovedAPIs(ctx context.Context, release version.Minor) ([]string, error) {
	return w.client.ownRemovedAPIs(ctx, release)
}

// ListedNode holds only the needed fields of a Node, so that a whole cluster's Nodes take little memory.
type ListedNode struct {
	Metadata struct {
		Name        string
		Labels      map[string]string
		Annotations struct {
			Verdict     string `json:"kubelet-switch/verdict"`
			Setup       string `json:"kubelet-switch/setup"`
			Selected    string `json:"kubelet-switch/selected"`
			Installed   string `json:"kubelet-switch/installed"`
			LastOutcome string `json:"kubelet-switch/last-outcome"`
			LastTarget  string `json:"kubelet-switch/last-target"`
			Unfinished  string `json:"kubelet-switch/unfinished"`
		}
	}
	Status struct {
		NodeInfo   struct{ KubeletVersion string }
		Conditions []struct{ Type, Status string }
	}
}

// Nodes calls each for every Node that matches a label selector.
func (w Workstation) Nodes(ctx context.Context, selector string, each func(ListedNode)) error {
	_, err := List(ctx, w, "/api/v1/nodes?labelSelector="+url.QueryEscape(selector), each)
	return err
}

// List calls each for every object of a collection, which is a path with a selector as its query. It fetches one page
// at a time, and returns the list's resourceVersion.
func List[T any](ctx context.Context, w Workstation, collection string, each func(T)) (resourceVersion string, err error) {
	// With this limit, a page of real Nodes is a few megabytes.
	query, seen := url.Values{"limit": {"500"}}, map[string]bool{}
	for {
		page, err := get[struct {
			Metadata struct{ Continue, ResourceVersion string }
			Items    []T
		}](ctx, w.client, collection+"&"+query.Encode())
		if err != nil {
			return "", err
		}
		for _, item := range page.Items {
			each(item)
		}
		if page.Metadata.Continue == "" {
			return page.Metadata.ResourceVersion, nil
		}
		if seen[page.Metadata.Continue] {
			return "", &Error{Address: w.client.server.Host, Cause: "gave a list that does not end"}
		}
		seen[page.Metadata.Continue] = true
		query.Set("continue", page.Metadata.Continue)
	}
}

// Request sends one request, and returns the body of the answer. A PATCH is a merge patch.
func (w Workstation) Request(ctx context.Context, method, resource string, body []byte) (answer []byte, err error) {
	return w.client.Request(ctx, method, resource, body)
}

// Watch calls changed for each change of a collection since a List, until the connection ends. A watch that does not
// begin at a list's resourceVersion can fail with 504 for as long as no object of its kind changes.
func Watch[T any](ctx context.Context, w Workstation, collection, resourceVersion string, changed func(object T, deleted bool)) error {
	query := url.Values{"watch": {"true"}, "timeoutSeconds": {"86400"}, "resourceVersion": {resourceVersion}}
	return watch(ctx, w.client, collection+"&"+query.Encode(), func(object T, deleted bool) error {
		changed(object, deleted)
		return nil
	})
}
