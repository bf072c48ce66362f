package fetch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/release"
	"kubelet-switch/switcher/internal/version"
)

const officialMirror = "https://dl.k8s.io"

// ErrChecksum and ErrVersion mean that a download is not the file that was asked for.
var ErrChecksum, ErrVersion = errors.New("has the wrong checksum"), errors.New("which is not")

// source is a file on this machine, or a URL.
type source struct {
	file, url string
	// pin is set for a program of a release. It is the version that the program must report.
	pin, name string
}

func (s source) String() string { return cmp.Or(s.file, ShownURL(s.url)) }

func (s source) otherVersion(reported string) error {
	return fmt.Errorf("%s reports %s, %w %s", s, reported, ErrVersion, s.pin)
}

// IsURL reports whether text is an address that can be downloaded from.
func IsURL(text string) bool {
	u, err := url.Parse(text)
	return err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Host != ""
}

// locate resolves text to a source. "1.34" is always a version; "kubelet1.34" is one only if there is no such file.
func (s Fetcher) locate(ctx context.Context, text string) (source, error) {
	inTree, _ := s.Observer.Roots.Resolve(text)
	if _, err := version.Parse(text); err != nil {
		for _, file := range []string{text, inTree} {
			if _, err := os.Stat(file); !errors.Is(err, os.ErrNotExist) && !IsURL(text) && (file == text || s.Observer.Roots != paths.Host) {
				return source{file: file, name: "kubelet"}, nil
			}
		}
	}
	if IsURL(text) {
		u, _ := url.Parse(text) // IsURL has done so
		return source{url: text, pin: release.PinIn(u.Path), name: "kubelet"}, nil
	}
	asked := strings.TrimPrefix(text, "kubelet")
	want, err := version.Parse(asked)
	if err != nil {
		return source{}, fmt.Errorf("%s is not a file, an http or https URL, or a version such as 1.34 or 1.34.3", ShownURL(text))
	}
	b := version.Pinned(asked)
	if !want.HasPatch {
		b, err = s.Newest(ctx, want.Minor)
	}
	return s.release(b.Pin, "kubelet"), err
}

// Newest asks the mirror for the newest patch release of a minor version.
func (s Fetcher) Newest(ctx context.Context, minor version.Minor) (version.Build, error) {
	address := s.onMirror(release.Newest(minor))
	s.Progress("asking for the newest patch of " + minor.String())
	named, err := s.Client.Word(ctx, address)
	if err == nil && version.Pinned(named).Minor != minor {
		err = fmt.Errorf("%s names %.40q, which is not a patch release of %s", ShownURL(address), named, minor)
	}
	return version.Pinned(named), err
}

// onMirror returns the address of a file. A token in the mirror's query goes with each.
func (s Fetcher) onMirror(file string) string {
	base, _, _ := strings.Cut(cmp.Or(s.Mirror, officialMirror), "?")
	return strings.TrimSuffix(strings.TrimRight(base, "/"), "/release") + "/" + file + strings.TrimPrefix(cmp.Or(s.Mirror, officialMirror), base)
}

// release is a program of one release on the mirror.
func (s Fetcher) release(pin, name string) source {
	return source{url: s.onMirror(release.Program(pin, runtime.GOARCH, name)), pin: pin, name: name}
}

// beside returns the address of the file that has one more suffix.
func (s source) beside(suffix string) string {
	file, _, _ := strings.Cut(s.url, "?")
	return file + suffix + strings.TrimPrefix(s.url, file)
}

// fetch downloads or copies a source, and returns its checksum. It fails unless that is the expected one, and is signed if it must be.
func (s Fetcher) fetch(ctx context.Context, from source, to *binaries.Incoming) (sum string, err error) {
	want, whose := s.Sums.For(from.pin, from.name), "--sha256 says"
	var signed func() (signature, error)
	if want == nil && from.url != "" {
		if from.pin != "" {
			signed = s.askSignature(ctx, from)
		}
		published, err := s.published(ctx, from)
		if err != nil {
			return "", err
		}
		want, whose = []string{strings.ToLower(published)}, "the server publishes"
	}
	if from.url != "" {
		sum, err = s.Client.File(ctx, from.url, to)
	} else {
		sum, err = copyFile(from.file, to)
	}
	switch {
	case err != nil:
		return "", err
	case IsWebPage(head(to.File)) && ImageType(head(to.File)) == "":
		return "", fmt.Errorf("%s: %w", from, ErrWebPage)
	case want == nil:
		return sum, nil
	case !slices.Contains(want, sum):
		return "", fmt.Errorf("%s %w: its SHA-256 is %s, and %s %s", from, ErrChecksum, sum, whose, strings.Join(want, " or "))
	}
	to.Proof = binaries.ByChecksum
	if signed != nil {
		to.Proof, err = s.verify(from, sum, signed)
	}
	return sum, err
}

// published downloads the checksum from the file beside a source.
func (s Fetcher) published(ctx context.Context, from source) (string, error) {
	address := from.beside(release.Checksum)
	sum, err := s.Client.Word(ctx, address)
	if err == nil && !release.IsSum(sum) {
		err = fmt.Errorf("%s holds %.70q, which is not a SHA-256 checksum", ShownURL(address), sum)
	}
	if errors.Is(err, ErrNotFound) || errors.Is(err, ErrWebPage) {
		err = fmt.Errorf("%w; if only the checksum is missing there, give it with --sha256", err)
	}
	return sum, err
}

func copyFile(name string, to *binaries.Incoming) (string, error) {
	from, err := os.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return "", err
	}
	defer from.Close()
	return copyRegular(from, to)
}

func copyRegular(from *os.File, to *binaries.Incoming) (string, error) {
	info, err := from.Stat()
	switch {
	case err != nil:
		return "", err
	case !info.Mode().IsRegular():
		return "", fmt.Errorf("%s is not a regular file", from.Name())
	case info.Size() > MaxSize:
		return "", fmt.Errorf("%s: %w", from.Name(), ErrTooLarge)
	}
	return Copy(to, from, info.Size())
}
