// Package version parses and orders Kubernetes versions, and checks the version skew. It compares numbers, never
// text: 1.2 is not 1.20, and 1.9 is older than 1.10.
package version

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	version "github.com/hashicorp/go-version"
)

// Minor is a release line, such as 1.33. The zero value means none.
type Minor struct{ Major, Minor int }

// V1 returns 1.minor.
func V1(minor int) Minor { return Minor{1, minor} }

func (m Minor) IsZero() bool { return m == Minor{} }

func (m Minor) String() string {
	if m.IsZero() {
		return ""
	}
	return strconv.Itoa(m.Major) + "." + strconv.Itoa(m.Minor)
}

func (m Minor) Compare(o Minor) int {
	return cmp.Or(cmp.Compare(m.Major, o.Major), cmp.Compare(m.Minor, o.Minor))
}

func (m Minor) Before(o Minor) bool { return m.Compare(o) < 0 }

// Next is the minor version after this one.
func (m Minor) Next() Minor { return Minor{m.Major, m.Minor + 1} }

func (m Minor) MarshalText() ([]byte, error) { return []byte(m.String()), nil }

func (m *Minor) UnmarshalText(text []byte) error {
	if len(text) == 0 {
		*m = Minor{}
		return nil
	}
	v, err := Parse(string(text))
	*m = v.Minor
	return err
}

// Version is a minor, and its patch level if one was given.
type Version struct {
	Minor    Minor
	Patch    int
	HasPatch bool
}

// Parse reads 1.19, v1.19, 1.19.4, and vendors' forms such as v1.30.4-eks-a737599.
func Parse(s string) (Version, error) {
	core := strings.TrimPrefix(s, "v")
	if i := strings.IndexAny(core, "-+"); i >= 0 {
		core = core[:i]
	}
	dots := strings.Count(core, ".")
	if dots == 1 || dots == 2 {
		if v, err := version.NewSemver(s); err == nil {
			n := v.Segments()
			parsed := Version{Minor{n[0], n[1]}, n[2], dots == 2}
			// 1.033 is not the name of any kubelet, and a suffix follows only a patch level.
			if n[0] > 0 && (dots == 2 && strings.HasPrefix(core, parsed.Minor.String()+".") || strings.TrimPrefix(s, "v") == parsed.Minor.String()) {
				return parsed, nil
			}
		}
	}
	return Version{}, fmt.Errorf("%q is not a version such as 1.33", s)
}

// FromName returns the minor in a file name that is exactly kubelet<major>.<minor>.
func FromName(name string) (Minor, bool) {
	rest, ok := strings.CutPrefix(name, "kubelet")
	if !ok {
		return Minor{}, false
	}
	v, err := Parse(rest)
	if err != nil || v.Minor.String() != rest {
		return Minor{}, false
	}
	return v.Minor, true
}

// Join lists minors for a message.
func Join(minors []Minor) string {
	if len(minors) == 0 {
		return "none"
	}
	names := make([]string, len(minors))
	for i, m := range minors {
		names[i] = m.String()
	}
	return strings.Join(names, ", ")
}
