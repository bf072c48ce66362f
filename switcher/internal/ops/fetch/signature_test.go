package fetch_test

import (
	"cmp"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"path"
	"runtime"
	"strings"
	"testing"
	"time"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/kubelet/headroom"
	"kubelet-switch/switcher/internal/ops/fetch"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/release"
	"kubelet-switch/switcher/internal/testing/testnode"
	"kubelet-switch/switcher/internal/testing/testtree"
)

const signer, issuer = "release@example.com", "https://issuer.example.com"

// authority is a certificate with its key.
type authority struct {
	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
}

// issue makes a certificate that has expired long ago, as those of a release have. The zero authority makes a root.
func (a authority) issue(t *testing.T, c x509.Certificate) authority {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	testtree.Must(t, err)
	c.NotBefore = time.Date(1999, 1, 1, 0, 0, 0, 0, time.UTC)
	c.NotAfter = c.NotBefore.Add(10 * time.Minute)
	der, err := x509.CreateCertificate(rand.Reader, &c, cmp.Or(a.certificate, &c), key.Public(), cmp.Or(a.key, key))
	testtree.Must(t, err)
	made, err := x509.ParseCertificate(der)
	testtree.Must(t, err)
	return authority{made, key}
}

func (a authority) pem() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.certificate.Raw})
}

func ca(name string) x509.Certificate {
	return x509.Certificate{Subject: pkix.Name{CommonName: name}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign}
}

func leaf(email, provider string, usages ...x509.ExtKeyUsage) x509.Certificate {
	return x509.Certificate{
		EmailAddresses: []string{email}, ExtKeyUsage: usages, ExtraExtensions: []pkix.Extension{{Id: asn1.ObjectIdentifier{1, 3, 6, 1, 4, 1, 57264, 1, 1}, Value: []byte(provider)}},
	}
}

// sign returns the files that stand beside a release's binary.
func (a authority) sign(t *testing.T, content string) map[string]string {
	digest := sha256.Sum256([]byte(content))
	signature, err := ecdsa.SignASN1(rand.Reader, a.key, digest[:])
	testtree.Must(t, err)
	return map[string]string{".sig": base64.StdEncoding.EncodeToString(signature), ".cert": base64.StdEncoding.EncodeToString(a.pem())}
}

// site stands in for any server, with no network. It has the same files for each program.
type site map[string]string

func (s site) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	content, found := s[path.Ext(path.Base(r.URL.Path))]
	if !found || r.URL.RawQuery != s["?"] {
		w.WriteHeader(http.StatusNotFound)
	}
	_, _ = w.WriteString(content)
	return w.Result(), nil
}

func idleNode(t *testing.T) *testnode.Machine { return testnode.New(t, testtree.New(t, nil)) }

// engineOf returns an engine that does not ask the node for its eviction thresholds.
func engineOf(m *testnode.Machine) *engine.Engine {
	e := m.Engine()
	e.Observer.Room = headroom.New(headroom.Host{}, func() headroom.Limits { return headroom.Limits{} })
	return e
}

