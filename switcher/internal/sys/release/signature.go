package release

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/x509"
	_ "embed"
	"encoding/asn1"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/version"
)

//go:embed fulcio.pem
var fulcio []byte

// SignedSince is the first minor version whose binaries are all signed.
var SignedSince = version.V1(26)

// Trust says whose signatures count.
type Trust struct {
	// Chain has the root certificate and its intermediates, in PEM.
	Chain []byte
	// Signer is the email address in the certificate, and Issuer the identity provider that has vouched for it.
	Signer, Issuer string
}

// Kubernetes returns the identity with which the Kubernetes project signs its binaries.
// Source: https://kubernetes.io/docs/tasks/administer-cluster/verify-signed-artifacts/
func Kubernetes() Trust {
	return Trust{fulcio, "krel-staging@k8s-releng-prod.iam.gserviceaccount.com", "https://accounts.google.com"}
}

// Verify checks the signature of a file, given its SHA-256. signature and certificate are as they are published, in base64.
// The certificate is valid for minutes only, so it is checked as of its own start. The error completes "its signature ...".
func (t Trust) Verify(digest []byte, signature, certificate string) error {
	signed, err := base64.StdEncoding.DecodeString(strings.TrimSpace(signature))
	if err != nil {
		return errors.New("is not base64")
	}
	text, _ := base64.StdEncoding.DecodeString(strings.TrimSpace(certificate)) // what is not base64 has no PEM block
	block, _ := pem.Decode(text)
	if block == nil {
		return errors.New("has no certificate in PEM and base64")
	}
	leaf, err := x509.ParseCertificate(block.Bytes)
	if err != nil {
		return fmt.Errorf("has a certificate that can't be read: %w", err)
	}
	options := t.pools()
	options.CurrentTime, options.KeyUsages = leaf.NotBefore, []x509.ExtKeyUsage{x509.ExtKeyUsageCodeSigning}
	_, err = leaf.Verify(options)
	key, isECDSA := leaf.PublicKey.(*ecdsa.PublicKey)
	switch {
	case !slices.Contains(leaf.ExtKeyUsage, x509.ExtKeyUsageCodeSigning): // x509 accepts one that names no usage
		return errors.New("has a certificate that is not for code signing")
	case err != nil:
		return fmt.Errorf("has a certificate that is not from Sigstore: %w", err)
	case !slices.Contains(leaf.EmailAddresses, t.Signer):
		return fmt.Errorf("is by %.100q, not by %s", strings.Join(leaf.EmailAddresses, ", "), t.Signer)
	case issuerOf(leaf) != t.Issuer:
		return fmt.Errorf("is by a signer for whom %.100q has vouched, not %s", issuerOf(leaf), t.Issuer)
	case !isECDSA || !ecdsa.VerifyASN1(key, digest, signed):
		return errors.New("is not that of this file")
	}
	return nil
}

func (t Trust) pools() x509.VerifyOptions {
	options := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool()}
	for block, rest := pem.Decode(t.Chain); block != nil; block, rest = pem.Decode(rest) {
		if c, err := x509.ParseCertificate(block.Bytes); err == nil && bytes.Equal(c.RawIssuer, c.RawSubject) {
			options.Roots.AddCert(c)
		} else if err == nil {
			options.Intermediates.AddCert(c)
		}
	}
	return options
}

// issuerOf reads Fulcio's extension for the identity provider, or the deprecated one that it still adds too.
// Source: docs/oid-info.md in https://github.com/sigstore/fulcio
func issuerOf(c *x509.Certificate) (issuer string) {
	for _, e := range c.Extensions {
		switch e.Id.String() {
		case "1.3.6.1.4.1.57264.1.8":
			_, _ = asn1.Unmarshal(e.Value, &issuer) // an unreadable one matches no issuer
			return issuer
		case "1.3.6.1.4.1.57264.1.1":
			issuer = string(e.Value)
		}
	}
	return issuer
}
