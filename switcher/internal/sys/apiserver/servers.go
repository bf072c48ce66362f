package apiserver

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"

	"kubelet-switch/switcher/internal/version"
)

// Servers asks every API server of the cluster for its version: the one in the kubeconfig may be a load
// balancer. unasked says why the list may be incomplete. err is set only if no server answered. If the cluster does
// not let the node list the servers, they are those that answer at the kubeconfig's address, marked as Unlisted.
func (c *Client) Servers(ctx context.Context) (servers []version.Server, unasked []string, err error) {
	var (
		wg       sync.WaitGroup
		front    version.Server
		frontErr error
	)
	wg.Go(func() { front, frontErr = c.Version(ctx) })
	addresses, listErr := c.addresses(ctx)
	answers, errs := make([]version.Server, len(addresses)), make([]error, len(addresses))
	for i, address := range addresses {
		if address != c.server.Host {
			wg.Go(func() { answers[i], errs[i] = c.versionAt(ctx, address) })
		}
	}
	wg.Wait()
	if isWithheld(listErr) && frontErr == nil {
		return c.sample(ctx, front), nil, nil
	}
	if listErr != nil {
		unasked = append(unasked, "the list of API servers can't be read: "+listErr.Error())
	}
	for i, address := range addresses {
		if address == c.server.Host {
			answers[i], errs[i] = front, frontErr
		}
		if errs[i] != nil {
			unasked = append(unasked, errs[i].Error())
		} else {
			servers = append(servers, answers[i])
		}
	}
	if frontErr == nil && !hasVersion(servers, front) {
		servers = append(servers, front)
	}
	if len(servers) == 0 {
		return nil, nil, frontErr
	}
	return servers, unasked, nil
}

// OwnServer returns the API server that listens at an address of this node, if the kubeconfig leads to that one, and no other.
func (c *Client) OwnServer(ctx context.Context, address string) *version.Server {
	host, port, _ := net.SplitHostPort(address)
	named := c.server.Hostname()
	if port == "" || c.server.Port() != port || named != host && named != "localhost" && !net.ParseIP(named).IsLoopback() {
		return nil
	}
	own, err := c.Version(ctx)
	if err != nil {
		return nil
	}
	return &own
}

func hasVersion(servers []version.Server, other version.Server) bool {
	return slices.ContainsFunc(servers, func(s version.Server) bool {
		return s.Version == other.Version && s.Minor == other.Minor && s.MinCompatibility == other.MinCompatibility
	})
}

// isWithheld tells a lasting refusal from a failure.
func isWithheld(err error) bool {
	return Status(err) == http.StatusForbidden || Status(err) == http.StatusNotFound
}

// sample asks the kubeconfig's address again on new connections, which a load balancer spreads over its servers.
func (c *Client) sample(ctx context.Context, front version.Server) []version.Server {
	const connections = 5
	answers, errs := make([]version.Server, connections), make([]error, connections)
	var wg sync.WaitGroup
	for i := range answers {
		wg.Go(func() { answers[i], errs[i] = c.versionAt(ctx, c.server.Host) })
	}
	wg.Wait()
	servers := []version.Server{front}
	for i, answer := range answers {
		if errs[i] == nil && !hasVersion(servers, answer) {
			servers = append(servers, answer)
		}
	}
	for i := range servers {
		servers[i].Unlisted = true
	}
	return servers
}

type ports []struct{ Port int }

// addresses reads the Endpoints, or else the EndpointSlice that replaces them.
func (c *Client) addresses(ctx context.Context) ([]string, error) {
	var addresses []string
	add := func(ip string, p ports) {
		if len(p) > 0 && net.ParseIP(ip) != nil {
			addresses = append(addresses, net.JoinHostPort(ip, strconv.Itoa(p[0].Port)))
		}
	}
	endpoints, err := get[struct {
		Subsets []struct {
			Addresses []struct{ IP string }
			Ports     ports
		}
	}](ctx, c, "/api/v1/namespaces/default/endpoints/kubernetes")
	for _, subset := range endpoints.Subsets {
		for _, a := range subset.Addresses {
			add(a.IP, subset.Ports)
		}
	}
	if isWithheld(err) {
		var slice endpointSlice
		slice, err = get[endpointSlice](ctx, c, "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes")
		for _, endpoint := range slice.Endpoints {
			for _, ip := range endpoint.Addresses {
				add(ip, slice.Ports)
			}
		}
	}
	slices.Sort(addresses)
	return slices.Compact(addresses), err
}

type endpointSlice struct {
	Endpoints []struct{ Addresses []string }
	Ports     ports
}

// At returns a client that asks one server directly, by the name that pods use: every server's certificate has it.
func (c *Client) At(address string) (*Client, error) {
	if address == c.server.Host {
		return c.anew(rest.CopyConfig(c.config), c.server)
	}
	config, server := rest.CopyConfig(c.config), &url.URL{Scheme: c.server.Scheme, Host: address}
	config.Host, config.ServerName = server.String(), "kubernetes.default.svc"
	return c.anew(config, server)
}

// anew returns a client with a connection of its own: client-go shares none among clients that have a proxy function.
func (c *Client) anew(config *rest.Config, server *url.URL) (*Client, error) {
	client, err := rest.HTTPClientFor(config)
	return &Client{NodeName: c.NodeName, config: config, server: server, http: client, limit: c.limit, caller: c.caller}, err
}

// Close closes the idle connections.
func (c *Client) Close() { utilnet.CloseIdleConnectionsFor(c.http.Transport) }

func (c *Client) versionAt(ctx context.Context, address string) (version.Server, error) {
	one, err := c.At(address)
	if err != nil {
		return version.Server{}, err
	}
	defer one.Close()
	return one.Version(ctx)
}

// Version returns the version of the server that answers.
func (c *Client) Version(ctx context.Context) (version.Server, error) {
	type versions struct {
		GitVersion, Major, Minor                     string
		EmulationMajor, EmulationMinor               string
		MinCompatibilityMajor, MinCompatibilityMinor string
	}
	info, err := get[versions](ctx, c, "/version")
	if err != nil {
		return version.Server{}, err
	}
	// Vendors send a minor such as "21+".
	pair := func(major, minor string) string { return major + "." + strings.TrimSuffix(minor, "+") }
	compatible, _ := version.Parse(pair(info.MinCompatibilityMajor, info.MinCompatibilityMinor)) // older servers omit it
	for _, text := range []string{pair(info.EmulationMajor, info.EmulationMinor), info.GitVersion, pair(info.Major, info.Minor)} {
		if v, err := version.Parse(text); err == nil {
			return version.Server{Address: c.server.Host, Version: info.GitVersion, Minor: v.Minor, MinCompatibility: compatible.Minor}, nil
		}
	}
	return version.Server{}, &Error{Address: c.server.Host, Cause: fmt.Sprintf("gave %q for its version", info.GitVersion)}
}
