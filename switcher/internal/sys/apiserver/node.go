package apiserver

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
)

// Prefix starts the name of every kubelet-switch annotation.
const Prefix = "kubelet-switch/"

// cordonMark is the annotation that marks a cordon set by kubelet-switch. It changes in the same write as the cordon,
// so that someone else's cordon is never removed.
const cordonMark = Prefix + "cordoned"

type metadata struct {
	Name            string             `json:"name,omitempty"`
	Namespace       string             `json:"namespace,omitempty"`
	UID             string             `json:"uid,omitempty"`
	ResourceVersion string             `json:"resourceVersion,omitempty"`
	Annotations     map[string]*string `json:"annotations,omitempty"` // in a patch, nil removes one
	Labels          map[string]string  `json:"labels,omitempty"`
}

type nodeObject struct {
	Metadata metadata
	Spec     struct {
		Unschedulable bool
	}
	Status struct {
		Allocatable map[string]string
		NodeInfo    struct{ KubeletVersion string }
		Conditions  []struct {
			Type, Status, Message string
			LastHeartbeatTime     time.Time
		}
	}
}

// NodeStatus is what the cluster knows of this node.
type NodeStatus struct {
	Version   string
	Ready     bool
	Heartbeat time.Time
	Message   string // of the Ready condition
	// Allocatable holds quantities by resource, such as "memory": "3912Mi".
	Allocatable map[string]string
	// Pressure has the types of the pressure conditions that are True, such as DiskPressure.
	Pressure []string
	Name     string
	Cordoned bool
	// CordonedBySwitch is true while the Node has the annotation that Cordon sets and Uncordon removes.
	CordonedBySwitch bool
	// Annotations holds kubelet-switch's annotations, without Prefix.
	Annotations map[string]string
}

func (o nodeObject) node() NodeStatus {
	n := NodeStatus{Version: o.Status.NodeInfo.KubeletVersion, Allocatable: o.Status.Allocatable, CordonedBySwitch: o.Metadata.Annotations[cordonMark] != nil}
	n.Name, n.Cordoned = o.Metadata.Name, o.Spec.Unschedulable
	n.Annotations = map[string]string{}
	for key, value := range o.Metadata.Annotations {
		if name, ours := strings.CutPrefix(key, Prefix); ours && value != nil {
			n.Annotations[name] = *value
		}
	}
	for _, c := range o.Status.Conditions {
		if c.Type == "Ready" {
			n.Ready, n.Heartbeat, n.Message = c.Status == "True", c.LastHeartbeatTime, c.Message
		}
		if c.Status == "True" && slices.Contains([]string{"MemoryPressure", "DiskPressure", "PIDPressure"}, c.Type) {
			n.Pressure = append(n.Pressure, c.Type)
		}
	}
	return n
}

func (c *Client) nodePath() string { return "/api/v1/nodes/" + url.PathEscape(c.NodeName) }

// Node reads this node's Node. If there is none, the error wraps ErrNoNode.
func (c *Client) Node(ctx context.Context) (NodeStatus, error) {
	o, err := get[nodeObject](ctx, c, c.nodePath())
	if Status(err) == http.StatusNotFound {
		return NodeStatus{}, fmt.Errorf("%w: %w", ErrNoNode, err)
	}
	return o.node(), err
}

// LeaseRenewal returns a text that changes each time the node's kubelet renews its Lease.
func (c *Client) LeaseRenewal(ctx context.Context) (string, error) {
	lease, err := get[struct{ Spec struct{ RenewTime string } }](ctx, c, "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/"+url.PathEscape(c.NodeName))
	return lease.Spec.RenewTime, err
}

