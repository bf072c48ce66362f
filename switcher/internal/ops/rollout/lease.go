package rollout

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/ops/fleet"
	"kubelet-switch/switcher/internal/sys/apiserver"
)

// One Lease admits one rollout at a time. Its holder does not renew it on a timer. A second run knocks by annotating it, a holder
// that is alive answers by renewing it, and otherwise the second run takes over. The holder also renews it before it starts a node.
const (
	leaseName = "kubelet-switch"
	leases    = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
	leasePath = leases + "/" + leaseName
	// answerTime is how long a holder has to answer.
	answerTime = 15 * time.Second
)

type lease struct {
	Metadata struct {
		Name            string `json:"name"`
		ResourceVersion string `json:"resourceVersion,omitempty"`
		Annotations     struct {
			Knock     string `json:"kubelet-switch/knock"`
			Namespace string `json:"kubelet-switch/namespace"`
		} `json:"annotations"`
	} `json:"metadata"`
	Spec struct {
		Holder  string `json:"holderIdentity"`
		Renewed string `json:"renewTime,omitempty"`
	} `json:"spec"`
}

func identity(purpose string) string {
	host, _ := os.Hostname() // the name only helps to find the holder
	return fmt.Sprintf("%s on %s, process %d (%s)", purpose, host, os.Getpid(), token())
}

func token() string { return strings.ToLower(rand.Text()[:10]) }

func heldBy(holder string) error {
	return &finding.CommandError{ID: "locked", Message: "another rollout is in progress: " + fleet.Clip(holder)}
}

// heldByUs returns the Lease as this run holds it. It can be written only if nobody has changed it since it was read.
func (r *Rollout) heldByUs(l lease) []byte {
	l.Metadata.Name, l.Metadata.Annotations.Knock, l.Metadata.Annotations.Namespace = leaseName, "", r.Namespace
	l.Spec.Holder, l.Spec.Renewed = r.identity, time.Now().UTC().Format(metav1.RFC3339Micro)
	return encode(l)
}

// acquire takes the Lease, and answers each knock until ctx ends.
func (r *Rollout) acquire(ctx context.Context) error {
	if err := r.write(ctx, http.MethodPost, leases, r.heldByUs(lease{})); err != nil {
		return err
	}
	l, err := send[lease](ctx, r, http.MethodGet, leasePath, nil)
	if err == nil && l.Spec.Holder != r.identity {
		err = r.takeOver(ctx, l)
	}
	if err != nil {
		return err
	}
	r.holds = true
	var watched mirror[lease]
	return source[lease, lease]{&watched, leases + "?fieldSelector=metadata.name%3D" + leaseName, func(l lease) (string, lease) { return leaseName, l }, func() {
		if l, _ := watched.get(leaseName); l.Spec.Holder != r.identity || l.Metadata.Annotations.Knock != "" {
			if err := r.renew(ctx); err != nil {
				r.stop(err)
			}
		}
	}}.follow(ctx, r)
}

func (r *Rollout) takeOver(ctx context.Context, l lease) error {
	holder := l.Spec.Holder
	if holder != "" {
		r.Progress("asking whether this rollout still runs: " + holder)
		knocked, err := send[lease](ctx, r, http.MethodPatch, leasePath, fmt.Appendf(nil, `{"metadata": {"annotations": {"kubelet-switch/knock": %q}}}`, token()))
		for deadline := time.Now().Add(answerTime); err == nil && l.Spec.Holder != "" && time.Now().Before(deadline); {
			pause(ctx, time.Second)
			l, err = send[lease](ctx, r, http.MethodGet, leasePath, nil)
			if l.Spec.Holder != "" && l.Spec != knocked.Spec {
				return heldBy(l.Spec.Holder)
			}
		}
		if apiserver.Status(err) == http.StatusNotFound { // it has just ended
			return cmp.Or(r.write(ctx, http.MethodPost, leases, r.heldByUs(lease{})), r.renew(ctx))
		}
		if err != nil {
			return err
		}
	}
	if earlier := l.Metadata.Annotations.Namespace; earlier != r.Namespace && earlier != "" {
		if jobs, err := r.jobsIn(ctx, earlier); err != nil || len(jobs) > 0 {
			return cmp.Or(err, heldBy("its Jobs are in the namespace "+earlier+"; to go on with it, add --namespace "+earlier))
		}
	}
	err := r.write(ctx, http.MethodPatch, leasePath, r.heldByUs(l))
	if apiserver.Status(err) == http.StatusConflict {
		return heldBy(cmp.Or(holder, "it has just begun"))
	}
	return err
}

// renew fails if this run no longer holds the Lease.
func (r *Rollout) renew(ctx context.Context) error {
	for {
		l, err := send[lease](ctx, r, http.MethodGet, leasePath, nil)
		switch {
		case apiserver.Status(err) == http.StatusNotFound:
			return errors.New("someone has deleted the Lease kube-system/" + leaseName)
		case err != nil:
			return err
		case l.Spec.Holder != r.identity:
			return heldBy(l.Spec.Holder + "; it has taken over from this one")
		}
		if err = r.write(ctx, http.MethodPatch, leasePath, r.heldByUs(l)); apiserver.Status(err) != http.StatusConflict {
			return err
		}
	}
}
