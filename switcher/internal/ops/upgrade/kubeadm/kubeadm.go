// Package kubeadm runs kubeadm, and reads its configuration and what it says that it would do.
package kubeadm

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/sys/sandbox/child"
	"kubelet-switch/switcher/internal/sys/selinux"
	"kubelet-switch/switcher/internal/version"
)

// limit only stops a kubeadm that hangs. It has its own time limit for each component.
const limit = time.Hour

// Program is one kubeadm binary. The zero value is none.
type Program struct {
	// Path is the node's path.
	Path     string
	Version  version.Build
	observer *facts.Observer
}

// Folders are where distributions install kubeadm.
var Folders = []string{"/usr/local/bin", "/usr/bin", "/opt/bin"}

// Installed returns the node's kubeadms: the distribution's, then the one in the store, and then those at the other paths.
func Installed(ctx context.Context, o *facts.Observer, others ...string) (all []Program) {
	if stored, err := o.Roots.Resolve(binaries.Kubeadm); err == nil && o.Roots.Exists(binaries.Kubeadm) {
		_ = selinux.ModelOf(o.Roots).Stamp(stored) // after a relabelling; if it can't run, it is skipped
	}
	var files []string
	for _, dir := range Folders {
		files = append(files, path.Join(dir, "kubeadm"))
	}
	for _, file := range slices.Concat(files, []string{binaries.Kubeadm}, others) {
		k := Program{Path: file, observer: o}
		reported, _ := k.output(ctx, Call{Args: []string{"version", "--output=short"}})
		if k.Version = version.Pinned(strings.TrimSpace(reported)); !k.Version.IsZero() {
			all = append(all, k)
		}
	}
	return all
}

// Pick returns a kubeadm of the target's minor version, or none. It prefers the first that is as new as the target.
func Pick(all []Program, target version.Build) (found Program) {
	for _, k := range all {
		if k.Version.Minor == target.Minor && k.Covers(target) {
			return k
		}
		if k.Version.Minor == target.Minor {
			found = k
		}
	}
	return found
}

// Covers reports whether this kubeadm may upgrade a cluster to a version of its minor.
func (k Program) Covers(target version.Build) bool {
	return version.Compare(k.Version.Pin, target.Pin) >= 0
}

// Call is one run of kubeadm.
type Call struct {
	Args, Env []string
	Stdin     []byte
}

// Run passes each line of kubeadm's standard output to a function. The error ends with kubeadm's own.
func (k Program) Run(ctx context.Context, c Call, each func(line string)) error {
	program, err := k.observer.Roots.Resolve(k.Path)
	if err != nil {
		return err
	}
	env := append(slices.Clip(c.Env),
		// kubeadm checks the version of the kubelet on its PATH, so the loader comes first.
		"PATH="+path.Dir(k.observer.Layout.Loader())+":"+strings.TrimPrefix(child.SystemPath, "PATH=")+":/opt/bin",
		// kubeadm restarts the kubelet when it changes kubelet.conf. With this, systemctl ignores the request, so that the
		// kubelet restarts only in the switch, which checks and verifies it.
		"SYSTEMD_OFFLINE=1")
	lines, stream := io.Pipe()
	var stderr string
	go func() {
		defer func() { _ = stream.Close() }()
		stderr, err = k.observer.Exec(ctx, child.Spec{Path: program, Args: append([]string{k.Path}, c.Args...), Env: env, Stdin: c.Stdin, Limit: limit, Stream: stream})
	}()
	for reader := bufio.NewReader(lines); ; {
		line, readErr := reader.ReadString('\n')
		if line != "" {
			each(line)
		}
		if readErr != nil {
			break
		}
	}
	if err != nil {
		return fmt.Errorf("%w: %s", err, k.observer.Hide(ownError(stderr)))
	}
	return nil
}

func (k Program) output(ctx context.Context, c Call) (string, error) {
	var text strings.Builder
	err := k.Run(ctx, c, func(line string) { text.WriteString(line) })
	return text.String(), err
}

// ownError returns the end of kubeadm's standard error on one line, without its warnings and its advice to use --v.
func ownError(stderr string) string {
	const most = 8
	noise := regexp.MustCompile(`^([IW]\d{4} |To see the stack trace|\s*\[WARNING|\s*$)`)
	lines := slices.DeleteFunc(strings.Split(stderr, "\n"), noise.MatchString)
	return strings.Join(strings.Fields(strings.Join(lines[max(0, len(lines)-most):], " ")), " ")
}

// WhereItFailed names kubeadm's phase and its failed checks. Unlike the rest of its error, those names are safe to publish.
func WhereItFailed(err error) (where string) {
	if m := regexp.MustCompile(`error execution phase ([a-z/-]+):`).FindStringSubmatch(err.Error()); m != nil {
		where = " in its phase " + m[1]
	}
	for _, m := range regexp.MustCompile(`\[ERROR ([A-Za-z]+)[^]]*\]`).FindAllStringSubmatch(err.Error(), -1) {
		where += ", at the check " + m[1]
	}
	return where
}
