package full

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net"
	"time"
)

// apiAddress is on the sandbox's own loopback interface.
const apiAddress = "127.0.0.1:6443"

const kubeconfig = `apiVersion: v1
kind: Config
current-context: rehearsal
contexts: [{name: rehearsal, context: {cluster: rehearsal, user: rehearsal}}]
clusters: [{name: rehearsal, cluster: {server: "https://%[1]s", certificate-authority-data: %[2]s}}]
users: [{name: rehearsal, user: {client-certificate-data: %[2]s, client-key-data: %[3]s}}]
`

// identity is a certificate that no cluster trusts. The proxy serves with it, and the kubelet gets it instead of its
// real credential. So the kubelet's settings for certificate rotation and bootstrapping can stay unchanged.
type identity struct {
	certificate tls.Certificate
	// pem is the certificate and its key, as the kubelet stores them.
	pem        []byte
	kubeconfig []byte
}

func newIdentity(nodeName string) (identity, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return identity{}, err
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "system:node:" + nodeName, Organization: []string{"system:nodes"}},
		NotBefore:   time.Now().AddDate(-10, 0, 0), // the clock may be set during the rehearsal
		NotAfter:    time.Now().AddDate(20, 0, 0),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return identity{}, err
	}
	keyDER, err := x509.MarshalECPrivateKey(key)
	if err != nil {
		return identity{}, err
	}
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})
	keyPEM := pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: keyDER})
	encode := base64.StdEncoding.EncodeToString
	return identity{
		certificate: tls.Certificate{Certificate: [][]byte{certDER}, PrivateKey: key},
		kubeconfig:  fmt.Appendf(nil, kubeconfig, apiAddress, encode(certPEM), encode(keyPEM)),
		pem:         append(certPEM, keyPEM...),
	}, nil
}
