package fetch

import (
	"context"
	"encoding/hex"
	"errors"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/sys/release"
	"kubelet-switch/switcher/internal/version"
)

// Refusal is the error for a download that is not run because of its signature.
type Refusal struct{ finding.Finding }

func (r Refusal) Error() string { return r.Message }

// Unsigned collects the addresses of the downloads that a mirror has no signature for.
type Unsigned []string

// Findings returns one warning for all of them, and before it the refusal in err. Any other error is returned as it is.
func (u Unsigned) Findings(err error) (found []finding.Finding, _ error) {
	if refusal, ok := errors.AsType[Refusal](err); ok {
		found, err = append(found, refusal.Finding), nil
	}
	var names, missing []string
	for _, address := range u {
		name := path.Base(address)
		missing = append(missing, address+release.Signature+" and "+name+release.Certificate)
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	if names != nil {
		found = append(found, finding.Signature.Warning("the mirror has no signature for "+strings.Join(names, ", ")+", so only the mirror's own checksum was verified").Plain().
			WithHint("copy these from "+officialMirror+" to the mirror:\n"+strings.Join(missing, "\n")))
	}
	return found, err
}

// signature has the two files as they are published.
type signature struct{ value, certificate string }

// askSignature begins to download the two files, and returns a function that waits for them.
func (s Fetcher) askSignature(ctx context.Context, from source) func() (signature, error) {
	var got signature
	var errs [2]error
	var wg sync.WaitGroup
	wg.Go(func() { got.value, errs[0] = s.Client.Text(ctx, from.beside(release.Signature)) })
	wg.Go(func() { got.certificate, errs[1] = s.Client.Text(ctx, from.beside(release.Certificate)) })
	return func() (signature, error) {
		wg.Wait()
		return got, errors.Join(errs[:]...)
	}
}

// isOfficial reports whether the Kubernetes project serves an address.
func isOfficial(address string) bool {
	u, err := url.Parse(address)
	return err == nil && strings.HasSuffix("."+strings.TrimSuffix(strings.ToLower(u.Hostname()), "."), ".dl.k8s.io")
}

// verify returns what is proven about a download with a checksum.
func (s Fetcher) verify(from source, sum string, signed func() (signature, error)) (binaries.Proof, error) {
	refuse := func(why string) (binaries.Proof, error) {
		return "", Refusal{finding.Signature.Error(from.String() + " was not run, since its signature " + why).Publicly("the signature of " + from.name + " " + from.pin + " is wrong or missing").
			WithHint("if you have its checksum from a source that you trust, add --sha256 " + from.pin + "/" + from.name + "=HEX")}
	}
	got, err := signed()
	// A bucket that may not be listed answers 403 for a file that it lacks.
	missing := errors.Is(err, ErrNotFound) || errors.Is(err, statusError(http.StatusForbidden))
	switch {
	case errors.Is(err, ErrWebPage):
		return refuse("is a web page")
	case missing && version.Pinned(from.pin).Minor.Before(release.SignedSince):
		return binaries.ByChecksum, nil
	case missing && isOfficial(from.url):
		return refuse("is missing")
	case missing:
		*s.Unsigned = append(*s.Unsigned, from.String())
		return binaries.ByChecksum, nil
	case err != nil:
		return "", err
	}
	digest, _ := hex.DecodeString(sum) // Copy has made it
	if err := s.Trust.Verify(digest, got.value, got.certificate); err != nil {
		return refuse(err.Error())
	}
	return binaries.BySignature, nil
}
