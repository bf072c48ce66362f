// Package apiserver talks to the API server as the kubelet does, with the kubelet's credential and proxy, and only
// about this node. Workstation is the exception: it uses a user's kubeconfig and lists all Nodes. Every request has a
// time limit, and is retried if the server asks for that.
package apiserver

import (
	"bytes"
	"cmp"
	"context"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpproxy"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientapi "k8s.io/client-go/tools/clientcmd/api"

	"kubelet-switch/switcher/internal/sys/paths"
)

// Limit is the longest time that a request waits for a server that doesn't answer.
const Limit = 4500 * time.Millisecond

const maxResponse = 64 << 20

// Access is what the kubelet uses to reach the cluster.
type Access struct {
	Roots      paths.Roots
	Kubeconfig string
	// Plugins allows the kubeconfig to run a credential plugin.
	Plugins bool
	Env     func(name string) (string, bool)
	// NodeName is used if the client certificate names no node.
	NodeName string
	// KubeletDir has the pods' volumes.
	KubeletDir string
	// Transport, if set, replaces the network.
	Transport http.RoundTripper
}

// Client is a node's connection to its cluster.
type Client struct {
	NodeName string
	// Expiry is when the client certificate expires, if there is one.
	Expiry time.Time
	config *rest.Config
	server *url.URL
	http   *http.Client
	away   atomic.Bool
	access Access
	// limit, if set, replaces Limit. caller, if set, replaces "the node" in errors.
	limit  time.Duration
	caller string
}

// WasUnreachable reports whether the last request got no response. A caller can then skip the next one instead of waiting again.
func (c *Client) WasUnreachable() bool { return c.away.Load() }

// New reads the kubeconfig. It sends nothing.
func New(a Access) (*Client, error) {
	c, err := newClient(a)
	if err != nil {
		return nil, fmt.Errorf("%s can't be used: %w", a.Kubeconfig, err)
	}
	return c, nil
}

func newClient(a Access) (*Client, error) {
	data, err := a.Roots.Read(a.Kubeconfig)
	if err != nil {
		return nil, err
	}
	file, err := clientcmd.Load(data)
	if err != nil {
		return nil, err
	}
	if file.Contexts[file.CurrentContext] == nil {
		return nil, errors.New("it has no current context")
	}
	if err := errors.Join(clientapi.MinifyConfig(file), inline(a, file)); err != nil {
		return nil, err
	}
	c := &Client{NodeName: a.NodeName, access: a}
	if c.config, err = clientcmd.NewNonInteractiveClientConfig(*file, "", &clientcmd.ConfigOverrides{}, nil).ClientConfig(); err != nil {
		return nil, err
	}
	c.config.UserAgent = "kubelet-switch"
	if c.config.Proxy == nil {
		c.config.Proxy = proxy(a.Env)
	}
	if a.Transport != nil {
		c.config.Wrap(func(http.RoundTripper) http.RoundTripper { return a.Transport })
	}
	if c.server, _, err = rest.DefaultServerUrlFor(c.config); err != nil {
		return nil, err
	}
	c.readCertificate()
	c.http, err = rest.HTTPClientFor(c.config)
	return c, err
}

// inline reads the files that a kubeconfig names, so that client-go opens none outside the roots.
func inline(a Access, file *clientapi.Config) error {
	var errs []error
	read := func(name *string, into *[]byte) {
		if *name != "" && len(*into) == 0 {
			if !path.IsAbs(*name) {
				*name = path.Join(path.Dir(a.Kubeconfig), *name)
			}
			data, err := a.Roots.Read(*name)
			*into, errs = data, append(errs, err)
		}
		*name = ""
	}
	for _, cluster := range file.Clusters {
		read(&cluster.CertificateAuthority, &cluster.CertificateAuthorityData)
	}
	for _, user := range file.AuthInfos {
		token := []byte(user.Token)
		read(&user.ClientCertificate, &user.ClientCertificateData)
		read(&user.ClientKey, &user.ClientKeyData)
		read(&user.TokenFile, &token)
		user.Token = string(bytes.TrimSpace(token))
		if !a.Plugins {
			user.Exec, user.AuthProvider = nil, nil
		}
	}
	return cmp.Or(errs...)
}

func proxy(env func(string) (string, bool)) func(*http.Request) (*url.URL, error) {
	get := func(name string) string {
		upper, _ := env(name)
		lower, _ := env(strings.ToLower(name))
		return cmp.Or(upper, lower)
	}
	pick := (&httpproxy.Config{HTTPProxy: get("HTTP_PROXY"), HTTPSProxy: get("HTTPS_PROXY"), NoProxy: get("NO_PROXY")}).ProxyFunc()
	return func(r *http.Request) (*url.URL, error) { return pick(r.URL) }
}

func (c *Client) readCertificate() {
	for block, rest := pem.Decode(c.config.CertData); block != nil; block, rest = pem.Decode(rest) {
		if cert, err := x509.ParseCertificate(block.Bytes); err == nil {
			c.Expiry = cert.NotAfter
			if name, ok := strings.CutPrefix(cert.Subject.CommonName, "system:node:"); ok {
				c.NodeName = name
			}
			return
		}
	}
}

// send returns the body of a successful response. The only time limit is that of ctx.
func (c *Client) send(ctx context.Context, method, resource string, body []byte) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, strings.TrimSuffix(c.server.String(), "/")+resource, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", "application/json")
	if method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/merge-patch+json")
	} else if body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	response, err := c.http.Do(request)
	c.away.Store(err != nil && !errors.Is(context.Cause(ctx), context.Canceled))
	if err != nil {
		return nil, c.transportError(err)
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		defer func() { _ = response.Body.Close() }()
		return nil, c.statusError(response)
	}
	return response.Body, nil
}

func get[T any](ctx context.Context, c *Client, resource string) (value T, err error) {
	err = c.exchange(ctx, http.MethodGet, resource, nil, func(body io.Reader) error { return json.NewDecoder(body).Decode(&value) })
	return value, err
}

func write[T any](ctx context.Context, c *Client, method, resource string, value T) error {
	return c.retry(ctx, method, func(deadline time.Time) error { return writeOnce(ctx, c, deadline, method, resource, value) })
}

func writeOnce[T any](ctx context.Context, c *Client, deadline time.Time, method, resource string, value T) error {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	body, err := c.send(ctx, method, resource, data)
	if err != nil {
		return err
	}
	_, _ = io.Copy(io.Discard, io.LimitReader(body, maxResponse)) // lets the connection be reused
	return body.Close()
}
