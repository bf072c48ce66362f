package apiserver

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"syscall"
	"time"

	"kubelet-switch/switcher/internal/finding"
)

// Error describes a failed request for an operator.
type Error struct {
	Address string
	Status  int // 0 if there was no response
	Cause   string
	// budget is the server's sentence about the disruption budget that has refused an eviction.
	budget string
	// busy is set if the server asks for a retry after retryAfter.
	busy       bool
	retryAfter time.Duration
	// broken is set if the connection was reset or closed.
	broken bool
}

// ErrNoNode means that the cluster has no Node of this node's name.
var ErrNoNode = errors.New("the cluster has no such Node")

func (e *Error) Error() string { return "API server " + e.Address + " " + e.Cause }

// Status returns the HTTP status of an error, or 0.
func Status(err error) int {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Status
	}
	return 0
}

func (c *Client) who() string { return cmp.Or(c.caller, "the node") }

func (c *Client) transportError(err error) error {
	if u, ok := errors.AsType[*url.Error](err); ok {
		err = u.Err
	}
	e := &Error{Address: c.server.Host}
	verification, badCertificate := errors.AsType[*tls.CertificateVerificationError](err)
	operation := ""
	if op, ok := errors.AsType[*net.OpError](err); ok {
		operation = op.Op
	}
	switch {
	case badCertificate:
		e.Cause = "has a certificate that the kubeconfig doesn't trust: " + verification.Err.Error()
	case operation == "proxyconnect":
		e.Cause = "can't be reached through the kubelet's proxy: " + err.Error()
	case operation == "remote error": // how crypto/tls reports the server's alert
		e.Cause = "rejected " + c.who() + "'s client certificate: " + err.Error()
	case errors.Is(err, syscall.ECONNREFUSED):
		e.Cause = "refused the connection"
	case errors.Is(err, context.DeadlineExceeded):
		e.Cause = fmt.Sprintf("did not answer in %s", cmp.Or(c.limit, Limit))
	default:
		e.Cause = "could not be queried: " + err.Error()
		e.broken = isBroken(err)
	}
	return e
}

func (c *Client) statusError(response *http.Response) error {
	var status struct {
		Message string
		Details struct {
			Causes []struct{ Reason, Message string }
		}
	}
	text, _ := io.ReadAll(io.LimitReader(response.Body, 1<<16))
	_ = json.Unmarshal(text, &status) // a load balancer answers in HTML
	if checks := failedChecks(text); checks != nil {
		status.Message = "these checks fail: " + finding.Names(checks)
	}
	e := &Error{Address: c.server.Host, Status: response.StatusCode}
	for _, cause := range status.Details.Causes {
		if cause.Reason == "DisruptionBudget" {
			e.budget = cause.Message
		}
		if !strings.Contains(status.Message, cause.Message) {
			status.Message += " " + cause.Message
		}
	}
	e.retryAfter, e.busy = retryAfter(response)
	switch response.StatusCode {
	case http.StatusUnauthorized:
		e.Cause = "does not accept " + c.who() + "'s credential (401 Unauthorized)"
	case http.StatusForbidden:
		e.Cause = "does not allow " + c.who() + " this request (403 Forbidden): " + status.Message
	default:
		e.Cause = "answered " + response.Status + ": " + status.Message
	}
	e.Cause = strings.TrimSuffix(e.Cause, ": ")
	return e
}

// Retryable reports whether a failed request is worth retrying later: the server was unreachable, busy or failing.
func Retryable(err error) bool {
	status := Status(err)
	return err != nil && (status == 0 || status == http.StatusTooManyRequests || status >= http.StatusInternalServerError)
}
