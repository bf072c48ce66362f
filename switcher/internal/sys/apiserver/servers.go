package apiserver

import (
	"context"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"

	"k8s.io/client-go/rest"

	"kubelet-switch/switcher/internal/version"
)

// Servers asks every API server of the cluster for its version: the one in the kubeconfig may be a load
// balancer. unasked says why the list may be incomplete. err is set only if no server answered.
func (c *Client) Servers(ctx context.Context) (servers []version.Server, unasked []string, err error) {
	var (
		wg       sync.WaitGroup
		front    version.Server
		frontErr error
	)
	wg.Go(func() { front, frontErr = c.version(ctx) })
	addresses, listErr := c.addresses(ctx)
	answers, errs := make([]version.Server, len(addresses)), make([]error, len(addresses))
	for i, address := range addresses {
		if address != c.server.Host {
			wg.Go(func() { answers[i], errs[i] = c.versionAt(ctx, address) })
		}
	}
	wg.Wait()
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
	if frontErr == nil && !slices.ContainsFunc(servers, func(s version.Server) bool {
		return s.Version == front.Version && s.Minor == front.Minor && s.MinCompatibility == front.MinCompatibility
	}) {
		servers = append(servers, front)
	}
	if len(servers) == 0 {
		return nil, nil, frontErr
	}
	return servers, unasked, nil
}

func (c *Client) addresses(ctx context.Context) ([]string, error) {
	endpoints, err := get[struct {
		Subsets []struct {
			Addresses []struct{ IP string }
			Ports     []struct{ Port int }
		}
	}](ctx, c, "/api/v1/namespaces/default/endpoints/kubernetes")
	var addresses []string
	for _, subset := range endpoints.Subsets {
		for _, a := range subset.Addresses {
			if len(subset.Ports) > 0 && net.ParseIP(a.IP) != nil {
				addresses = append(addresses, net.JoinHostPort(a.IP, strconv.Itoa(subset.Ports[0].Port)))
			}
		}
	}
	slices.Sort(addresses)
	return slices.Compact(addresses), err
}

// versionAt asks one server directly, by the name that pods use: every server's certificate has it.
func (c *Client) versionAt(ctx context.Context, address string) (version.Server, error) {
	direct := Client{config: rest.CopyConfig(c.config), server: &url.URL{Scheme: c.server.Scheme, Host: address}}
	direct.config.Host, direct.config.ServerName = direct.server.String(), "kubernetes.default.svc"
	var err error
	if direct.http, err = rest.HTTPClientFor(direct.config); err != nil {
		return version.Server{}, err
	}
	return direct.version(ctx)
}

func (c *Client) version(ctx context.Context) (version.Server, error) {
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
