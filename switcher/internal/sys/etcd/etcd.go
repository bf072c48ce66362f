// Package etcd asks etcd for its members, their health and a snapshot. It only reads, through etcd's HTTP endpoints.
package etcd

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
)

const limit = 5 * time.Second

// Access is how to reach etcd. The certificates are PEM, and empty for plain HTTP.
type Access struct {
	// URLs has at least one.
	URLs          []string
	CA, Cert, Key []byte
	// Transport, if set, replaces the network.
	Transport http.RoundTripper
}

// Cluster holds the voting members other than the local one.
type Cluster struct {
	Others int
	// Down names those that don't answer, or are not healthy.
	Down []string
}

// SurvivesRestart reports whether a majority of the members is left while the local one restarts.
func (c Cluster) SurvivesRestart() bool { return c.Others-len(c.Down) > (c.Others+1)/2 }

type member struct {
	ID         string
	Name       string
	ClientURLs []string
	IsLearner  bool
}

// Ask returns the members other than the one at the first URL, and their health.
func Ask(ctx context.Context, a Access) (Cluster, error) {
	client, err := a.client()
	if err != nil {
		return Cluster{}, err
	}
	defer client.CloseIdleConnections()
	list, err := call[struct {
		Header struct {
			MemberID string `json:"member_id"`
		}
		Members []member
	}](ctx, client, http.MethodPost, a.URLs[0]+"/v3/cluster/member/list")
	if err != nil {
		return Cluster{}, err
	}
	if len(list.Members) == 0 {
		return Cluster{}, errors.New(a.URLs[0] + " lists no member")
	}
	others := slices.DeleteFunc(list.Members, func(m member) bool { return m.IsLearner || m.ID == list.Header.MemberID })
	down := make([]string, len(others))
	var wg sync.WaitGroup
	for i, m := range others {
		wg.Go(func() {
			if !slices.ContainsFunc(m.ClientURLs, func(url string) bool { return healthy(ctx, client, url) }) {
				down[i] = cmp.Or(m.Name, m.ID) // a member that has never started has no name
			}
		})
	}
	wg.Wait()
	return Cluster{len(others), slices.DeleteFunc(down, func(name string) bool { return name == "" })}, nil
}

func healthy(ctx context.Context, client *http.Client, url string) bool {
	answer, err := call[struct{ Health string }](ctx, client, http.MethodGet, url+"/health")
	return err == nil && answer.Health == "true"
}

func (a Access) client() (*http.Client, error) {
	if a.Transport != nil {
		return &http.Client{Transport: a.Transport}, nil
	}
	config := &tls.Config{}
	if len(a.CA) > 0 {
		config.RootCAs = x509.NewCertPool()
		config.RootCAs.AppendCertsFromPEM(a.CA)
	}
	if len(a.Cert) > 0 {
		pair, err := tls.X509KeyPair(a.Cert, a.Key)
		if err != nil {
			return nil, fmt.Errorf("etcd's certificate: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return &http.Client{Transport: &http.Transport{TLSClientConfig: config}}, nil
}

func open(ctx context.Context, client *http.Client, method, url string) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader("{}"))
	if err != nil {
		return nil, err
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		_ = response.Body.Close()
		return nil, fmt.Errorf("%s answers %s", url, response.Status)
	}
	return response.Body, nil
}

func call[T any](ctx context.Context, client *http.Client, method, url string) (answer T, err error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	body, err := open(ctx, client, method, url)
	if err != nil {
		return answer, err
	}
	defer func() { _ = body.Close() }()
	err = json.NewDecoder(io.LimitReader(body, 1<<20)).Decode(&answer)
	return answer, err
}