func TestSignatures(t *testing.T) {
	const program, code = "#!/bin/sh\necho Kubernetes v1.34.3\n", x509.ExtKeyUsageCodeSigning
	root := authority{}.issue(t, ca("root"))
	intermediate := root.issue(t, ca("intermediate"))
	good, sum := intermediate.issue(t, leaf(signer, issuer, code)), fmt.Sprintf("%x", sha256.Sum256([]byte(program)))
	for name, c := range map[string]struct {
		files                      map[string]string
		source, mirror, sums, want string
	}{
		"signed":                     {files: good.sign(t, program), want: "signature"},
		"a token in the query":       {files: good.sign(t, program), mirror: "http://mirror.invalid/k8s/?token=x", want: "signature"},
		"another signer":             {files: intermediate.issue(t, leaf("other@example.com", issuer, code)).sign(t, program), want: `error[signature] is by "other@`},
		"another issuer":             {files: intermediate.issue(t, leaf(signer, "https://other.example.com", code)).sign(t, program), want: "error[signature] has vouched"},
		"another root":               {files: authority{}.issue(t, ca("intermediate")).issue(t, leaf(signer, issuer, code)).sign(t, program), want: "error[signature] not from Sigstore"},
		"for a server":               {files: intermediate.issue(t, leaf(signer, issuer, x509.ExtKeyUsageServerAuth)).sign(t, program), want: "error[signature] not for code signing"},
		"for no use":                 {files: intermediate.issue(t, leaf(signer, issuer)).sign(t, program), want: "error[signature] not for code signing"},
		"of another file":            {files: good.sign(t, program+" "), want: "error[signature] not that of this file"},
		"wrong on a mirror":          {files: good.sign(t, ""), mirror: "http://mirror.invalid", want: "error[signature] not that of this file"},
		"wrong at a URL":             {files: good.sign(t, ""), source: "http://mirror.invalid/release/v1.34.3/bin/linux/arm64/kubelet", want: "error[signature] not that of this file"},
		"a web page":                 {files: map[string]string{".sig": "<html>"}, mirror: "http://mirror.invalid", want: "error[signature] is a web page"},
		"missing":                    {want: "error[signature] is missing"},
		"missing, named as mirror":   {mirror: "https://CDN.dl.k8s.io:443", want: "error[signature] is missing"},
		"missing on a mirror":        {mirror: "http://me:secret@mirror.invalid", want: "checksum warning[signature] http://mirror.invalid/release/v1.34.3/bin/linux/" + runtime.GOARCH + "/kubelet.sig and kubelet.cert"},
		"--sha256 stands in":         {files: good.sign(t, ""), sums: strings.Repeat("0", 64) + ",1.34.3/kubelet=" + sum, want: "checksum"},
		"--sha256 for another":       {files: good.sign(t, ""), sums: "kubeadm=" + sum, want: "error[signature] not that of this file"},
		"signed, of another version": {files: good.sign(t, program), source: "1.34.4", want: "which is not v1.34.4"},
	} {
		t.Run(name, func(t *testing.T) {
			m := idleNode(t)
			files, runs := site{"": program, ".sha256": sum}, 0
			maps.Copy(files, c.files)
			_, files["?"], _ = strings.Cut(c.mirror, "?")
			f := fetch.Fetcher{
				Engine: engineOf(m), Client: fetch.Downloader{Patience: time.Minute, Progress: func(string) {}, Transport: files}, Mirror: c.mirror, Unsigned: &fetch.Unsigned{},
				Trust: release.Trust{Chain: append(root.pem(), intermediate.pem()...), Signer: signer, Issuer: issuer},
				Ask: func(ctx context.Context, file string) (string, error) {
					runs++
					return binaries.Direct(time.Minute)(ctx, file)
				},
			}
			f.Sums, _ = release.ParseSums(c.sums)
			done, err := f.Add(t.Context(), cmp.Or(c.source, "1.34.3"))
			found, err := f.Unsigned.Findings(err)
			m.Says(fmt.Sprint(done.Proof, " ", testnode.Findings(found), err), append(strings.SplitN(c.want, " ", 3), "!secret")...)
			stored, _ := m.Roots.List(paths.Store)
			if kept, _ := f.Observer.Store().List(); done.OK && kept[0].Proof != done.Proof || !done.OK && len(stored) > 0 || !finding.OK(found) && runs > 0 {
				t.Errorf("the store has %v, after %d runs", stored, runs)
			}
			if c.source != "" {
				return
			}
			// The same holds for a component of the control plane.
			f.Sums, _ = release.ParseSums(strings.ReplaceAll(c.sums, "kubelet", "kube-scheduler"))
			in, err := f.Program(t.Context(), "v1.34.3", "kube-scheduler")
			if m.Equal(fmt.Sprint(err == nil), fmt.Sprint(done.OK)); err == nil {
				in.Discard()
			}
		})
	}
}

func TestAProgramMustReportItsVersion(t *testing.T) {
	const program = "#!/bin/sh\n[ $1 = version ] && echo v1.34.1 || echo Kubernetes v1.34.1\n"
	m := idleNode(t)
	files := site{"": program, ".sha256": fmt.Sprintf("%x", sha256.Sum256([]byte(program)))}
	f := fetch.Fetcher{
		Engine: engineOf(m), Client: fetch.Downloader{Patience: time.Minute, Progress: func(string) {}, Transport: files},
		Mirror: "http://mirror.invalid", Unsigned: &fetch.Unsigned{}, Ask: binaries.Direct(time.Minute),
	}
	for _, name := range []string{"kubeadm", "kube-apiserver"} {
		if _, err := f.Program(t.Context(), "v1.34.3", name); !errors.Is(err, fetch.ErrVersion) {
			t.Error(name, err)
		}
	}
	testtree.Must(t, f.AddKubeadm(t.Context(), "v1.34.1"))
}

func TestAMirrorWithItsOwnAuthority(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("v1.34.3")) }))
	defer server.Close()
	client := fetch.Downloader{Patience: time.Minute}
	_, untrusted := client.Word(t.Context(), server.URL)
	var err error
	client.Transport, err = fetch.Trusting(authority{certificate: server.Certificate()}.pem())
	testtree.Must(t, err)
	if word, err := client.Word(t.Context(), server.URL); untrusted == nil || err != nil || word != "v1.34.3" {
		t.Error(untrusted, err, word)
	}
}

func TestAnUnsignedProgramIsNamedOnce(t *testing.T) {
	found, _ := fetch.Unsigned{"http://m/v1.34.3/kubeadm", "http://m/v1.34.3/kubelet", "http://m/v1.33.4/kubeadm"}.Findings(nil)
	if f := found[0]; !strings.Contains(f.Message, "for kubeadm, kubelet, so") || strings.Count(f.Hint, "kubeadm.sig") != 2 {
		t.Error(f.Message, f.Hint)
	}
}
