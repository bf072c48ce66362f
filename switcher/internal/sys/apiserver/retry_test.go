package apiserver

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

func busy(status int, retryAfter string) routes {
	return routes{"/": func(w http.ResponseWriter, _ *http.Request) {
		if retryAfter != "" {
			w.Header().Set("Retry-After", retryAfter)
		}
		w.WriteHeader(status)
	}}
}

func fails(after time.Duration, err error) transport {
	return func(r *http.Request) (*http.Response, error) {
		select {
		case <-r.Context().Done():
			return nil, r.Context().Err()
		case <-time.After(after):
			return nil, err
		}
	}
}

var healthy = routes{"/": reply(200, `{"gitVersion":"v1.34.3","type":"ADDED","object":{}}`)}

func TestOneBusyAnswerFailsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var asked sync.Map
		c := transport(func(r *http.Request) (*http.Response, error) {
			if _, again := asked.LoadOrStore(r.Method+r.URL.Path, true); !again {
				return busy(429, "5").answer(r)
			}
			return healthy.answer(r)
		}).client()
		servers, unasked, serversErr := c.Servers(t.Context())
		_, nodeErr := c.Node(t.Context())
		_, podsErr := c.Pods(t.Context())
		seen := 0
		says(t, c.WatchNode(t.Context(), func(NodeStatus) { seen++ }), "the watch ended")
		err := errors.Join(serversErr, nodeErr, podsErr, c.Annotate(t.Context(), nil))
		if err != nil || len(servers) != 1 || unasked != nil || seen != 1 {
			t.Error(servers, unasked, seen, err)
		}
	})
}

func TestRetriesAreBounded(t *testing.T) {
	const s = time.Second
	for name, c := range map[string]struct {
		answer   transport
		write    bool
		timeout  time.Duration
		attempts int
		took     time.Duration
	}{
		"429":                     {answer: busy(429, "").answer, attempts: 11, took: 10 * s},
		"503 with Retry-After":    {answer: busy(503, "2").answer, write: true, attempts: 11, took: 20 * s},
		"503 without":             {answer: busy(503, "").answer, attempts: 1},
		"403 with Retry-After":    {answer: busy(403, "1").answer, attempts: 1},
		"long pauses":             {answer: busy(429, "12").answer, attempts: 3, took: 24 * s},
		"a pause that's too long": {answer: busy(429, "3600").answer, attempts: 1},
		"a date":                  {answer: busy(429, "Sat, 01 Jan 2000 01:00:00 GMT").answer, attempts: 1},
		"the caller gives up":     {answer: busy(429, "5").answer, timeout: 7 * s, attempts: 2, took: 7 * s},
		"reset":                   {answer: fails(0, syscall.ECONNRESET), attempts: 4, took: 3 * redialPause},
		"closed":                  {answer: fails(0, io.EOF), attempts: 4, took: 3 * redialPause},
		"closed under a write":    {answer: fails(0, io.EOF), write: true, attempts: 1},
		"slow, then closed":       {answer: fails(3*s, io.EOF), attempts: 2, took: Limit},
		"refused":                 {answer: fails(0, syscall.ECONNREFUSED), attempts: 1},
		"hangs":                   {answer: fails(time.Hour, io.EOF), attempts: 1, took: Limit},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			if c.timeout > 0 {
				time.AfterFunc(c.timeout, cancel)
			}
			attempts, start := 0, time.Now()
			client := transport(func(r *http.Request) (*http.Response, error) { attempts++; return c.answer(r) }).client()
			var err error
			if c.write {
				err = client.Annotate(ctx, nil)
			} else {
				_, err = client.Node(ctx)
			}
			if err == nil || attempts != c.attempts || time.Since(start) != c.took {
				t.Errorf("%s: %d attempts in %s: %v", name, attempts, time.Since(start), err)
			}
		})
	}
}

func TestGetSurvivesAClosedConnection(t *testing.T) {
	var once sync.Once
	c := connect(t, routes{"/": func(w http.ResponseWriter, r *http.Request) {
		once.Do(func() { panic(http.ErrAbortHandler) })
		reply(200, `{"status":{"nodeInfo":{"kubeletVersion":"v1.34.3"}}}`)(w, r)
	}})
	if n, err := c.Node(t.Context()); err != nil || n.Version != "v1.34.3" {
		t.Error(n, err)
	}
}
