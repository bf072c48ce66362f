package upgrade

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/sys/atomicfile"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/sandbox/child"
	"kubelet-switch/switcher/internal/sys/selinux"
	"kubelet-switch/switcher/internal/version"
)

// kubeadmLimit only stops a kubeadm that hangs. It has its own time limit for each component.
const kubeadmLimit = time.Hour

// kubeadm is one kubeadm binary.
type kubeadm struct {
	*engine.Engine
	path    string
	version version.Build
}

// findKubeadm returns a kubeadm of the target's minor, or one with no path. It prefers one that is as new as the target,
// and among those the distribution's.
func findKubeadm(ctx context.Context, e *engine.Engine, target version.Build) (found kubeadm) {
	roots := e.Observer.Roots
	if stored, err := roots.Resolve(binaries.Kubeadm); err == nil && roots.Exists(binaries.Kubeadm) {
		_ = selinux.ModelOf(roots).Stamp(stored) // after a relabelling; if it can't run, it is passed over
	}
	for _, file := range []string{"/usr/local/bin/kubeadm", "/usr/bin/kubeadm", "/opt/bin/kubeadm", binaries.Kubeadm} {
		k := kubeadm{Engine: e, path: file}
		reported, _ := k.output(ctx, nil, "version", "--output=short")
		k.version = version.Pinned(strings.TrimSpace(reported))
		if k.version.Minor == target.Minor && k.covers(target) {
			return k
		}
		if k.version.Minor == target.Minor {
			found = k
		}
	}
	return found
}

// covers reports whether this kubeadm may upgrade a cluster to a version of its minor.
func (k kubeadm) covers(target version.Build) bool {
	return version.Compare(k.version.Pin, target.Pin) >= 0
}

// run passes each line of kubeadm's standard output to a function. The error ends with kubeadm's own.
func (k kubeadm) run(ctx context.Context, env []string, each func(line string), args ...string) error {
	program, err := k.Observer.Roots.Resolve(k.path)
	if err != nil {
		return err
	}
	// kubeadm checks the version of the kubelet on its PATH, so the loader comes first.
	env = append(env, "PATH="+path.Dir(k.Observer.Layout.Loader())+":"+strings.TrimPrefix(child.SystemPath, "PATH=")+":/opt/bin")
	lines, stream := io.Pipe()
	var stderr string
	go func() {
		stderr, err = child.Run(ctx, child.Spec{Path: program, Args: append([]string{k.path}, args...), Env: env, Limit: kubeadmLimit, Stream: stream})
		_ = stream.Close()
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
		return fmt.Errorf("%w: %s", err, k.Observer.Hide(ownError(stderr)))
	}
	return nil
}

func (k kubeadm) output(ctx context.Context, env []string, args ...string) (string, error) {
	var text strings.Builder
	err := k.run(ctx, env, func(line string) { text.WriteString(line) }, args...)
	return text.String(), err
}

// ownError returns the end of kubeadm's standard error on one line, without its warnings and its advice to use --v.
func ownError(stderr string) string {
	const most = 8
	noise := regexp.MustCompile(`^([IW]\d{4} |To see the stack trace|\s*\[WARNING|\s*$)`)
	lines := slices.DeleteFunc(strings.Split(stderr, "\n"), noise.MatchString)
	return strings.Join(strings.Fields(strings.Join(lines[max(0, len(lines)-most):], " ")), " ")
}

// whereItFailed names kubeadm's phase and its failed checks. Unlike the rest of its error, those names are safe to publish.
func whereItFailed(err error) (where string) {
	if m := regexp.MustCompile(`error execution phase ([a-z/-]+):`).FindStringSubmatch(err.Error()); m != nil {
		where = " in its phase " + m[1]
	}
	for _, m := range regexp.MustCompile(`\[ERROR ([A-Za-z]+)[^]]*\]`).FindAllStringSubmatch(err.Error(), -1) {
		where += ", at the check " + m[1]
	}
	return where
}

// dryRun is what kubeadm says that it would do to the kubelet's files.
type dryRun struct {
	files map[string][]byte
	// removedFlags leave kubeadm-flags.env.
	removedFlags []string
}

func (k kubeadm) dryRun(ctx context.Context, args []string) (dryRun, error) {
	run, err := k.Observer.Roots.Resolve(paths.Run)
	if err == nil {
		err = atomicfile.MakeDir(run)
	}
	if err != nil {
		return dryRun{}, err
	}
	// kubeadm would otherwise leave folders among its backups.
	dir, err := os.MkdirTemp(run, "kubeadm-")
	if err != nil {
		return dryRun{}, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	out, err := k.output(ctx, []string{"KUBEADM_UPGRADE_DRYRUN_DIR=" + dir}, append(slices.Clip(args), "--dry-run")...)
	return parseDryRun(out), err
}

// parseDryRun reads the files from kubeadm's output. Each ends where the next message begins. Older releases indent them.
func parseDryRun(out string) dryRun {
	writes := regexp.MustCompile(`^\[dryrun\] Would write file "(.*)" with content:`)
	removes := regexp.MustCompile(`^\[dryrun\] Would remove unwanted kubelet flags \[(.*)\]`)
	d, file := dryRun{files: map[string][]byte{}}, ""
	for line := range strings.Lines(out) {
		if m := removes.FindStringSubmatch(line); m != nil {
			d.removedFlags = append(d.removedFlags, strings.Fields(m[1])...)
		}
		if m := writes.FindStringSubmatch(line); m != nil {
			file = m[1]
			delete(d.files, file)
		} else if strings.HasPrefix(line, "[") {
			file = ""
		} else if file != "" {
			d.files[file] = append(d.files[file], strings.TrimPrefix(line, "\t")...)
		}
	}
	return d
}

// defaults returns the kubelet configuration that kubeadm uses if a cluster sets nothing.
func (k kubeadm) defaults(ctx context.Context) ([]byte, error) {
	out, err := k.output(ctx, nil, "config", "print", "init-defaults", "--component-configs=KubeletConfiguration")
	documents := strings.Split(out, "\n---\n")
	return []byte(documents[len(documents)-1]), err
}
