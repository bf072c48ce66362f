package release

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"path"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/version"
)

// Sums are the checksums that an operator has given, by the name of a program, or by a release and a name such as v1.33.4/kubeadm.
type Sums map[string][]string

// IsSum reports whether text is a SHA-256 in hexadecimal.
func IsSum(text string) bool {
	digest, err := hex.DecodeString(text)
	return err == nil && len(digest) == sha256.Size
}

// ParseSums reads a list such as HEX,kubeadm=HEX,1.33.4/kubeadm=HEX. A checksum without a name is the kubelet's.
func ParseSums(text string) (Sums, error) {
	sums := Sums{}
	for item := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || r == ' ' }) {
		key, sum, named := strings.Cut(item, "=")
		if !named {
			key, sum = "kubelet", item
		}
		of, name := path.Split(key)
		pin := version.Pinned(strings.TrimSuffix(of, "/")).Pin
		switch {
		case !IsSum(sum):
			return nil, fmt.Errorf("%.70q is not 64 hexadecimal digits", sum)
		case of != "" && pin == "" || !slices.Contains(append([]string{"kubelet", "kubeadm"}, Components...), name):
			return nil, fmt.Errorf("%.70q is not a program such as kubeadm, or 1.33.4/kubeadm", key)
		}
		key = path.Join(pin, name)
		sums[key] = append(sums[key], strings.ToLower(sum))
	}
	return sums, nil
}

// For returns those that a program may have: one for each architecture, perhaps.
func (s Sums) For(pin, name string) []string {
	if exact := s[path.Join(pin, name)]; exact != nil {
		return exact
	}
	return s[name]
}
