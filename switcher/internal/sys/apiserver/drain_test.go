package apiserver

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"kubelet-switch/switcher/internal/testing/testtree"
	"kubelet-switch/switcher/internal/version"
)

const (
	bare         = "}"
	drainTimeout = time.Minute
)

// drain runs Drain, and returns the pods that it reported as evicted, in order.
func drain(t *testing.T, c *Client, d Drain) (string, error) {
	ctx, cancel := context.WithTimeout(t.Context(), drainTimeout)
	defer cancel()
	var evicted []string
	err := c.Drain(ctx, d, func(string) {}, func(pod string) { evicted = append(evicted, pod) })
	return strings.Join(evicted, " "), err
}

func TestWhatCannotComeBackGoesLast(t *testing.T) {
	type pods = map[string]string
	all := Drain{Unmanaged: true, LocalData: true}
	for name, c := range map[string]struct {
		cluster
		options        Drain
		evicted, stays string
	}{
		"nothing blocks":       {cluster{pods: pods{"bare": bare, "scratch": scratch, "web": managed}}, all, "ns/web ns/bare ns/scratch", ""},
		"a budget":             {cluster{pods: pods{"bare": bare, "guarded": managed, "web": managed}}, all, "", "ns/web, ns/bare: " + waits},
		"a pod that lingers":   {cluster{pods: pods{"bare": bare, "lingers": managed}}, all, "ns/lingers", "ns/lingers: " + terminating},
		"a budget on the last": {cluster{pods: pods{"bare": bare, "guarded": scratch}}, all, "", "the disruption budget db"},
		"one may not go":       {cluster{pods: pods{"bare": bare, "scratch": scratch}}, Drain{Unmanaged: true}, "", "it has emptyDir data"},
		// A dry run can't show that a budget allows only one of two evictions.
		"a shared budget": {cluster{pods: pods{"shared-1": scratch, "shared-2": scratch, "z": bare}, allowed: 1}, all, "ns/shared-1", "ns/z: " + heldBack},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				evicted, err := drain(t, inMemory(c.routes()), c.options)
				if evicted != c.evicted || len(c.evictions) != len(strings.Fields(evicted)) || (err == nil) != (c.stays == "") {
					t.Errorf("reported %q of %d evictions: %v", evicted, len(c.evictions), err)
				}
				if c.stays != "" {
					says(t, err, c.stays)
				}
			})
		})
	}
}

func TestEvictionWithATroubledAnswer(t *testing.T) {
	for name, c := range map[string]struct {
		// answer is called after the pod has been deleted.
		answer  transport
		evicted string
	}{
		"lost":           {fails(0, io.EOF), "ns/web"},
		"gone by itself": {routes{"/": reply(404, "")}.answer, ""},
		"after the drain's end": {func(r *http.Request) (*http.Response, error) {
			time.Sleep(2 * time.Second)
			return healthy.answer(r)
		}, "ns/web"},
	} {
		synctest.Test(t, func(t *testing.T) {
			k := cluster{pods: map[string]string{"web": managed}}
			client := transport(func(r *http.Request) (*http.Response, error) {
				if r.Method != http.MethodPost || r.URL.Query().Has("dryRun") {
					return k.routes().answer(r)
				}
				delete(k.pods, "web")
				return c.answer(r)
			}).client()
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			evicted := ""
			err := client.Drain(ctx, Drain{}, func(string) {}, func(pod string) { evicted += pod })
			if evicted != c.evicted {
				t.Errorf("%s: reported %q: %v", name, evicted, err)
			}
		})
	}
}

func TestWhatADrainWouldLose(t *testing.T) {
	annotated := func(key, value string) string {
		return `,"annotations":{"cluster-autoscaler.kubernetes.io/safe-to-evict` + key + `":"` + value + `"}` + scratch
	}
	k := cluster{pods: map[string]string{
		"full": scratch, "empty": scratch, "folders": scratch, "unreadable": scratch, "pending": scratch + `,"status":{"phase":"Pending"}`, "guarded": managed,
		"safe": annotated("", "true"), "unsafe": annotated("", "false"), "listed": annotated("-local-volumes", "logs, tmp"), "unlisted": annotated("-local-volumes", "logs"),
		"controller": `,"labels":{"upgrade.cattle.io/controller":"system-upgrade-controller"}` + scratch,
	}}
	c := k.connect(t)
	c.access.KubeletDir = "/k"
	for name, file := range map[string]string{"full": "a/data", "safe": "x", "unsafe": "x", "listed": "x", "unlisted": "x", "controller": "x", "empty": "", "folders": "a/b/"} {
		name := filepath.Join(c.access.Roots.Data, "k/pods/uid-"+name, "volumes/kubernetes.io~empty-dir/tmp") + "/" + file
		testtree.Must(t, os.MkdirAll(filepath.Dir(name), 0o700))
		if !strings.HasSuffix(name, "/") {
			testtree.Must(t, os.WriteFile(name, nil, 0o600))
		}
	}
	pods, err := c.Pods(t.Context())
	c.ForeseeDrain(t.Context(), pods, version.Minor{})
	got := fmt.Sprint(err, len(k.evictions))
	for _, p := range pods {
		if p.LocalData || p.Budget != "" {
			got += " " + p.Name + p.Budget
		}
	}
	if want := "<nil> 0 full guardedns/db unlisted unreadable unsafe"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
