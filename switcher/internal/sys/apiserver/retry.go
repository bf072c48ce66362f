package apiserver

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"syscall"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"
)

const (
	maxRetries = 10 // the same as client-go
	// patience is the time after which no further attempt begins.
	patience = 30 * time.Second
	// A load balancer with no backend closes every connection. These limits make that case fail quickly.
	maxRedials  = 3
	redialPause = 250 * time.Millisecond
)

// retry repeats a request while the server asks for that, and a GET also if its connection broke.
// attempt must finish by the deadline. The deadline is extended only when the server has asked for a retry.
func (c *Client) retry(ctx context.Context, method string, attempt func(deadline time.Time) error) error {
	start, limit := time.Now(), cmp.Or(c.limit, Limit)
	deadline := start.Add(limit)
	redials := 0
	for retries := 0; ; retries++ {
		err := attempt(deadline)
		e, ok := errors.AsType[*Error](err)
		if !ok || retries == maxRetries {
			return err
		}
		pause := redialPause
		switch {
		case e.busy:
			pause = e.retryAfter
			deadline = time.Now().Add(pause + limit)
		case e.broken && method == http.MethodGet && redials < maxRedials && time.Until(deadline) > pause:
			redials++
		default:
			return err
		}
		if time.Since(start)+pause > patience {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(pause):
		}
	}
}

// retryAfter reports whether a response asks for a retry, and after how long.
func retryAfter(response *http.Response) (pause time.Duration, busy bool) {
	header := response.Header.Get("Retry-After")
	if response.StatusCode != http.StatusTooManyRequests && (response.StatusCode < http.StatusInternalServerError || header == "") {
		return 0, false
	}
	if seconds, err := strconv.ParseUint(header, 10, 32); err == nil {
		return time.Duration(seconds) * time.Second, true
	}
	if date, err := http.ParseTime(header); err == nil {
		// Compare with the server's clock, if the response has a Date header.
		now, _ := http.ParseTime(response.Header.Get("Date"))
		return min(max(date.Sub(cmp.Or(now, time.Now())), 0), time.Hour), true
	}
	return time.Second, true
}

// isBroken reports whether a connection was made, and then reset or closed.
func isBroken(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE) ||
		utilnet.IsProbableEOF(err) || utilnet.IsHTTP2ConnectionLost(err)
}
