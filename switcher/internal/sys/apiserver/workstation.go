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
	return w.client.version(ctx)
}

// ListedNode holds only the needed fields of a Node, so that a whole cluster's Nodes take little memory.
type ListedNode struct {
	Metadata struct {
		Name        string
		Annotations struct {
			Verdict     string `json:"kubelet-switch/verdict"`
			Setup       string `json:"kubelet-switch/setup"`
			Selected    string `json:"kubelet-switch/selected"`
			Installed   string `json:"kubelet-switch/installed"`
			LastOutcome string `json:"kubelet-switch/last-outcome"`
		}
	}
	Status struct {
		NodeInfo   struct{ KubeletVersion string }
		Conditions []struct{ Type, Status string }
	}
}

// Nodes calls each for every Node that matches a label selector. It fetches one page at a time.
func (w Workstation) Nodes(ctx context.Context, selector string, each func(ListedNode)) error {
	// With this limit, a page of real Nodes is a few megabytes.
	query := url.Values{"limit": {"500"}}
	if selector != "" {
		query.Set("labelSelector", selector)
	}
	for {
		page, err := get[struct {
			Metadata struct{ Continue string }
			Items    []ListedNode
		}](ctx, w.client, "/api/v1/nodes?"+query.Encode())
		if err != nil {
			return err
		}
		for _, n := range page.Items {
			each(n)
		}
		switch page.Metadata.Continue {
		case "":
			return nil
		case query.Get("continue"):
			return &Error{Address: w.client.server.Host, Cause: "gave a list of Nodes that does not end"}
		}
		query.Set("continue", page.Metadata.Continue)
	}
}
