package apiserver

import (
	"context"
	"errors"
	"io/fs"
	"net/http"
	"net/url"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"kubelet-switch/switcher/internal/sys/vfs"
	"kubelet-switch/switcher/internal/version"
)

// ForeseeDrain sets LocalData and Budget of the pods that a drain would evict. server is the oldest API server, if known.
func (c *Client) ForeseeDrain(ctx context.Context, pods []Pod, server version.Minor) {
	for i, err := range c.askEvictions(ctx, pods, server) {
		p := &pods[i]
		p.LocalData = p.Evictable() && c.hasLocalData(*p)
		if e, ok := errors.AsType[*Error](err); ok && e.budget != "" {
			name, _, _ := strings.Cut(strings.TrimPrefix(e.budget, "The disruption budget "), " ")
			p.Budget = p.Namespace + "/" + name
		}
	}
}

// askEvictions returns for each pod that a drain would evict why a dry run of its eviction fails, or nil.
func (c *Client) askEvictions(ctx context.Context, pods []Pod, server version.Minor) []error {
	const atOnce = 8
	refusals, slots := make([]error, len(pods)), make(chan struct{}, atOnce)
	var wg sync.WaitGroup
	for i, p := range pods {
		if !p.Evictable() || p.Finished || p.Terminating {
			continue
		}
		slots <- struct{}{}
		wg.Go(func() {
			// A webhook with side effects makes every dry run a bad request, which says nothing about the eviction.
			if err := c.evict(ctx, p, server, dryRun); Status(err) != http.StatusNotFound && Status(err) != http.StatusBadRequest {
				refusals[i] = err
			}
			<-slots
		})
	}
	wg.Wait()
	return refusals
}

// whyRefused describes a failed eviction. It is empty for nil.
func whyRefused(err error) string {
	if e, ok := errors.AsType[*Error](err); ok && e.budget != "" {
		return strings.Replace(e.budget, "The ", "the ", 1)
	} else if err != nil {
		return err.Error()
	}
	return ""
}

// hasLocalData reports whether an eviction would delete data. A volume that can't be read may hold some.
func (c *Client) hasLocalData(p Pod) bool {
	return !p.Finished && slices.ContainsFunc(p.EmptyDirs, func(volume string) bool {
		dir, err := c.access.Roots.Resolve(path.Join(c.access.KubeletDir, "pods", p.UID, "volumes/kubernetes.io~empty-dir", volume))
		return err != nil || (p.Phase != "Pending" || vfs.Exists(dir)) && holdsData(dir)
	})
}

// holdsData is false for a tree with nothing but folders, sockets and pipes. It follows no symlink.
func holdsData(name string) bool {
	info, err := vfs.Lstat(name)
	if err != nil || !info.IsDir() {
		return err != nil || info.Mode()&(fs.ModeSocket|fs.ModeNamedPipe) == 0
	}
	below, err := vfs.List(name)
	return err != nil || slices.ContainsFunc(below, func(entry string) bool { return holdsData(filepath.Join(name, entry)) })
}

// evictionV1Since is the first API server with policy/v1 Evictions.
// Source: https://kubernetes.io/docs/concepts/scheduling-eviction/api-eviction/
var evictionV1Since = version.V1(22)

type evictionMode bool

const (
	forReal evictionMode = false
	dryRun  evictionMode = true
)

// evict requests a pod's eviction, which respects its disruption budget. server is the oldest API server, if known. It
// doesn't retry: a 429 means that the budget refused, and the drain has its own retry loop.
func (c *Client) evict(ctx context.Context, p Pod, server version.Minor, mode evictionMode) error {
	type preconditions struct {
		UID string `json:"uid"`
	}
	type options struct {
		Preconditions preconditions `json:"preconditions"`
		DryRun        []string      `json:"dryRun,omitempty"`
	}
	eviction := struct {
		APIVersion string   `json:"apiVersion"`
		Kind       string   `json:"kind"`
		Metadata   metadata `json:"metadata"`
		Options    options  `json:"deleteOptions"`
	}{"policy/v1", "Eviction", metadata{Name: p.Name, Namespace: p.Namespace}, options{Preconditions: preconditions{p.UID}}}
	if !server.IsZero() && server.Before(evictionV1Since) {
		eviction.APIVersion = "policy/v1beta1"
	}
	resource := "/api/v1/namespaces/" + url.PathEscape(p.Namespace) + "/pods/" + url.PathEscape(p.Name) + "/eviction"
	if mode == dryRun {
		// Set it in both the query and the body: a server that missed it would really evict the pod.
		resource += "?dryRun=All"
		eviction.Options.DryRun = []string{"All"}
	}
	return writeOnce(ctx, c, time.Now().Add(Limit), http.MethodPost, resource, eviction)
}
