package apiserver

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"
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
		"a budget":             {cluster{pods: pods{"bare": bare, "guarded": managed, "web": managed}}, all, "ns/web", "ns/bare: " + heldBack},
		"a pod that lingers":   {cluster{pods: pods{"bare": bare, "lingers": managed}}, all, "ns/lingers", "ns/lingers: " + terminating},
		"a budget on the last": {cluster{pods: pods{"bare": bare, "guarded": scratch}}, all, "", "The budget db"},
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
				if r.Method != http.MethodPost {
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
