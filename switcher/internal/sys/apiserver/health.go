package apiserver

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"io"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/version"
)

// Ready returns nil if the server that answers is ready. Otherwise the error names the checks that fail.
func (c *Client) Ready(ctx context.Context) error {
	_, err := c.Request(ctx, http.MethodGet, "/readyz", nil)
	return err
}

// failedChecks returns the names of the checks that fail, from the text of a health endpoint.
func failedChecks(text []byte) (names []string) {
	for line := range strings.Lines(string(text)) {
		if check, failed := strings.CutPrefix(line, "[-]"); failed {
			name, _, _ := strings.Cut(check, " ")
			names = append(names, name)
		}
	}
	return names
}

// RemovedAPIs returns the APIs that a client has used since an API server started, and that a release no longer serves. It
// asks each server, and returns the first failure beside what the others have answered.
func (c *Client) RemovedAPIs(ctx context.Context, release version.Minor) (apis []string, failure error) {
	addresses, _ := c.addresses(ctx)
	if len(addresses) < 2 {
		addresses = []string{c.server.Host}
	}
	for _, address := range addresses {
		one, err := c.At(address)
		if err == nil {
			var found []string
			found, err = one.ownRemovedAPIs(ctx, release)
			apis = append(apis, found...)
			one.Close()
		}
		failure = cmp.Or(failure, err)
	}
	slices.Sort(apis)
	return slices.Compact(apis), failure
}

func (c *Client) ownRemovedAPIs(ctx context.Context, release version.Minor) (apis []string, err error) {
	err = c.exchange(ctx, http.MethodGet, "/metrics", nil, func(metrics io.Reader) (err error) {
		apis, err = removedIn(metrics, release)
		return err
	})
	slices.Sort(apis)
	return slices.Compact(apis), err
}

func removedIn(metrics io.Reader, release version.Minor) (apis []string, err error) {
	label := regexp.MustCompile(`(\w+)="([^"]*)"`)
	lines := bufio.NewScanner(metrics)
	for lines.Scan() {
		if !bytes.HasPrefix(lines.Bytes(), []byte("apiserver_requested_deprecated_apis{")) {
			continue
		}
		labels := map[string]string{}
		for _, m := range label.FindAllStringSubmatch(lines.Text(), -1) {
			labels[m[1]] = m[2]
		}
		if removed, err := version.Parse(labels["removed_release"]); err == nil && !release.Before(removed.Minor) {
			apis = append(apis, path.Join(labels["group"], labels["version"], labels["resource"]))
		}
	}
	return apis, lines.Err()
}
