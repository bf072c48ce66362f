package fetch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"runtime"
	"strings"
	"syscall"

	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/version"
)

const officialMirror = "https://dl.k8s.io"

// ErrChecksum means that a download is not the file that was published.
var ErrChecksum = errors.New("has the wrong checksum")

// source is a file on this machine, or a URL.
type source struct {
	file, url string
	// pin is the version that the kubelet must report, if one was requested.
	pin string
}

func (s source) String() string { return cmp.Or(s.file, ShownURL(s.url)) }

// IsURL reports whether text is an address that can be downloaded from.
func IsURL(text string) bool {
	u, err := url.Parse(text)
	return err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Host != ""
}

// IsSum reports whether text is a SHA-256 in hexadecimal.
func IsSum(text string) bool {
	matched, _ := regexp.MatchString(`^[0-9a-fA-F]{64}$`, text)
	return matched
}

// locate resolves text to a source. "1.34" is always a version; "kubelet1.34" is one only if there is no such file.
func (s Fetcher) locate(ctx context.Context, text string) (source, error) {
	inTree, _ := s.Observer.Roots.Resolve(text)
	if _, err := version.Parse(text); err != nil {
		for _, file := range []string{text, inTree} {
			if _, err := os.Stat(file); !errors.Is(err, os.ErrNotExist) && !IsURL(text) && (file == text || s.Observer.Roots != paths.Host) {
				return source{file: file}, nil
			}
		}
	}
	if IsURL(text) {
		return source{url: text}, nil
	}
	release := strings.TrimPrefix(text, "kubelet")
	want, err := version.Parse(release)
	if err != nil {
		return source{}, fmt.Errorf("%s is not a file, an http or https URL, or a version such as 1.34 or 1.34.3", ShownURL(text))
	}
	b := version.Pinned(release)
	if !want.HasPatch {
		b, err = s.Newest(ctx, want.Minor)
	}
	return s.release(b.Pin, "kubelet"), err
}

// Newest asks the mirror for the newest patch release of a minor version.
func (s Fetcher) Newest(ctx context.Context, minor version.Minor) (version.Build, error) {
	address := s.releases() + "stable-" + minor.String() + ".txt"
	s.Progress("asking for the newest patch of " + minor.String())
	release, err := s.Client.Text(ctx, address)
	if err == nil && version.Pinned(release).Minor != minor {
		err = fmt.Errorf("%s names %.40q, which is not a patch release of %s", ShownURL(address), release, minor)
	}
	return version.Pinned(release), err
}

func (s Fetcher) releases() string {
	return strings.TrimSuffix(strings.TrimRight(cmp.Or(s.Mirror, officialMirror), "/"), "/release") + "/release/"
}

// release is a program of one release on the mirror.
func (s Fetcher) release(pin, program string) source {
	return source{url: s.releases() + pin + "/bin/linux/" + runtime.GOARCH + "/" + program, pin: pin}
}

// fetch downloads or copies a source, and returns its checksum. It fails if that is not the expected one.
func (s Fetcher) fetch(ctx context.Context, from source, to *binaries.Incoming) (sum string, err error) {
	want, whose := s.SHA256, "--sha256 says"
	if want == "" && from.url != "" {
		if want, err = s.published(ctx, from.url); err != nil {
			return "", err
		}
		whose = "the server publishes"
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
	case want != "" && !strings.EqualFold(sum, want):
		return "", fmt.Errorf("%s %w: its SHA-256 is %s, and %s %s", from, ErrChecksum, sum, whose, want)
	}
	return sum, nil
}

// published downloads the checksum from the .sha256 file next to the address.
func (s Fetcher) published(ctx context.Context, address string) (string, error) {
	beside, query, hasQuery := strings.Cut(address, "?")
	beside += ".sha256"
	if hasQuery {
		beside += "?" + query
	}
	sum, err := s.Client.Text(ctx, beside)
	if err == nil && !IsSum(sum) {
		err = fmt.Errorf("%s holds %.70q, which is not a SHA-256 checksum", ShownURL(beside), sum)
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
