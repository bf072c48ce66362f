package version

import (
	"fmt"
	"strings"

	version "github.com/hashicorp/go-version"
)

// Build is one kubelet, as a selection names it. The zero value means none.
type Build struct {
	Minor Minor
	// Pin is the full version of a stored kubelet, such as v1.34.3. Empty means the minor's package.
	Pin string
}

// Pinned returns the stored build of a full version, and the zero Build for any other text.
func Pinned(text string) Build {
	v, err := Parse(text)
	if err != nil || !v.HasPatch {
		return Build{}
	}
	return Build{v.Minor, "v" + strings.TrimPrefix(text, "v")}
}

func (b Build) IsZero() bool { return b.Minor.IsZero() }

// String is 1.34.3 for a stored build, and 1.34 for a package.
func (b Build) String() string {
	if b.Pin == "" {
		return b.Minor.String()
	}
	return strings.TrimPrefix(b.Pin, "v")
}

// Compare orders two full versions. Text that is not a version sorts first.
func Compare(a, b string) int {
	first, _ := version.NewSemver(a)
	second, _ := version.NewSemver(b)
	switch {
	case first != nil && second != nil:
		return first.Compare(second)
	case first != nil:
		return 1
	case second != nil:
		return -1
	}
	return 0
}

// MarshalText is String.
func (b Build) MarshalText() ([]byte, error) { return []byte(b.String()), nil }

func (b *Build) UnmarshalText(text []byte) error {
	if *b = Pinned(string(text)); !b.IsZero() {
		return nil
	}
	return b.Minor.UnmarshalText(text)
}

// NthBuild returns the pin of another binary that reports the same version: v1.34.3+build.2 is the second.
func NthBuild(reported string, n int) string {
	if strings.Contains(reported, "+") {
		return fmt.Sprint(reported, ".build.", n)
	}
	return fmt.Sprint(reported, "+build.", n)
}

// Reported returns the version that the kubelet of a pin reports.
func Reported(pin string) string {
	if i := strings.LastIndex(pin, "build."); i > 0 && strings.Trim(pin[i+len("build."):], "0123456789") == "" && strings.Contains(pin[:i], "+") {
		return pin[:i-1]
	}
	return pin
}
