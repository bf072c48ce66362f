package fetch

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"kubelet-switch/switcher/internal/kubelet/headroom"
	"kubelet-switch/switcher/internal/testing/testtree"
)

const content = "the whole of a kubelet"

func whole(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte(content)) }

// cut breaks off after sending more than the real content, so that a retry must begin with an empty file.
func cut(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Length", "1000")
	_, _ = w.Write([]byte(content + content))
}

func status(code int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) }
}

func silent(w http.ResponseWriter, r *http.Request) {
	_ = http.NewResponseController(w).Flush()
	<-r.Context().Done()
}

func TestFile(t *testing.T) {
	huge := func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Content-Length", fmt.Sprint(MaxSize+1)) }
	for name, c := range map[string]struct {
		answers  []http.HandlerFunc // the last repeats
		requests int32
		err      string
	}{
		"at once":            {[]http.HandlerFunc{whole}, 1, ""},
		"after a redirect":   {[]http.HandlerFunc{http.RedirectHandler("/there", http.StatusFound).ServeHTTP, whole}, 2, ""},
		"after mishaps":      {[]http.HandlerFunc{cut, status(503), silent, whole}, 4, ""},
		"cut each time":      {[]http.HandlerFunc{cut}, 4, "the connection was cut before the end, in each of 4 tries"},
		"silent in the end":  {[]http.HandlerFunc{cut, cut, cut, silent}, 4, "sent nothing for 1s"},
		"missing":            {[]http.HandlerFunc{status(404)}, 1, "no such file"},
		"forbidden":          {[]http.HandlerFunc{status(403)}, 1, "403 Forbidden"},
		"too large to begin": {[]http.HandlerFunc{huge}, 1, "larger than 1 GiB"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var requests atomic.Int32
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				c.answers[min(int(requests.Add(1)), len(c.answers))-1](w, r)
			}))
			defer server.Close()
			file, err := os.Create(filepath.Join(t.TempDir(), "kubelet"))
			testtree.Must(t, err)
			defer file.Close()
			address := strings.Replace(server.URL, "://", "://me:secret@", 1) + "/kubelet?token=secret"
			sum, err := Downloader{Patience: time.Second, Progress: func(string) {}}.File(t.Context(), address, limited{file, MaxSize})
			if requests.Load() != c.requests || (err == nil) != (c.err == "") || !strings.Contains(fmt.Sprint(err), c.err) || strings.Contains(fmt.Sprint(err), "secret") {
				t.Fatalf("%d requests: %v", requests.Load(), err)
			}
			if got, _ := os.ReadFile(file.Name()); err == nil && (string(got) != content || sum != fmt.Sprintf("%x", sha256.Sum256(got))) {
				t.Errorf("%q, %s", got, sum)
			}
		})
	}
}

func TestNoRedirectOutOfTLS(t *testing.T) {
	from, to := httptest.NewRequest(http.MethodGet, "https://a.invalid/", nil), httptest.NewRequest(http.MethodGet, "http://a.invalid/", nil)
	if checkRedirect(to, []*http.Request{from}) == nil || checkRedirect(from, []*http.Request{to}) != nil {
		t.Error("only https to http is refused")
	}
}

// limited is a file with a maximum size.
type limited struct {
	*os.File
	most int64
}

func (l limited) Fits(size int64) error {
	if info, err := l.Stat(); err != nil || info.Size()+size > l.most {
		return cmp.Or(err, headroom.ErrShort)
	}
	return nil
}

func TestCopyStopsWhereTheHeadroomEnds(t *testing.T) {
	const most, size = 1 << 20, 2 << 20
	for declared, writes := range map[int64]int64{size: 0, -1: most, 1: most} {
		file, err := os.Create(t.TempDir() + "/file")
		if err != nil {
			t.Fatal(err)
		}
		_, err = Copy(limited{file, most}, strings.NewReader(strings.Repeat("x", size)), declared)
		if info, _ := file.Stat(); !errors.Is(err, headroom.ErrShort) || retryable(err) || info.Size() != writes {
			t.Errorf("declared as %d: %v after %d bytes", declared, err, info.Size())
		}
		file.Close()
	}
}
