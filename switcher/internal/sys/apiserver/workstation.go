package apiserver

import (
	"context"
	"net/url"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"kubelet-switch/switcher/internal/version"
)

// Workstation is a person's connection to a cluster.
type Workstation struct{ client *Client }

// Connect finds a kubeconfig as kubectl does; both names may be empty. limit is for each request. It sends nothing.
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

// Server asks the one in the kubeconfig for its version, which anyone may.
func (w Workstation) Server(ctx context.Context) (version.Server, error) {
	return w.client.version(ctx)
}

// ListedNode is the little of a Node that is worth holding for a whole cluster.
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

// Nodes calls each for the Nodes that a label selector matches, a page at a time.
func (w Workstation) Nodes(ctx context.Context, selector string, each func(ListedNode)) error {
	// A page of real Nodes is then some megabytes.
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