// WatchNode calls seen with the Node, and again at each change, until ctx ends or the connection does.
// If the Node is deleted, the error wraps ErrNoNode. A Node that is missing from the start causes no event: check with
// Node.
func (c *Client) WatchNode(ctx context.Context, seen func(NodeStatus)) error {
	// resourceVersion=0 accepts the server's cache as it is. Waiting for it to catch up with etcd can take seconds,
	// then fail.
	resource := "/api/v1/nodes?watch=true&resourceVersion=0&fieldSelector=" + url.QueryEscape("metadata.name="+c.NodeName)
	return watch(ctx, c, resource, func(o nodeObject, deleted bool) error {
		if deleted {
			return fmt.Errorf("%w: %s was deleted", ErrNoNode, c.NodeName)
		}
		seen(o.node())
		return nil
	})
}

type nodePatch struct {
	Metadata metadata  `json:"metadata"`
	Spec     *nodeSpec `json:"spec,omitempty"`
}

type nodeSpec struct {
	Unschedulable bool `json:"unschedulable"`
}

// Cordon makes the node unschedulable, unless someone already has.
func (c *Client) Cordon(ctx context.Context) error { return c.setCordon(ctx, true, &nodeSpec{true}) }

// Uncordon removes a cordon only if Cordon set it.
func (c *Client) Uncordon(ctx context.Context) error {
	return c.setCordon(ctx, false, &nodeSpec{false})
}

// HandOverCordon keeps a cordon that Cordon set, but removes its annotation. Uncordon then leaves it to the operator.
func (c *Client) HandOverCordon(ctx context.Context) error { return c.setCordon(ctx, false, nil) }

func (c *Client) setCordon(ctx context.Context, on bool, spec *nodeSpec) (err error) {
	const attempts = 5 // the kubelet can update the Node between the read and the write
	for range attempts {
		var o nodeObject
		if o, err = get[nodeObject](ctx, c, c.nodePath()); err != nil {
			return err
		}
		if on && o.Spec.Unschedulable || !on && o.Metadata.Annotations[cordonMark] == nil {
			return nil
		}
		patch := nodePatch{metadata{ResourceVersion: o.Metadata.ResourceVersion, Annotations: map[string]*string{cordonMark: nil}}, spec}
		if on {
			patch.Metadata.Annotations[cordonMark] = new("true")
		}
		if err = write(ctx, c, http.MethodPatch, c.nodePath(), patch); Status(err) != http.StatusConflict {
			break
		}
	}
	return err
}

// Annotate sets annotations on the Node. The keys get Prefix; an empty value removes one.
func (c *Client) Annotate(ctx context.Context, values map[string]string) error {
	patch := nodePatch{Metadata: metadata{Annotations: map[string]*string{}}}
	for key, value := range values {
		if patch.Metadata.Annotations[Prefix+key] = nil; value != "" {
			patch.Metadata.Annotations[Prefix+key] = &value
		}
	}
	return write(ctx, c, http.MethodPatch, c.nodePath(), patch)
}

// Event is something that happened on this node. Sending the same ID twice creates only one Event.
type Event struct {
	ID, Reason, Message string
	Warning             bool
}

func (c *Client) SendEvent(ctx context.Context, e Event) error {
	type object struct {
		Kind string `json:"kind"`
		Name string `json:"name"`
		UID  string `json:"uid"`
	}
	type source struct {
		Component string `json:"component"`
		Host      string `json:"host"`
	}
	kind, now := "Normal", time.Now().UTC().Format(time.RFC3339)
	if e.Warning {
		kind = "Warning"
	}
	return write(ctx, c, http.MethodPost, "/api/v1/namespaces/default/events", struct {
		Metadata metadata `json:"metadata"`
		Object   object   `json:"involvedObject"`
		Source   source   `json:"source"`
		Type     string   `json:"type"`
		Reason   string   `json:"reason"`
		Message  string   `json:"message"`
		First    string   `json:"firstTimestamp"`
		Last     string   `json:"lastTimestamp"`
		Count    int      `json:"count"`
	}{
		// The node's name is used as its UID, as in the kubelet's own Events: kubectl describe looks for that.
		metadata{Name: "kubelet-switch." + e.ID}, object{"Node", c.NodeName, c.NodeName}, source{"kubelet-switch", c.NodeName},
		kind, e.Reason, e.Message, now, now, 1,
	})
}
