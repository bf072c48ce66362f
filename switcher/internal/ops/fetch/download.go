package fetch

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	"kubelet-switch/switcher/internal/kubelet/headroom"
)

// MaxSize is several times the largest kubelet or image.
const MaxSize = 1 << 30

const attempts = 4

var (
	// ErrNotFound means that the server has no such file.
	ErrNotFound = errors.New("the server has no such file")
	// ErrWebPage means that the server sent a web page, which some do instead of a 404.
	ErrWebPage  = errors.New("it is a web page, not the file: check the address")
	ErrTooLarge = errors.New("it is larger than 1 GiB")
	errInsecure = errors.New("the server redirects from https to http")
)

// Downloader fetches files over HTTP, through the proxy that the environment names. It streams, retries after a
// temporary failure, and never mistakes a web page for the file.
type Downloader struct {
	// Patience is how long a server may stay silent before the attempt fails.
	Patience time.Duration
	// Pause is the wait before the second attempt. It doubles after each one.
	Pause    time.Duration
	Progress func(step string)
	// Transport, if set, replaces the default one.
	Transport http.RoundTripper
}

// Text downloads a small file.
func (c Downloader) Text(ctx context.Context, address string) (text string, err error) {
	err = c.get(ctx, address, func(body io.Reader, _ int64) error {
		data, err := io.ReadAll(io.LimitReader(body, 64<<10))
		if err == nil && IsWebPage(data) {
			return ErrWebPage
		}
		text = strings.TrimPrefix(string(data), "\ufeff")
		return err
	})
	return text, err
}

// Word downloads a small file, and returns its first word.
func (c Downloader) Word(ctx context.Context, address string) (string, error) {
	text, err := c.Text(ctx, address)
	return append(strings.Fields(text), "")[0], err
}

// Trusting returns a transport that trusts one more certificate authority, given in PEM.
func Trusting(authority []byte) (http.RoundTripper, error) {
	pool, err := x509.SystemCertPool()
	if err == nil && !pool.AppendCertsFromPEM(authority) {
		err = errors.New("it has no certificate in PEM")
	}
	return &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: &tls.Config{RootCAs: pool}}, err
}

// File downloads a file to the destination, and returns its SHA-256.
func (c Downloader) File(ctx context.Context, address string, to Destination) (sum string, err error) {
	err = c.get(ctx, address, func(body io.Reader, size int64) (err error) {
		sum, err = Copy(to, &meter{Reader: body, size: size, name: path.Base(ShownURL(address)), progress: c.Progress}, size)
		return err
	})
	return sum, err
}

// Destination is a file with limited space.
type Destination interface {
	io.WriterAt
	Truncate(size int64) error
	Fits(size int64) error
}

// asking checks the free space before each write: the size may be unknown or wrong, and others write to the same disk.
type asking struct{ Destination }

func (a asking) WriteAt(data []byte, offset int64) (int, error) {
	if err := a.Fits(int64(len(data))); err != nil {
		return 0, err
	}
	return a.Destination.WriteAt(data, offset)
}

// Copy overwrites the destination, and returns the SHA-256 of what it wrote. size is negative if it is not known.
func Copy(to Destination, from io.Reader, size int64) (string, error) {
	if size > MaxSize {
		return "", ErrTooLarge
	}
	if err := to.Truncate(0); err != nil {
		return "", err
	}
	if err := to.Fits(max(size, 0)); err != nil {
		return "", err
	}
	hash := sha256.New()
	n, err := io.CopyBuffer(io.MultiWriter(io.NewOffsetWriter(asking{to}, 0), hash), io.LimitReader(from, MaxSize+1), make([]byte, 256<<10))
	if n > MaxSize {
		err = ErrTooLarge
	}
	return hex.EncodeToString(hash.Sum(nil)), err
}

// IsWebPage reports whether a file's first bytes look like HTML.
func IsWebPage(start []byte) bool {
	return strings.HasPrefix(strings.TrimSpace(strings.TrimPrefix(string(start), "\ufeff")), "<")
}

// ShownURL is an address without the password or token that it may hold.
func ShownURL(address string) string {
	u, err := url.Parse(address)
	if err != nil || u.Host == "" && strings.Contains(address, "@") { // without a scheme, a password is not recognized
		return "the address"
	}
	u.User, u.RawQuery, u.Fragment = nil, "", ""
	return u.String()
}

func (c Downloader) get(ctx context.Context, address string, read func(body io.Reader, size int64) error) error {
	for attempt, pause := 1, c.Pause; ; attempt, pause = attempt+1, 2*pause {
		err := c.try(ctx, address, read)
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return ctx.Err()
		case !retryable(err):
			return fmt.Errorf("%s: %w", ShownURL(address), err)
		case attempt == attempts:
			return fmt.Errorf("%s: %w, in each of %d tries", ShownURL(address), err, attempts)
		}
		c.Progress(fmt.Sprintf("trying again (%d of %d): %v", attempt+1, attempts, err))
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}

type statusError int

func (s statusError) Error() string {
	return fmt.Sprintf("the server answers %d %s", int(s), http.StatusText(int(s)))
}

func retryable(err error) bool {
	if status, ok := errors.AsType[statusError](err); ok {
		return status >= http.StatusInternalServerError || status == http.StatusTooManyRequests || status == http.StatusRequestTimeout
	}
	_, ofTheDisk := errors.AsType[*fs.PathError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return !ofTheDisk && !errors.Is(err, headroom.ErrShort) && !untrusted && !errors.Is(err, ErrNotFound) && !errors.Is(err, ErrWebPage) && !errors.Is(err, ErrTooLarge) && !errors.Is(err, errInsecure)
}

func (c Downloader) try(ctx context.Context, address string, read func(body io.Reader, size int64) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(c.Patience, func() { cancel(fmt.Errorf("the server sent nothing for %s", c.Patience)) })
	defer silence.Stop()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return err
	}
	request.Header.Set("User-Agent", "kubelet-switch")
	response, err := (&http.Client{Transport: c.Transport, CheckRedirect: checkRedirect}).Do(request)
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		return wrapped.Err
	} else if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode == http.StatusNotFound {
		return fmt.Errorf("%w (404)", ErrNotFound)
	}
	if response.StatusCode != http.StatusOK {
		return statusError(response.StatusCode)
	}
	err = read(watched{response.Body, func() { silence.Reset(c.Patience) }}, response.ContentLength)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("the connection was cut before the end")
	}
	return err
}

func checkRedirect(next *http.Request, via []*http.Request) error {
	const most = 10
	if via[0].URL.Scheme == "https" && next.URL.Scheme != "https" {
		return errInsecure
	}
	if len(via) > most {
		return http.ErrUseLastResponse
	}
	return nil
}

// watched calls alive on each read.
type watched struct {
	io.Reader
	alive func()
}

func (w watched) Read(p []byte) (int, error) {
	w.alive()
	return w.Reader.Read(p)
}

// meter reports each tenth of a file, or each 10 MB where the size is not known.
type meter struct {
	io.Reader
	name             string
	progress         func(string)
	size, done, next int64
}

func (m *meter) Read(p []byte) (int, error) {
	const megabyte = 1e6
	if m.done >= m.next && m.size > 0 {
		m.progress(fmt.Sprintf("downloading %s: %d of %d MB", m.name, m.done/megabyte, m.size/megabyte))
		m.next += m.size/10 + 1
	} else if m.done >= m.next {
		m.progress(fmt.Sprintf("downloading %s: %d MB", m.name, m.done/megabyte))
		m.next += 10 * megabyte
	}
	n, err := m.Reader.Read(p)
	m.done += int64(n)
	return n, err
}
