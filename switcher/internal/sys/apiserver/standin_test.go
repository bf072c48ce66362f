package apiserver

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync"
	"testing"
	"time"

	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/testing/testtree"
)

// identity is one self-signed certificate that serves as authority, server and node.
type identity struct {
	tls.Certificate
	pem string
}

func newIdentity(t *testing.T) identity {
	public, private, err := ed25519.GenerateKey(nil)
	testtree.Must(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "system:node:a"}, NotAfter: time.Now().Add(time.Hour),
		DNSNames: []string{"kubernetes.default.svc"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	testtree.Must(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	testtree.Must(t, err)
	both := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
	pair, err := tls.X509KeyPair(both, both)
	testtree.Must(t, err)
	return identity{pair, string(both)}
}

// routes are a stand-in API server's handlers, by pattern.
type routes map[string]http.HandlerFunc

func reply(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

func hang(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

// serve returns the server's address. It handles one request at a time.
func (id identity) serve(t *testing.T, rs routes) string {
	var one sync.Mutex
	mux := http.NewServeMux()
	for pattern, handle := range rs {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) { one.Lock(); defer one.Unlock(); handle(w, r) })
	}
	server := httptest.NewUnstartedServer(mux)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{id.Certificate}, ClientAuth: tls.RequireAnyClientCert}
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// closed returns an address that refuses connections: the local port of a client, which is in use but has no listener.
func closed(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testtree.Must(t, err)
	conn, err := net.Dial("tcp", listener.Addr().String())
	testtree.Must(t, err)
	t.Cleanup(func() { _, _ = conn.Close(), listener.Close() })
	return conn.LocalAddr().String()
}

const certificate = "client-certificate: /pki/current.pem, client-key: /pki/current.pem"

func (id identity) access(t *testing.T, address, user string) Access {
	return Access{Kubeconfig: paths.Kubeconfig, NodeName: "host", Env: func(string) (string, bool) { return "", false }, Roots: testtree.New(t, testtree.Files{
		"/etc/kubernetes/ca.crt": id.pem, "/pki/1.pem": id.pem, "/pki/current.pem": "-> /pki/1.pem",
		paths.Kubeconfig: "current-context: c\ncontexts: [{name: c, context: {cluster: c, user: u}}]\nusers: [{name: u, user: {" + user + "}}]\n" +
			"clusters: [{name: c, cluster: {server: 'https://" + address + "', certificate-authority: ca.crt}}]\n",
	})}
}

func (id identity) client(t *testing.T, address string) *Client {
	c, err := New(id.access(t, address, certificate))
	testtree.Must(t, err)
	return c
}

func connect(t *testing.T, rs routes) *Client {
	id := newIdentity(t)
	return id.client(t, id.serve(t, rs))
}

// transport answers requests with no network, so that a test can run on synctest's clock.
type transport func(*http.Request) (*http.Response, error)

func (f transport) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func (f transport) client() *Client {
	return &Client{NodeName: "a", server: &url.URL{Scheme: "https", Host: "api.test"}, http: &http.Client{Transport: f}}
}

func (rs routes) answer(r *http.Request) (*http.Response, error) {
	mux, recorder := http.NewServeMux(), httptest.NewRecorder()
	for pattern, handle := range rs {
		mux.HandleFunc(pattern, handle)
	}
	mux.ServeHTTP(recorder, r)
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	return recorder.Result(), nil
}

func inMemory(rs routes) *Client { return transport(rs.answer).client() }
